//! Kernels written by hand, and a slow evaluation of them that shares no code with the backend's loops.

use half::{bf16, f16};
use singlet_ir::{Arithmetic, DType, Layout, Pointwise, Reduction, Result};
use singlet_plan::{Arguments, Backend, Binding, Family, Instruction, Kernel, Operand, Register, Store, Value};

use crate::Cpu;

/// A kernel and the arguments of one launch. Every value is held as an f64.
pub struct Case {
    pub kernel: Kernel,
    pub contents: Vec<Vec<f64>>,
    pub offsets: Vec<isize>,
    scalars: Vec<f64>,
}

/// The elements on both sides of each operand, which must come through unchanged.
const GUARD: isize = 3;

impl Case {
    pub fn new(family: Family, shape: &[usize]) -> Self {
        let kernel = Kernel::new(family, shape);
        Self { kernel, contents: vec![], offsets: vec![], scalars: vec![] }
    }

    /// An operand on a new buffer of scrambled multiples of 1/8 from -4 to 4, whose sums and products are exact.
    pub fn operand(&mut self, dtype: DType, strides: &[isize]) -> usize {
        let span = Layout { shape: self.kernel.shape.clone(), strides: strides.into(), offset: 0 }.span();
        let seed = self.contents.len() as u64;
        let scrambled = |index: u64| {
            let mixed = (index + (seed << 32) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 58) as f64 / 8.0 - 4.0
        };
        self.contents
            .push((0..span.len() as u64 + 2 * GUARD as u64).map(|index| round(scrambled(index), dtype)).collect());
        self.kernel.bindings.push(Binding { dtype, writable: false });
        self.view(Some(self.contents.len() - 1), strides, GUARD - span.start)
    }

    pub fn view(&mut self, binding: Option<usize>, strides: &[isize], offset: isize) -> usize {
        self.kernel.operands.push(Operand { binding, strides: strides.into(), alignment: 1 });
        self.offsets.push(offset);
        self.offsets.len() - 1
    }

    /// The elements of an operand's buffer, without the guards.
    pub fn elements(&mut self, operand: usize) -> &mut [f64] {
        let contents = &mut self.contents[self.kernel.operands[operand].binding.unwrap()];
        let len = contents.len();
        &mut contents[GUARD as usize..len - GUARD as usize]
    }

    pub fn value(&mut self, dtype: DType, instruction: Instruction) -> Register {
        self.kernel.program.push(Value { dtype, instruction });
        self.kernel.program.len() - 1
    }

    pub fn load(&mut self, operand: usize) -> Register {
        self.value(self.kernel.dtype_of(operand), Instruction::Load(operand))
    }

    pub fn input(&mut self, dtype: DType, strides: &[isize]) -> Register {
        let operand = self.operand(dtype, strides);
        self.load(operand)
    }

    pub fn scalar(&mut self, dtype: DType, value: f64) -> Register {
        self.scalars.push(value);
        self.value(dtype, Instruction::Scalar(self.scalars.len() - 1))
    }

    pub fn map(&mut self, op: Pointwise, arguments: &[Register]) -> Register {
        let dtype = self.kernel.program[arguments[arguments.len() - 1]].dtype;
        self.value(if op.is_comparison() { DType::Bool } else { dtype }, Instruction::Map(op, arguments.into()))
    }

    pub fn cast(&mut self, value: Register, dtype: DType) -> Register {
        self.value(dtype, Instruction::Map(Pointwise::Cast, [value][..].into()))
    }

    pub fn reduce(&mut self, reduction: Reduction, value: Register) -> Register {
        self.value(self.kernel.program[value].dtype, Instruction::Reduce(reduction, value))
    }

    pub fn make_writable(&mut self, operand: usize) {
        self.kernel.bindings[self.kernel.operands[operand].binding.unwrap()].writable = true;
    }

    pub fn store(&mut self, operand: usize, value: Register) {
        self.make_writable(operand);
        self.kernel.stores.push(Store { operand, value });
    }

    pub fn output(&mut self, strides: &[isize], value: Register) {
        let operand = self.operand(self.kernel.program[value].dtype, strides);
        self.store(operand, value);
    }

