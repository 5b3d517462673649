//! One case, and how it is run and judged.

use std::collections::BTreeMap;

use serde::Deserialize;
use singlet::testing::check_close;
use singlet::{DType, Device, Tensor, Variable};

use super::array::Array;
use super::attributes::Attributes;
use super::{Stop, ops};

pub struct Case {
    pub id: String,
    pub call: Call,
    /// `None` if the op must refuse the call.
    pub expected: Option<Results<Array>>,
    /// The dtypes that the case runs in.
    pub tolerances: BTreeMap<DType, Tolerance>,
}

pub struct Call {
    pub op: String,
    pub attributes: Attributes,
    pub inputs: Vec<Option<Input>>,
    /// For each output, the gradient that flows into it.
    pub upstream: Vec<Option<Array>>,
}

pub struct Input {
    pub stored: Array,
    /// The op that makes the input of the stored tensor, named by its attribute `kind`.
    pub view: Option<Attributes>,
    pub is_tracked: bool,
}

pub struct Results<T> {
    pub outputs: Vec<T>,
    /// One for each input that is tracked.
    pub gradients: Vec<T>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

impl Call {
    /// Records the op and its backward pass. Nothing has to be computed yet.
    pub fn run(&self, dtype: DType, device: &Device) -> Result<Results<Tensor>, Stop> {
        let mut variables = Vec::new();
        let inputs = self.inputs.iter().map(|input| {
            let Some(input) = input else { return Ok(None) };
            let mut tensor = input.stored.upload(dtype, device)?;
            if input.is_tracked {
                let variable = Variable::new(tensor);
                tensor = variable.value();
                variables.push(variable);
            }
            input.viewed(tensor).map(Some)
        });
        let outputs = ops::apply(&self.op, &self.attributes, &inputs.collect::<Result<Vec<_>, Stop>>()?)?;

        let mut loss = Tensor::zeros(&[], dtype, device)?;
        for (output, upstream) in outputs.iter().zip(&self.upstream) {
            let Some(upstream) = upstream.as_ref().filter(|upstream| upstream.shape == output.shape()) else {
                continue;
            };
            loss = loss.add(output.mul(upstream.upload(output.dtype(), device)?)?.sum(.., false)?)?;
        }
        let found = if loss.is_tracked() { loss.backward()? } else { Default::default() };
        let gradients = variables.iter().map(|variable| {
            found.get(variable).map_or_else(|| Tensor::zeros(variable.value().shape(), dtype, device), Ok)
        });
        let gradients = gradients.collect::<singlet::Result<_>>()?;
        Ok(Results { outputs: outputs.iter().map(Tensor::detach).collect(), gradients })
    }
}

impl Input {
    pub fn viewed(&self, stored: Tensor) -> Result<Tensor, Stop> {
        let Some(view) = &self.view else { return Ok(stored) };
        // A view that cannot be made must not pass for the op's own refusal.
        let viewed = view.get::<String>("kind").and_then(|kind| ops::apply(&kind, view, &[Some(stored)]));
        Ok(viewed.map_err(|stop| Stop::Failed(format!("the case's view cannot be made: {stop}")))?.remove(0))
    }
}

impl Case {
    /// Makes one run. The error says what was wrong.
    pub fn verify(&self, dtype: DType, tolerance: Tolerance, device: &Device) -> Result<(), String> {
        let results = self.call.run(dtype, device);
        match &self.expected {
            Some(expected) => {
                results.and_then(|got| self.compare(&got, expected, dtype, tolerance)).map_err(|stop| stop.to_string())
            }
            None => match results.and_then(|got| got.outputs.iter().try_for_each(|y| Ok(Array::of(y).map(drop)?))) {
                Ok(()) => Err("the op gave a result, where it should have reported an error".into()),
                Err(Stop::Refused(_)) => Ok(()),
                Err(Stop::Failed(message)) => Err(message),
            },
        }
    }

    fn compare(
        &self,
        got: &Results<Tensor>,
        expected: &Results<Array>,
        dtype: DType,
        tolerance: Tolerance,
    ) -> Result<(), Stop> {
        let (given, wanted) = (got.outputs.len(), expected.outputs.len());
        if given != wanted {
            return Err(Stop::Failed(format!("the op has {given} outputs, not {wanted}")));
        }
        let output_dtype = ops::output_dtype(&self.call.op, &self.call.attributes, dtype)?;
        let is_tracked = |index: &usize| self.call.inputs[*index].as_ref().is_some_and(|input| input.is_tracked);
        let outputs = (0..given).map(|index| (format!("output {index}"), output_dtype));
        let gradients = (0..self.call.inputs.len())
            .filter(is_tracked)
            .map(|index| (format!("the gradient of input {index}"), dtype));
        let tensors: Vec<&Tensor> = got.outputs.iter().chain(&got.gradients).collect();
        let pairs = tensors.iter().zip(expected.outputs.iter().chain(&expected.gradients));
        let comparisons: Vec<_> = outputs.chain(gradients).zip(pairs).collect();

        for ((name, real), (got, want)) in &comparisons {
            let (dtype, shape) = (want.dtype(*real), &want.shape[..]);
            if (got.dtype(), got.shape()) != (dtype, shape) {
                return Err(Stop::Failed(format!("{name} is {}{:?}, not {dtype}{shape:?}", got.dtype(), got.shape())));
            }
        }
        // Forward and backward go in one flush, and so fuse as they do in a training step.
        Tensor::materialize(&tensors)?;
        for ((name, _), (got, want)) in comparisons {
            let (rtol, atol) = if got.dtype().is_float() { (tolerance.rtol, tolerance.atol) } else { (0.0, 0.0) };
            check_close(got, &want.upload(DType::F64, &Device::cpu())?, rtol, atol).map_err(|error| match error {
                singlet::Error::Value { op: "check_close", reason } => Stop::Failed(format!("{name}: {reason}")),
                other => other.into(),
            })?;
        }
        Ok(())
    }
}
