//! Matrix products: widen the factors if they are halves, multiply, and run the rest of the program as a map.

use std::ops::Range;

use pulp::Arch;
use singlet_ir::{Arithmetic, DType, Dims, Layout, Pointwise, Strides};
use singlet_plan::{Binding, Family, Instruction, Kernel, Operand, Store, Unsupported, Value};
use smallvec::{SmallVec, smallvec};

use crate::compile::compile;
use crate::memory::{self, Matrix, Memory};
use crate::program::Program;
use crate::tiling::loaded;
use crate::walk::Walk;
use crate::{Launch, threads};

pub struct Matmul {
    /// Temporary buffers, in bytes. Each has a binding after the kernel's own, and an operand after its operands.
    pub temporaries: Vec<usize>,
    widenings: Vec<Program>,
    arithmetic: Arithmetic,
    batch: usize,
    /// `[m, n, k]`.
    size: [usize; 3],
    lhs: Matrices,
    rhs: Matrices,
    out: Matrices,
    epilogue: Option<Program>,
}

/// One matrix for each point of the batch.
struct Matrices {
    operand: usize,
    binding: usize,
    batch: Walk,
    strides: [isize; 2],
}

/// A kernel to which temporaries are being added.
struct Builder {
    kernel: Kernel,
    temporaries: Vec<usize>,
    widenings: Vec<Program>,
}

impl Matmul {
    pub fn new(kernel: &Kernel, lhs: usize, rhs: usize) -> Result<Self, Unsupported> {
        let arithmetic = Arithmetic::of(kernel.dtype_of(lhs));
        let mut builder = Builder { kernel: kernel.clone(), temporaries: Vec::new(), widenings: Vec::new() };
        let out = if is_faster_transposed(kernel, lhs, rhs) {
            builder.add_product(arithmetic.dtype(), true)
        } else {
            let home = home_of_product(kernel, [lhs, rhs], arithmetic.dtype());
            home.unwrap_or_else(|| builder.add_product(arithmetic.dtype(), false))
        };
        let (lhs, rhs) = (builder.widen(lhs, arithmetic)?, builder.widen(rhs, arithmetic)?);

        let Builder { kernel, temporaries, widenings } = builder;
        let [m, n, k] = matrix_axes(&kernel);
        let matrices = |operand: usize, axes: [usize; 2]| {
            let Operand { binding, strides, .. } = &kernel.operands[operand];
            Matrices {
                operand,
                binding: binding.expect("a matrix in memory has a binding"),
                batch: Walk::new(&kernel.shape, strides, 0..m),
                strides: telling_strides(axes.map(|axis| kernel.shape[axis]), axes.map(|axis| strides[axis])),
            }
        };
        let epilogue = epilogue(&kernel, out);
        Ok(Self {
            temporaries,
            widenings,
            arithmetic,
            batch: kernel.shape[..m].iter().product(),
            size: [m, n, k].map(|axis| kernel.shape[axis]),
            lhs: matrices(lhs, [m, k]),
            rhs: matrices(rhs, [k, n]),
            out: matrices(out, [m, n]),
            epilogue: if epilogue.stores.is_empty() { None } else { Some(compile(&epilogue)?) },
        })
    }

    /// `temporaries` has a buffer for each of [`Self::temporaries`].
    pub fn run(&self, arch: Arch, launch: &Launch<'_>, temporaries: &[Memory]) {
        let buffers: SmallVec<[_; 16]> = launch.buffers.iter().copied().chain(temporaries).collect();
        let offsets: SmallVec<[_; 16]> = launch.offsets.iter().copied().chain(temporaries.iter().map(|_| 0)).collect();
        let launch = &Launch { buffers: &buffers, offsets: &offsets, scalars: launch.scalars };
        self.widenings.iter().for_each(|widening| widening.run(arch, launch));
        self.multiply(launch);
        self.epilogue.iter().for_each(|epilogue| epilogue.run(arch, launch));
    }