    /// The buffers after the backend has run the kernel.
    pub fn run(&self) -> Result<Vec<Vec<f64>>> {
        let cpu = Cpu::new();
        let prepared = cpu.prepare(&self.kernel)?.expect("the kernel is supported");
        let typed = || self.contents.iter().zip(&self.kernel.bindings).map(|(values, binding)| (values, binding.dtype));
        let mut buffers = Vec::new();
        for (values, dtype) in typed() {
            let bytes: Vec<u8> = values.iter().flat_map(|&value| encode(value, dtype)).collect();
            buffers.push(cpu.allocate(bytes.len().next_multiple_of(8))?.unwrap());
            cpu.write(&buffers[buffers.len() - 1], &bytes)?;
        }
        let bound: Vec<_> = buffers.iter().collect();
        cpu.launch(&prepared, &Arguments { buffers: &bound, offsets: &self.offsets, scalars: &self.scalars })?;
        let read = typed().zip(&buffers).map(|((values, dtype), buffer)| {
            let bytes = cpu.read(buffer, 0..values.len() * dtype.bytes())?;
            Ok(bytes.chunks(dtype.bytes()).map(|element| decode(element, dtype)).collect())
        });
        read.collect()
    }

    /// Compares every element of every buffer with the slow evaluation.
    #[track_caller]
    pub fn check(&self, relative_error: f64) {
        for (binding, (got, want)) in self.run().unwrap().iter().zip(self.expected()).enumerate() {
            for (index, (&got, want)) in got.iter().zip(want).enumerate() {
                let is_close = want.is_finite() && (got - want).abs() <= relative_error * want.abs();
                let agrees = is_close || got == want || (got.is_nan() && want.is_nan());
                assert!(agrees, "element {index} of binding {binding} is {got}, not {want}, in {:?}", self.kernel);
            }
        }
    }

    fn expected(&self) -> Vec<Vec<f64>> {
        let mut contents = self.contents.clone();
        let inner = self.kernel.inner_len();
        for first in (0..self.kernel.outer_len()).map(|outer| outer * inner) {
            let mut write = |operand: usize, point: usize, update: &dyn Fn(f64) -> f64| {
                let element = &mut contents[self.kernel.operands[operand].binding.unwrap()]
                    [self.address(operand, point) as usize];
                *element = update(*element);
            };
            if let Family::Gather(operands) | Family::ScatterAdd(operands) = self.kernel.family {
                let choices = self.kernel.shape[self.kernel.shape.len() - 1];
                let kept = f64::from(matches!(self.kernel.family, Family::ScatterAdd(_)));
                for point in first..first + inner {
                    if self.read(operands.index, point)
                        == (self.offsets[operands.first] + (point % choices) as isize) as f64
                    {
                        write(operands.out, point, &|old| kept * old + self.read(operands.table, point));
                    }
                }
            }
            let values = self.evaluate_row(first..first + inner);
            for store in &self.kernel.stores {
                (0..inner).for_each(|column| write(store.operand, first + column, &|_| values[store.value][column]));
            }
        }
        contents
    }

    /// Each value of the program at each point of a row.
    fn evaluate_row(&self, row: std::ops::Range<usize>) -> Vec<Vec<f64>> {
        let mut values: Vec<Vec<f64>> = Vec::new();
        for Value { dtype, instruction } in &self.kernel.program {
            let exact = match (instruction, self.kernel.family) {
                (&Instruction::Load(operand), _) => row.clone().map(|point| self.read(operand, point)).collect(),
                (&Instruction::Scalar(index), _) => vec![self.scalars[index]; row.len()],
                (Instruction::Map(op, arguments), _) => {
                    let arithmetic = self.kernel.arithmetic_of(arguments[arguments.len() - 1]);
                    let at =
                        |column: usize| arguments.iter().map(|&argument| values[argument][column]).collect::<Vec<_>>();
                    (0..row.len()).map(|column| apply(*op, arithmetic, &at(column))).collect()
                }
                (&Instruction::Reduce(reduction, value), _) => {
                    let combine = |a, b| apply(reduction.combiner(), Arithmetic::of(*dtype), &[a, b]);
                    vec![values[value].iter().copied().reduce(combine).unwrap(); row.len()]
                }
                (&Instruction::Product(rhs), Family::Matmul { lhs, .. }) => {
                    vec![row.clone().map(|point| self.read(lhs, point) * self.read(rhs, point)).sum(); row.len()]
                }
                (Instruction::Product(_), _) => unreachable!(),
            };
            values.push(exact.into_iter().map(|value| round(value, *dtype)).collect());
        }
        values
    }

