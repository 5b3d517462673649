//! Sample problems: kernels with made-up operands, on which variants are tried and timed.

use std::time::{Duration, Instant};

use half::{bf16, f16};
use singlet_ir::{Arithmetic, DType, Error, Layout, MatrixAxes, Pointwise, Reduction, Result};
use singlet_plan::attention::{Flash, Role, Side};
use singlet_plan::lines::{Axis, LinePass, Step};
use singlet_plan::{
    Arguments, Backend, Binding, Family, Indexed, Instruction, Kernel, Mask, Operand, Prepared, Store, Value,
};
use smallvec::smallvec;

use crate::select::path::{Kind, Path};
use crate::shader::Reading;

/// Elements after the last that a kernel reaches, which show whether it wrote past its end.
const GUARD: usize = 64;
/// Whole numbers go from 1 to this, so their sums are exact and they are indices into an axis of one more.
const LARGEST: u32 = 8;
/// The elements of a line that is sorted or summed.
const LINE: usize = 1301;
const TIMINGS: usize = 3;

/// The first operands each have a binding of their own.
pub struct SampleProblem {
    pub kernel: Kernel,
    scalars: Vec<f64>,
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
    /// The bytes of each writable binding.
    pub results: Vec<Vec<u8>>,
    /// The shortest of the timings.
    pub time: Duration,
}

impl SampleProblem {
    /// A small kernel that takes this path, with edges that no tile or workgroup divides.
    pub fn of(Path { dtype, kind }: Path) -> Self {
        match kind {
            Kind::Map { is_aligned: true } => Self::map(dtype, 700),
            Kind::Map { is_aligned: false } => Self::map(dtype, 701).clamping(0),
            Kind::Rows { is_aligned: true } => Self::rows(dtype, 4100),
            Kind::Rows { is_aligned: false } => Self::rows(dtype, 1301).clamping(0),
            Kind::Product { factors, result } => {
                let ragged = |size: usize, is_aligned: bool| size - usize::from(!is_aligned);
                let [rows, columns] = factors.map(|factor| ragged(136, factor.is_aligned && !factor.is_along_k));
                let depth = ragged(72, factors.iter().any(|factor| factor.is_aligned && factor.is_along_k));
                let columns = if result.is_half() { columns.next_multiple_of(2) } else { columns };
                Self::product_reading(dtype, [2, rows, columns, depth], factors, result)
            }
            Kind::Attention { flash, is_aligned, is_wide } => {
                let width = if is_wide { 72 } else { 24 } - usize::from(!is_aligned);
                Self::attention(dtype, flash, [width, width - 4])
            }
            Kind::Lines { step, is_across } => Self::lines(dtype, step, is_across),
            Kind::Gather => Self::indexed(Family::Gather, dtype, [5, 600], [[0, 1, 600], [1, 0, 0], [600, 1, 0]]),
            Kind::ScatterAdd => Self::indexed(Family::ScatterAdd, dtype, [77, 13], [[1, 77, 0], [0, 1, 0], [1, 0, 77]]),
        }
    }

    pub fn product(ProductShape { dtype, sizes, along_depth }: ProductShape) -> Self {
        let factors = along_depth.map(|is_along_k| Reading { is_along_k, is_aligned: true, is_masked: false });
        Self::product_reading(dtype, sizes, factors, Arithmetic::of(dtype).dtype())
    }

    fn product_reading(dtype: DType, sizes: [usize; 4], factors: [Reading; 2], result: DType) -> Self {
        let [_, m, n, k] = sizes.map(|size| size as isize);
        let mut sample = Self::new(Family::Matmul { lhs: 0, rhs: 1, axes: MatrixAxes::PLAIN }, &sizes);
        sample.bind(dtype, &if factors[0].is_along_k { [m * k, k, 0, 1] } else { [m * k, 1, 0, m] });
        sample.bind(dtype, &if factors[1].is_along_k { [n * k, 0, k, 1] } else { [n * k, 0, 1, n] });
        sample = sample.storing(result, &[m * n, n, 1, 0], [Instruction::Product(1)]);
        // A half type is stored in whole words where the columns allow it, and otherwise with atomics.
        if result.is_half() {
            sample = sample.storing(result, &[m * n, 1, m, 0], [Instruction::Product(1)]);
        }
        for (factor, reading) in factors.into_iter().enumerate() {
            let kernel = &mut sample.kernel;
            kernel.operands[factor].alignment = if reading.is_aligned { Reading::run(dtype) as u8 } else { 1 };
            if reading.is_masked {
                // The mask cuts off the far end of the side that is not contiguous.
                let mut strides = smallvec![0; 4];
                strides[if reading.is_along_k { 1 + factor } else { 3 }] = 1;
                kernel.masks.push(Mask { factor, coordinate: kernel.operands.len(), size: 50 });
                kernel.operands.push(Operand { binding: None, strides, alignment: 1 });
            }
        }
        sample
    }