    fn multiply(&self, launch: &Launch<'_>) {
        let [m, n, k] = self.size;
        let cycles = self.batch as f32 * cycles_of_product(self.size);
        let threads = threads::deserved(cycles);
        let [down, across] = grid([m, n], threads.div_ceil(self.batch));
        let pieces = self.batch * down * across;
        // The library can share a product that is too small to cut, at the price of more waiting.
        let threads_each = if pieces == 1 { threads } else { 1 };
        threads::share(pieces, cycles, |tasks| {
            for piece in tasks.take().flatten() {
                let (index, piece) = (piece / (down * across), piece % (down * across));
                let (rows, columns) = (part(m, down, piece / across), part(n, across, piece % across));
                let out = self.out.at(launch, index).starting_at(rows.start, columns.start);
                let lhs = self.lhs.at(launch, index).starting_at(rows.start, 0);
                let rhs = self.rhs.at(launch, index).starting_at(0, columns.start);
                let size = [rows.len(), columns.len(), k];
                match self.arithmetic {
                    Arithmetic::F32 => memory::multiply::<f32>(size, out, lhs, rhs, threads_each),
                    Arithmetic::F64 => memory::multiply::<f64>(size, out, lhs, rhs, threads_each),
                    Arithmetic::I32 => multiply_integers(size, out, lhs, rhs),
                }
            }
        });
    }
}

/// Roughly what one product takes on one thread: the call, reading the factors, and the arithmetic.
fn cycles_of_product(size: [usize; 3]) -> f32 {
    let [m, n, k] = size.map(|size| size as f32);
    1000.0 + (m + n) * k / 2.0 + m * n * k / 20.0
}

/// Into how many parts to cut each side of a result, to get about so many pieces that are as square as can be.
fn grid(sides: [usize; 2], pieces: usize) -> [usize; 2] {
    // The library adds in another order if both sides are at most 64 or there are at most 256 elements. A cut must not
    // bring that about, or the number of threads would change the result.
    let shortest_part = if sides[0].min(sides[1]) > 2 { 128 } else { 320 };
    let mut parts = [1, 1];
    while parts[0] * parts[1] < pieces {
        let can_be_cut = |&side: &usize| sides[side] / (parts[side] + 1) >= shortest_part;
        let Some(side) = (0..2).filter(can_be_cut).max_by_key(|&side| sides[side] / parts[side]) else { break };
        parts[side] += 1;
    }
    parts
}

/// One of the `parts` of a side. Each starts on a whole tile of the library's innermost loop.
fn part(side: usize, parts: usize, index: usize) -> Range<usize> {
    const TILE: usize = 64;
    let start = |index: usize| if index == parts { side } else { side * index / parts / TILE * TILE };
    start(index)..start(index + 1)
}

impl Matrices {
    fn at<'a>(&self, launch: &Launch<'a>, index: usize) -> Matrix<'a> {
        let offset = launch.offsets[self.operand] + self.batch.cursor(index).step();
        Matrix { memory: launch.buffers[self.binding], offset, strides: self.strides }
    }
}

impl Builder {
    /// Adds a buffer of `len` elements, and returns an operand on it.
    fn add_temporary(&mut self, dtype: DType, len: usize, strides: Strides) -> usize {
        self.temporaries.push(len * dtype.bytes());
        self.kernel.operands.push(Operand { binding: Some(self.kernel.bindings.len()), strides, alignment: 1 });
        // No program that loads a temporary also stores to it.
        self.kernel.bindings.push(Binding { dtype, writable: false });
        self.kernel.operands.len() - 1
    }

    /// Adds a buffer for the product, in the order of the first output or with its matrices transposed.
    fn add_product(&mut self, dtype: DType, transposed: bool) -> usize {
        let mut like = self.kernel.layout_of(self.kernel.stores[0].operand, 0);
        let [m, n, k] = matrix_axes(&self.kernel);
        like.shape[k] = 1;
        if transposed {
            like.strides.swap(m, n);
        }
        self.add_temporary(dtype, like.len(), dense_like(&like))
    }

    /// An operand with the values of `factor`, held in memory in the arithmetic type.
    fn widen(&mut self, factor: usize, arithmetic: Arithmetic) -> Result<usize, Unsupported> {
        let (from, to) = (self.kernel.dtype_of(factor), arithmetic.dtype());
        if self.kernel.operands[factor].binding.is_some() && from.bytes() == to.bytes() {
            return Ok(factor);
        }
        let mut distinct = self.kernel.layout_of(factor, 0);
        distinct.shape = distinct.axes().map(|(size, stride)| if stride == 0 { 1 } else { size }).collect();
        let wide = self.add_temporary(to, distinct.len(), dense_like(&distinct));

        let copy = Kernel {
            family: Family::Map,
            shape: distinct.shape,
            program: vec![
                Value { dtype: from, instruction: Instruction::Load(factor) },
                Value { dtype: to, instruction: Instruction::Map(Pointwise::Cast, smallvec![0]) },
            ],
            stores: vec![Store { operand: wide, value: 1 }],
            ..self.kernel.clone()
        };
        self.widenings.push(compile(&copy)?);
        Ok(wide)
    }
}