    fn address(&self, operand: usize, mut point: usize) -> isize {
        let mut address = self.offsets[operand];
        for (size, stride) in self.kernel.shape.iter().zip(&self.kernel.operands[operand].strides).rev() {
            address += (point % size) as isize * stride;
            point /= size;
        }
        address
    }

    fn read(&self, operand: usize, point: usize) -> f64 {
        let address = self.address(operand, point);
        self.kernel.operands[operand].binding.map_or(address as f64, |binding| self.contents[binding][address as usize])
    }
}

fn apply(op: Pointwise, arithmetic: Arithmetic, arguments: &[f64]) -> f64 {
    use Pointwise::*;
    let (a, b) = (arguments[0], arguments.get(1).copied().unwrap_or(0.0));
    if arithmetic == Arithmetic::I32 {
        let (a, b) = (a as i64, b as i64);
        match op {
            Neg => return f64::from(-a as i32),
            Abs => return f64::from(a.abs() as i32),
            Add => return f64::from((a + b) as i32),
            Sub => return f64::from((a - b) as i32),
            Mul => return f64::from((a * b) as i32),
            Div => return f64::from(a.checked_div(b).unwrap_or(0) as i32),
            _ => {}
        }
    }
    match op {
        Cast => a,
        Neg => -a,
        Abs => a.abs(),
        Sign if a == 0.0 || a.is_nan() => 0.0,
        Sign => a.signum(),
        Floor => a.floor(),
        Exp => a.exp(),
        Expm1 => a.exp_m1(),
        Log => a.ln(),
        Log1p => a.ln_1p(),
        Sqrt => a.sqrt(),
        Rsqrt => a.sqrt().recip(),
        Sin => a.sin(),
        Cos => a.cos(),
        Tanh => a.tanh(),
        Sigmoid => 1.0 / (1.0 + (-a).exp()),
        Erf => libm::erf(a),
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Fmod => a % b,
        Pow => a.powf(b),
        Maximum | Minimum if a.is_nan() || b.is_nan() => f64::NAN,
        Maximum => a.max(b),
        Minimum => a.min(b),
        Eq => f64::from(a == b),
        Ne => f64::from(a != b),
        Lt => f64::from(a < b),
        Le => f64::from(a <= b),
        Select if a != 0.0 => b,
        Select => arguments[2],
        Random => {
            f64::from(crate::math::threefry([a as i32 as u32, 0], [b, arguments[2]].map(|key| key as i32 as u32)) as i32)
        }
    }
}

/// The value of `dtype` that a cast gives.
pub fn round(value: f64, dtype: DType) -> f64 {
    match dtype {
        DType::F32 => f64::from(value as f32),
        DType::F16 => f16::from_f32(value as f32).into(),
        DType::BF16 => bf16::from_f32(value as f32).into(),
        DType::I32 => f64::from(value as i32),
        DType::Bool => f64::from(value != 0.0),
        _ => value,
    }
}

fn encode(value: f64, dtype: DType) -> Vec<u8> {
    match dtype {
        DType::F32 => (value as f32).to_ne_bytes().into(),
        DType::F16 => f16::from_f64(value).to_ne_bytes().into(),
        DType::BF16 => bf16::from_f64(value).to_ne_bytes().into(),
        DType::F64 => value.to_ne_bytes().into(),
        _ => (value as i32).to_ne_bytes().into(),
    }
}

fn decode(bytes: &[u8], dtype: DType) -> f64 {
    use bytemuck::pod_read_unaligned as read;
    match dtype {
        DType::F32 => read::<f32>(bytes).into(),
        DType::F16 => read::<f16>(bytes).into(),
        DType::BF16 => read::<bf16>(bytes).into(),
        DType::F64 => read(bytes),
        _ => read::<i32>(bytes).into(),
    }
}
