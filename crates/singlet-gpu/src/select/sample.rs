//! Sample problems: kernels with made-up operands, on which variants are tried and timed.

use std::time::{Duration, Instant};

use half::{bf16, f16};
use singlet_ir::{Arithmetic, DType, Error, MatrixAxes, Pointwise, Reduction, Result};
use singlet_plan::{
    Arguments, Backend, Binding, Family, Indexed, Instruction, Kernel, Operand, Prepared, Store, Value,
};
use smallvec::smallvec;

/// Elements after the last that a kernel reaches, which show whether it wrote past its end.
const GUARD: usize = 64;
/// Whole numbers go from 1 to this, so their sums are exact and they are indices into an axis of one more.
const LARGEST: u32 = 8;
const TIMINGS: usize = 3;

/// Each operand has a binding of its own, and the last binding is the result.
pub struct SampleProblem {
    pub kernel: Kernel,
}

/// What a sample problem's operands hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Numbers {
    /// The result is the same whatever the order of additions.
    Whole,
    /// The result's last bits tell one order from another.
    Fractional,
}

/// What a matrix product looks like to the kernels that could run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProductShape {
    pub dtype: DType,
    /// The batches, rows, columns and depth.
    pub sizes: [usize; 4],
    /// For each factor, whether its neighbours along the depth are neighbours in memory.
    pub along_depth: [bool; 2],
}

pub struct Run {
    pub result: Vec<u8>,
    /// The shortest of the timings.
    pub time: Duration,
}

impl SampleProblem {
    /// A small kernel of this family, with edges that no tile or workgroup divides.
    pub fn ragged(family: Family, dtype: DType) -> Self {
        match family {
            Family::Map => Self::map(dtype),
            Family::Rows { .. } => Self::rows(dtype),
            Family::Matmul { .. } => {
                Self::product(ProductShape { dtype, sizes: [2, 131, 133, 37], along_depth: [true, false] })
            }
            Family::Gather(_) => Self::indexed(Family::Gather, dtype, [5, 600], [[0, 1, 600], [1, 0, 0], [600, 1, 0]]),
            Family::ScatterAdd(_) => {
                Self::indexed(Family::ScatterAdd, dtype, [77, 13], [[1, 77, 0], [0, 1, 0], [1, 0, 77]])
            }
        }
    }

    pub fn product(ProductShape { dtype, sizes, along_depth }: ProductShape) -> Self {
        let [_, m, n, k] = sizes.map(|size| size as isize);
        let mut sample = Self::new(Family::Matmul { lhs: 0, rhs: 1, axes: MatrixAxes::PLAIN }, &sizes);
        sample.bind(dtype, &if along_depth[0] { [m * k, k, 0, 1] } else { [m * k, 1, 0, m] });
        sample.bind(dtype, &if along_depth[1] { [n * k, 0, k, 1] } else { [n * k, 0, 1, n] });
        sample.storing(Arithmetic::of(dtype).dtype(), &[m * n, n, 1, 0], [Instruction::Product(1)])
    }

    fn map(dtype: DType) -> Self {
        let mut sample = Self::new(Family::Map, &[3, 701]);
        let [x, y] = [[701, 1], [0, 1]].map(|strides| Instruction::Load(sample.bind(dtype, &strides)));
        sample.storing(dtype, &[701, 1], [x, y, Instruction::Map(Pointwise::Mul, smallvec![0, 1])])
    }

    fn rows(dtype: DType) -> Self {
        let mut sample = Self::new(Family::Rows { axes: 1 }, &[37, 301]);
        let (x, sum) = (Instruction::Load(sample.bind(dtype, &[301, 1])), Instruction::Reduce(Reduction::Sum, 0));
        sample.storing(dtype, &[301, 1], [x, sum, Instruction::Map(Pointwise::Add, smallvec![0, 1])])
    }

    fn indexed(family: fn(Indexed) -> Family, dtype: DType, sizes: [usize; 2], strides: [[isize; 3]; 3]) -> Self {
        let family = family(Indexed { table: 0, index: 1, out: 2, first: 3 });
        let mut sample = Self::new(family, &[sizes[0], sizes[1], LARGEST as usize + 1]);
        for (dtype, strides) in [dtype, DType::I32, dtype].into_iter().zip(strides) {
            sample.bind(dtype, &strides);
        }
        sample.kernel.bindings[2].writable = true;
        sample.kernel.operands.push(Operand { binding: None, strides: smallvec![0, 0, 1], alignment: 4 });
        sample
    }

