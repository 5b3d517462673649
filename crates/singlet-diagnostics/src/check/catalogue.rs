//! The built-in cases: every op on small, awkward shapes, with what the CPU computes in f64 as the right answer.

use serde::Deserialize;
use singlet::{DType, Device, Tensor};

use super::Stop;
use super::array::{Array, Values};
use super::attributes::Attributes;
use super::case::{Call, Case, Input, Results, Tolerance};
use crate::{Error, Result};

/// Each is both relative and absolute, since the values are near 1. For a half type it is two of its steps.
const TOLERANCES: [(DType, f64); 4] =
    [(DType::F32, 2e-5), (DType::F16, 1.0 / 512.0), (DType::BF16, 1.0 / 64.0), (DType::F64, 1e-11)];

/// Where drivers' own functions overflow, lose their digits or drop a NaN.
const EXTREMES: [f64; 15] = {
    let (infinity, tiny) = (f64::INFINITY, f32::EPSILON as f64);
    [-infinity, -1e4, -100.0, -14.0, -2.0, -1.0, 0.0, tiny, 1.0, 3.0, 20.0, 100.0, 1e4, infinity, f64::NAN]
};

/// A line of `catalogue.json`: one case for each of `ops`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    ops: String,
    inputs: Vec<Option<Operand>>,
    #[serde(default)]
    attrs: Attributes,
    /// Of the first input.
    view: Option<Attributes>,
    /// Those that it runs in, if not all.
    dtypes: Option<Vec<String>>,
    #[serde(default)]
    error: bool,
}

/// What an input holds, and its shape.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Operand {
    /// From 1/8 to 2, of either sign, with a gradient.
    Real(Vec<usize>),
    /// The same, but positive.
    Positive(Vec<usize>),
    /// A quarter of `Real`, and one more than `Positive`.
    Fraction(Vec<usize>),
    AboveOne(Vec<usize>),
    /// As `Positive`, with no gradient.
    Fixed(Vec<usize>),
    /// [`EXTREMES`] along the only axis that has several elements, with a gradient.
    Extremes(Vec<usize>),
    /// Integers from 0 up to the first number.
    Below(i64, Vec<usize>),
    Mask(Vec<usize>),
}

pub fn cases() -> Result<Vec<Case>> {
    let entries: Vec<Entry> = serde_json::from_str(include_str!("catalogue.json")).expect("the catalogue parses");
    let mut cases: Vec<Case> = Vec::new();
    for entry in &entries {
        for op in entry.ops.split(' ') {
            let id = format!("{op}/{}", cases.iter().filter(|case| case.call.op == op).count());
            let failed = |stop| Error::WrongResult(format!("the CPU has no answer for the case {id}: {stop}"));
            cases.push(entry.case(op, id.clone()).map_err(failed)?);
        }
    }
    Ok(cases)
}

impl Entry {
    fn case(&self, op: &str, id: String) -> Result<Case, Stop> {
        let mut generator = Generator(0);
        let inputs = self.inputs.iter().enumerate().map(|(index, operand)| {
            operand.as_ref().map(|operand| Input {
                stored: generator.array(operand),
                view: self.view.clone().filter(|_| index == 0),
                is_tracked: !matches!(operand, Operand::Fixed(_) | Operand::Below(..) | Operand::Mask(_)),
            })
        });
        let (inputs, attributes) = (inputs.collect(), self.attrs.clone());
        let mut call = Call { op: op.into(), attributes, inputs, upstream: Vec::new() };
        let expected = if self.error { None } else { Some(self.answer(&mut call, &mut generator)?) };

        let is_wanted = |dtype: &DType| self.dtypes.iter().all(|names| names.iter().any(|name| name == dtype.name()));
        let tolerances = TOLERANCES.into_iter().filter(|(dtype, _)| is_wanted(dtype));
        let tolerances = tolerances.map(|(dtype, bound)| (dtype, Tolerance { rtol: bound, atol: bound })).collect();
        Ok(Case { id, call, expected, tolerances })
    }

    /// Gives `call` a gradient for each output, and returns its results on the CPU.
    fn answer(&self, call: &mut Call, generator: &mut Generator) -> Result<Results<Array>, Stop> {
        let outputs = call.run(DType::F64, &Device::cpu())?.outputs;
        let upstream = |y: &Tensor| y.dtype().is_float().then(|| generator.array(&Operand::Real(y.shape().into())));
        call.upstream = outputs.iter().map(upstream).collect();

        // At the extremes, what is too large for f32 is rightly infinite.
        let overflows = self.inputs.iter().any(|operand| matches!(operand, Some(Operand::Extremes(_))));
        let read =
            |y: &Tensor| Array::of(&if overflows && y.dtype().is_float() { y.cast(DType::F32) } else { y.clone() });
        let read_all = |tensors: &[Tensor]| tensors.iter().map(read).collect::<singlet::Result<_>>();
        let Results { outputs, gradients } = call.run(DType::F64, &Device::cpu())?;
        Ok(Results { outputs: read_all(&outputs)?, gradients: read_all(&gradients)? })
    }
}