    /// Two heads, which share all but their queries.
    fn attention(dtype: DType, flash: Flash, [key_width, value_width]: [usize; 2]) -> Self {
        let size = |side: Side| match side {
            Side::Queries => 70,
            Side::Keys => 67,
            Side::KeyWidth => key_width,
            Side::ValueWidth => value_width,
        };
        let kernel = flash.kernel(&[2, size(Side::Queries), size(Side::Keys)], |role| {
            let (rows, columns) = role.sides();
            let heads = if rows == Side::Keys || columns == Some(Side::Keys) { 1 } else { 2 };
            let dtype = match role {
                Role::Queries | Role::Keys | Role::Values | Role::Gradient | Role::Result => dtype,
                Role::Mask => DType::Bool,
                _ => DType::F32,
            };
            (dtype, Layout::contiguous(&[heads, size(rows), columns.map_or(1, size)]), 4)
        });
        let scale = flash.has_scale.then_some(1.5);
        let dropout = flash.has_dropout.then_some([5.0, -7.0, 0.75, 1.5]);
        Self { kernel, scalars: scale.into_iter().chain(dropout.into_iter().flatten()).collect() }
    }

    /// Three lines, whose last group is short.
    fn lines(dtype: DType, step: Step, is_across: bool) -> Self {
        let span = match step {
            Step::Scan { has_carries: false, .. } => 2 * LINE,
            Step::SegmentSums => 64,
            _ => 512,
        };
        let pass = LinePass { step, span };
        let arrays = step.operands().iter().map(|&(name, axis)| {
            let size = match (axis, step) {
                (Axis::Length, _) => LINE,
                (Axis::Groups, _) => LINE.div_ceil(span),
                (Axis::Results, Step::SegmentSums) => LARGEST as usize + 1,
                (Axis::Results, _) => pass.kept(LINE),
            };
            let is_integer = matches!(name, "origin" | "key" | "position");
            let order = if is_across && !is_integer { [1, 0] } else { [0, 1] };
            (if is_integer { DType::I32 } else { dtype }, Layout::dense(&[3, size], &order), 4)
        });
        Self { kernel: pass.kernel(&arrays.collect::<Vec<_>>()), scalars: Vec::new() }
    }

    /// `max(x, y) * y`, through which a NaN must pass.
    fn map(dtype: DType, length: isize) -> Self {
        let mut sample = Self::new(Family::Map, &[3, length as usize]);
        let [x, y] = [[length, 1], [0, 1]].map(|strides| Instruction::Load(sample.bind(dtype, &strides)));
        let larger = Instruction::Map(Pointwise::Maximum, smallvec![0, 1]);
        sample.storing(dtype, &[length, 1], [x, y, larger, Instruction::Map(Pointwise::Mul, smallvec![2, 1])])
    }

    fn rows(dtype: DType, length: isize) -> Self {
        let mut sample = Self::new(Family::Rows { axes: 1 }, &[37, length as usize]);
        let (x, sum) = (Instruction::Load(sample.bind(dtype, &[length, 1])), Instruction::Reduce(Reduction::Sum, 0));
        sample.storing(dtype, &[length, 1], [x, sum, Instruction::Map(Pointwise::Add, smallvec![0, 1])])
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
        Self { kernel: Kernel::new(family, shape), scalars: Vec::new() }
    }

    /// Adds a binding and its operand, which have the number that is returned.
    fn bind(&mut self, dtype: DType, strides: &[isize]) -> usize {
        let number = self.kernel.bindings.len();
        self.kernel.bindings.push(Binding { dtype, writable: false });
        self.kernel.operands.push(Operand { binding: Some(number), strides: strides.into(), alignment: 4 });
        number
    }