    fn new(family: Family, shape: &[usize]) -> Self {
        let (bindings, operands, program, stores) = Default::default();
        Self { kernel: Kernel { family, shape: shape.into(), bindings, operands, program, stores } }
    }

    /// Adds a binding and its operand, which have the number that is returned.
    fn bind(&mut self, dtype: DType, strides: &[isize]) -> usize {
        let number = self.kernel.bindings.len();
        self.kernel.bindings.push(Binding { dtype, writable: false });
        self.kernel.operands.push(Operand { binding: Some(number), strides: strides.into(), alignment: 4 });
        number
    }

    /// With this program, whose last value is the result.
    fn storing<const N: usize>(mut self, dtype: DType, strides: &[isize], program: [Instruction; N]) -> Self {
        let operand = self.bind(dtype, strides);
        self.kernel.bindings[operand].writable = true;
        self.kernel.program = program.map(|instruction| Value { dtype, instruction }).into();
        self.kernel.stores.push(Store { operand, value: N - 1 });
        self
    }

    fn elements(&self, binding: usize) -> usize {
        self.kernel.layout_of(binding, 0).span().len().next_multiple_of(GUARD) + GUARD
    }

    /// Whether `backend` can bind each operand whole.
    pub fn fits(&self, backend: &dyn Backend) -> bool {
        let bytes = |binding: usize| self.elements(binding) * self.kernel.bindings[binding].dtype.bytes();
        (0..self.kernel.bindings.len()).all(|binding| bytes(binding) <= backend.target().limits.binding_bytes)
    }

    /// Launches `prepared` once for its result, and then in each of a few timings so many `launches` more.
    pub fn run(&self, backend: &dyn Backend, prepared: &Prepared, numbers: Numbers, launches: usize) -> Result<Run> {
        let (mut buffers, mut result_bytes) = (Vec::new(), 0);
        for (binding, &Binding { dtype, .. }) in self.kernel.bindings.iter().enumerate() {
            let data = sample_data(dtype, self.elements(binding), numbers, binding as u32);
            let (device, requested) = (backend.name().into(), data.len());
            let buffer = backend.allocate(requested)?;
            let buffer = buffer.ok_or(Error::OutOfMemory { device, requested, held: 0, limit: None })?;
            backend.write(&buffer, &data)?;
            buffers.push(buffer);
            result_bytes = requested;
        }
        let (buffers, offsets) = (Vec::from_iter(&buffers), vec![0; self.kernel.operands.len()]);
        let launch = || backend.launch(prepared, &Arguments { buffers: &buffers, offsets: &offsets, scalars: &[] });
        launch()?;
        let mut run = Run { result: backend.read(buffers[buffers.len() - 1], 0..result_bytes)?, time: Duration::MAX };
        for _ in (0..TIMINGS).filter(|_| launches > 0) {
            let start = Instant::now();
            (0..launches).try_for_each(|_| launch())?;
            backend.synchronize()?;
            run.time = run.time.min(start.elapsed());
        }
        Ok(run)
    }
}

fn sample_data(dtype: DType, elements: usize, numbers: Numbers, seed: u32) -> Vec<u8> {
    let mut state = seed;
    let mut bytes = Vec::with_capacity(elements * dtype.bytes());
    for _ in 0..elements {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let value = 1.0 + f64::from(state) / 2_f64.powi(32) * f64::from(LARGEST);
        let value = if numbers == Numbers::Whole { value.floor() } else { value };
        match dtype {
            DType::F64 => bytes.extend(value.to_le_bytes()),
            DType::F32 => bytes.extend((value as f32).to_le_bytes()),
            DType::F16 => bytes.extend(f16::from_f64(value).to_le_bytes()),
            DType::BF16 => bytes.extend(bf16::from_f64(value).to_le_bytes()),
            _ => bytes.extend((value as i32).to_le_bytes()),
        }
    }
    bytes
}
