//! Random graphs give the same values and gradients fused on the device under test as unfused on the CPU.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use singlet::{DType, Device, DeviceOptions, LimitSet, Result, Selection, Tensor, Variable};
use singlet_tests::{assert_near, options, sample, skip};

/// An op's number, and three numbers that choose its operands and attributes.
type Instruction = (u8, usize, usize, usize);

const OPS: u8 = 20;

struct Interpreter {
    variables: Vec<Variable>,
    values: Vec<Tensor>,
}

impl Interpreter {
    fn new(device: &Device) -> Self {
        let shapes: [&[usize]; 5] = [&[4, 6], &[6, 6], &[2, 4, 6], &[6], &[4, 1]];
        let variables: Vec<_> =
            shapes.iter().zip(1..).map(|(shape, seed)| Variable::new(sample(shape, seed, device))).collect();
        Self { values: variables.iter().map(Variable::value).collect(), variables }
    }

    /// Every op is smooth or exact, and keeps values near 1, so that rounding differences stay small.
    fn apply(&self, (op, first, second, choice): Instruction) -> Result<Tensor> {
        // The first operand is a recent value, so that chains grow long enough to fuse.
        let a = &self.values[self.values.len() - 1 - first % 3];
        let b = &self.values[second % self.values.len()];
        let dim = (choice % a.rank().max(1)) as isize;
        let variable = &self.variables[choice % self.variables.len()];
        match op {
            0 => a.tanh(),
            1 => a.add(b)?.mul(0.5),
            2 => a.mul(b),
            3 => a.sub(a.mean(dim, true)?),
            4 => a.softmax(dim),
            5 => a.mean(dim, choice % 2 == 0),
            6 => a.transpose(dim, -1),
            7 => a.flip(dim),
            8 => a.slice(dim, (choice % 2) as isize, None, 1 + second % 2),
            9 => a.reshape([2, -1]),
            10 => a.unsqueeze(0)?.expand([&[2], a.shape()].concat()),
            11 => a.matmul(b)?.mul(0.25),
            12 => Tensor::cat(&[a, b], dim),
            13 => a.slice_update(dim, -1, &a.narrow(dim, 0, 1)?.neg()?),
            14 => a.index_select(dim, &Tensor::from_slice(&[0, a.size(dim)?.max(1) - 1, 0], &[3], a.device())?),
            15 => Tensor::arange(a.size(-1)?, a.device())?.lt(2)?.select(a, b),
            16 => Ok(a.cast([DType::F16, DType::BF16, DType::F32][choice % 3])),
            17 => a.dropout(0.25),
            18 => variable
                .assign(&variable.value().mul(0.5)?.add(a.mean(.., false)?.cast(DType::F32))?)
                .map(|()| variable.value()),
            _ => Tensor::materialize(&[b]).map(|()| a.clone()),
        }
    }

    /// The last value, one from the middle, the variables and their gradients.
    fn run(mut self, program: &[Instruction]) -> Result<Vec<Tensor>> {
        singlet::manual_seed(1);
        for &instruction in program {
            // Both devices refuse the same instructions, since shapes are checked at the call.
            if let Some(value) = self.apply(instruction).ok().filter(|value| !value.is_empty() && value.len() < 2000) {
                self.values.push(value);
            }
        }
        let kept = [self.values.len() - 1, self.values.len() * 2 / 3].map(|index| self.values[index].clone());
        drop(self.values);
        let [last, middle] = kept.each_ref().map(|value| value.cast(DType::F32).sin()?.mean(.., false));
        let gradients = last?.add(middle?)?.backward()?;
        let of_variables =
            self.variables.iter().flat_map(|variable| gradients.get(variable).into_iter().chain([variable.value()]));
        let results: Vec<Tensor> = kept.into_iter().chain(of_variables).collect();
        Tensor::materialize(&results.iter().collect::<Vec<_>>())?;
        Ok(results)
    }
}

fn compare_with_unfused(device: &Device, seed: u64, cases: u32) {
    let reference = DeviceOptions::new().device(Selection::Cpu).fusion(false).open().unwrap();
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    };
    proptest!(config, |(program in prop::collection::vec((0..OPS, 0..3_usize, 0..64_usize, 0..60_usize), 4..28))| {
        // A difference in f32's last bit can tip the rounding to a half type.
        let tolerance = if program.iter().any(|instruction| instruction.0 == 16) { 2e-2 } else { 2e-5 };
        let [got, want] = [device, &reference].map(|device| Interpreter::new(device).run(&program).unwrap());
        prop_assert_eq!(got.len(), want.len());
        for (index, (got, want)) in got.iter().zip(&want).enumerate() {
            assert_near(got, want, tolerance, &format!("result {index}"));
        }
    });
}

#[test]
fn fused_graphs_match_unfused_ones() {
    // Nothing is compiled on the CPU, so that is where the planner gets most of its cases.
    let device = singlet_tests::device();
    compare_with_unfused(&device, 1, if device.is_cpu() { 3000 } else { 24 });
}

#[test]
fn they_do_with_four_storage_buffers_too() {
    match options().limits(LimitSet::Downlevel).open().unwrap() {
        device if device.is_cpu() => skip("downlevel limits"),
        device => compare_with_unfused(&device, 2, 12),
    }
}