/// Walks the 1,024 numbers from 1/8 to 2, and their negatives, that both half types hold. None comes twice in that many
/// draws, so that no maximum is tied.
struct Generator(u32);

impl Generator {
    fn draw(&mut self) -> u32 {
        self.0 = (self.0 * 421 + 331) % 1024;
        self.0
    }

    fn real(&mut self) -> f64 {
        let bits = self.draw();
        let magnitude = f64::from((128 + bits % 128) << (bits / 128 % 4)) / 1024.0;
        if bits < 512 { magnitude } else { -magnitude }
    }

    fn array(&mut self, operand: &Operand) -> Array {
        use Operand::*;
        let (Real(shape)
        | Positive(shape)
        | Fraction(shape)
        | AboveOne(shape)
        | Fixed(shape)
        | Extremes(shape)
        | Below(_, shape)
        | Mask(shape)) = operand;
        let positions = 0..shape.iter().product();
        let values = match operand {
            Real(_) => Values::Real(positions.map(|_| self.real()).collect()),
            Positive(_) | Fixed(_) => Values::Real(positions.map(|_| self.real().abs()).collect()),
            Fraction(_) => Values::Real(positions.map(|_| self.real() / 4.0).collect()),
            AboveOne(_) => Values::Real(positions.map(|_| self.real().abs() + 1.0).collect()),
            Extremes(_) => Values::Real(EXTREMES.into()),
            Below(end, _) => Values::Integer(positions.map(|_| i64::from(self.draw()) * end / 1024).collect()),
            Mask(_) => Values::Truth(positions.map(|_| self.draw() >= 384).collect()),
        };
        Array { shape: shape.clone(), values }
    }
}

#[cfg(test)]
mod tests {
    use singlet::testing::check_gradients;

    use super::super::ops;
    use super::*;

    /// The catalogue's answers come from the CPU's own backward passes, so those are checked here.
    #[test]
    fn every_gradient_agrees_with_finite_differences_in_f64() {
        let mut checked = Vec::new();
        for Case { id, call, tolerances, .. } in cases().unwrap() {
            let inputs = || call.inputs.iter().flatten();
            let stored = |input: &Input| input.stored.upload(DType::F64, &Device::cpu()).unwrap();
            let tracked: Vec<Tensor> = inputs().filter(|input| input.is_tracked).map(stored).collect();
            if tracked.is_empty() || !tolerances.contains_key(&DType::F64) {
                continue;
            }
            let all_outputs = |tracked: &[Tensor]| {
                let mut tracked = tracked.iter().cloned();
                let mut operand = |input: &Input| {
                    input.viewed(if input.is_tracked { tracked.next().unwrap() } else { stored(input) }).unwrap()
                };
                let inputs: Vec<_> = call.inputs.iter().map(|input| input.as_ref().map(&mut operand)).collect();
                let outputs = ops::apply(&call.op, &call.attributes, &inputs).unwrap();
                // Running statistics depend on the input, and by design pass no gradient to it.
                let outputs = &outputs[..if call.op == "batch_norm" { 1 } else { outputs.len() }];
                Tensor::cat(&outputs.iter().map(|y| y.reshape([-1])).collect::<singlet::Result<Vec<_>>>()?, 0)
            };
            check_gradients(all_outputs, &tracked).unwrap_or_else(|error| panic!("{id}: {error}"));
            checked.push(call.op);
        }

        // These give integers or truth values, except for `cast`, whose rounding no finite difference gets past.
        let exempt = "isnan isfinite logical_not eq ne lt le gt ge logical_and logical_or logical_xor argmax argmin \
                      cast one_hot";
        let mut unchecked: Vec<&str> = Device::cpu().kernels().unwrap().iter().map(|choice| choice.op).collect();
        unchecked.dedup();
        unchecked.retain(|op| !checked.iter().any(|checked| checked == op.trim_end_matches("_tanh")));
        assert_eq!(unchecked, Vec::from_iter(exempt.split(' ')));
    }

    #[test]
    fn every_op_that_the_registry_lists_has_a_case() {
        let cases = cases().unwrap();
        for choice in Device::cpu().kernels().unwrap() {
            assert!(cases.iter().any(|case| case.call.op == choice.op.trim_end_matches("_tanh")), "{}", choice.op);
        }
    }
}