/// The axes `[m, n, k]`.
fn matrix_axes(kernel: &Kernel) -> [usize; 3] {
    [3, 2, 1].map(|from_end| kernel.shape.len() - from_end)
}

/// Whether to compute the product the other way round, and transpose it afterwards.
///
/// The library's vectors lie along the result's fast axis, so it transposes the factor that spans that axis if `k` is
/// faster there. For a few rows times a layer's weights, that takes longer than the arithmetic.
fn is_faster_transposed(kernel: &Kernel, lhs: usize, rhs: usize) -> bool {
    let [m, n, k] = matrix_axes(kernel);
    let step = |operand: usize, axis: usize| kernel.operands[operand].strides[axis].abs();
    let out = kernel.stores[0].operand;
    let (slow, fast, spanning) = if step(out, n) < step(out, m) { (m, n, rhs) } else { (n, m, lhs) };
    let is_thin = kernel.shape[slow] > 1 && 4 * kernel.shape[slow] <= kernel.shape[fast].min(kernel.shape[k]);
    is_thin && step(spanning, k) == 1
}

/// A stored operand that can hold the product until the program has run: one whose buffer the kernel does not read.
fn home_of_product(kernel: &Kernel, factors: [usize; 2], dtype: DType) -> Option<usize> {
    let binding = |operand: usize| kernel.operands[operand].binding;
    let is_read = |operand: usize| loaded(kernel).chain(factors).any(|read| binding(read) == binding(operand));
    let free = kernel.stores.iter().filter(|store| kernel.dtype_of(store.operand) == dtype && !is_read(store.operand));
    free.max_by_key(|store| kernel.program[store.value].instruction == Instruction::Product).map(|store| store.operand)
}

/// What is left to do once the product is in the operand `out`.
fn epilogue(kernel: &Kernel, out: usize) -> Kernel {
    let mut map = Kernel { family: Family::Map, ..kernel.clone() };
    map.shape.pop();
    map.operands.iter_mut().for_each(|operand| operand.strides.truncate(map.shape.len()));
    map.stores.retain(|store| store.operand != out || kernel.program[store.value].instruction != Instruction::Product);
    for value in map.program.iter_mut().filter(|value| value.instruction == Instruction::Product) {
        value.instruction = Instruction::Load(out);
    }
    map
}

/// Strides with no gaps, whose axes are in the same order in memory as those of `layout`.
fn dense_like(layout: &Layout) -> Strides {
    let order: Dims = layout.memory_order();
    let dense = Layout::contiguous(&layout.permute(&order).shape);
    let mut strides = dense.strides.clone();
    order.iter().zip(dense.strides).for_each(|(&axis, stride)| strides[axis] = stride);
    strides
}

/// The matrix library picks its method from the strides, so an axis of one element is made to look like the slower one.
fn telling_strides(shape: [usize; 2], strides: [isize; 2]) -> [isize; 2] {
    match shape {
        [1, 1] => [1, 1],
        [1, columns] => [strides[1].abs() * columns as isize, strides[1]],
        [rows, 1] => [strides[0], strides[0].abs() * rows as isize],
        _ => strides,
    }
}

fn multiply_integers([m, n, k]: [usize; 3], out: Matrix, lhs: Matrix, rhs: Matrix) {
    let element = |matrix: &Matrix, row, column| matrix.memory.cells::<i32>()[matrix.address(row, column)].get();
    for (row, column) in (0..m).flat_map(|row| (0..n).map(move |column| (row, column))) {
        let products = (0..k).map(|depth| element(&lhs, row, depth).wrapping_mul(element(&rhs, depth, column)));
        out.memory.cells()[out.address(row, column)].set(products.fold(0, i32::wrapping_add));
    }
}