    fn clamping(mut self, operand: usize) -> Self {
        self.kernel.clamped.push(operand);
        self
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

    /// Launches `prepared` once for its results, and then in each of a few timings so many `launches` more.
    pub fn run(&self, backend: &dyn Backend, prepared: &Prepared, numbers: Numbers, launches: usize) -> Result<Run> {
        let mut buffers = Vec::new();
        for binding in 0..self.kernel.bindings.len() {
            let data = self.data(binding, numbers);
            let (device, requested) = (backend.name().into(), data.len());
            let buffer = backend.allocate(requested)?;
            let buffer = buffer.ok_or(Error::OutOfMemory { device, requested, held: 0, limit: None })?;
            backend.write(&buffer, &data)?;
            buffers.push(buffer);
        }
        let (buffers, offsets) = (Vec::from_iter(&buffers), vec![0; self.kernel.operands.len()]);
        let arguments = Arguments { buffers: &buffers, offsets: &offsets, scalars: &self.scalars };
        backend.launch(prepared, &arguments)?;
        let read = |(binding, dtype): (usize, DType)| {
            backend.read(buffers[binding], 0..self.elements(binding) * dtype.bytes())
        };
        let mut run = Run { results: self.outputs().map(read).collect::<Result<_>>()?, time: Duration::MAX };
        for _ in (0..TIMINGS).filter(|_| launches > 0) {
            let start = Instant::now();
            (0..launches).try_for_each(|_| backend.launch(prepared, &arguments))?;
            backend.synchronize()?;
            run.time = run.time.min(start.elapsed());
        }
        Ok(run)
    }

    /// Whether two runs on whole numbers agree. Only attention rounds, since it has exponentials.
    pub fn agree(&self, found: &[Vec<u8>], expected: &[Vec<u8>]) -> bool {
        self.outputs().zip(found.iter().zip(expected)).all(|((_, dtype), (found, expected))| {
            let [found, expected] = [found, expected].map(|bytes| decoded(bytes, dtype));
            let tolerance = match self.kernel.family {
                Family::Attention(_) if dtype.is_half() => 1e-2,
                Family::Attention(_) => 1e-4,
                _ => 0.0,
            };
            let margin = tolerance * expected.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
            let is_close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= margin || (a.is_nan() && b.is_nan());
            found.iter().zip(&expected).all(is_close)
        })
    }

    fn outputs(&self) -> impl Iterator<Item = (usize, DType)> + '_ {
        let bindings = self.kernel.bindings.iter().enumerate();
        bindings.filter(|(_, binding)| binding.writable).map(|(number, binding)| (number, binding.dtype))
    }

    fn data(&self, binding: usize, numbers: Numbers) -> Vec<u8> {
        let (dtype, mut state) = (self.kernel.bindings[binding].dtype, binding as u32);
        let elements = (0..self.elements(binding)).map(|at| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let value = 1.0 + f64::from(state) / 2_f64.powi(32) * f64::from(LARGEST);
            let value = if numbers == Numbers::Whole { value.floor() } else { value };
            match (self.kernel.family, binding, at) {
                (Family::Map | Family::Rows { .. }, 0, 5) => f64::NAN,
                (Family::Map, 0, 9) => f64::INFINITY,
                (Family::Lines(pass), ..) => in_order(pass, binding, at % LINE).map_or(value, |key| key as f64),
                _ if dtype == DType::Bool => f64::from(value > 2.0),
                // Around 0 and small, so that no weight swamps the others.
                (Family::Attention(_), ..) => (value - 4.0) / 4.0,
                _ => value,
            }
        });
        encoded(elements, dtype)
    }
}

/// The element at a position of a line, for the operands that a pass needs in some order.
fn in_order(pass: LinePass, operand: usize, position: usize) -> Option<usize> {
    match (pass.step, operand) {
        (Step::Merge { .. }, 0) => Some(position % (pass.span / 2) / (3 + position / (pass.span / 2))),
        (Step::Merge { .. }, 1) => Some(position),
        (Step::SegmentSums, 1) => Some(position / 200 + 1),
        _ => None,
    }
}

fn encoded(values: impl Iterator<Item = f64>, dtype: DType) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in values {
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

fn decoded(bytes: &[u8], dtype: DType) -> Vec<f64> {
    use bytemuck::pod_read_unaligned as read;
    let value = |element: &[u8]| match dtype {
        DType::F64 => read(element),
        DType::F32 => read::<f32>(element).into(),
        DType::F16 => f16::from_bits(read(element)).into(),
        DType::BF16 => bf16::from_bits(read(element)).into(),
        _ => read::<i32>(element).into(),
    };
    bytes.chunks_exact(dtype.bytes()).map(value).collect()
}
