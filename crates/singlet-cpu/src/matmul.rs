//! Matrix products: pick a method, lay out the factors if it needs that, multiply, and run the rest of the program as a map.

use std::cmp::Reverse;
use std::ops::Range;

use pulp::Arch;
use singlet_ir::{Arithmetic, DType, Dims, Layout, MatrixAxes, Pointwise, Strides};
use singlet_plan::{Binding, Family, Instruction, Kernel, Operand, Store, Unsupported, Value};
use smallvec::{SmallVec, smallvec};

use crate::compile::compile;
use crate::direct::Direct;
use crate::launch::Launch;
use crate::masked::MaskedCopy;
use crate::memory::{self, Matrix, Memory};
use crate::packed::Packed;
use crate::program::Program;
use crate::threads::{self, Tasks};
use crate::tiling::loaded;
use crate::walk::Walk;

/// Indices into [`MatrixAxes::ranges`].
const BATCH: usize = 0;
const ROWS: usize = 1;
const COLUMNS: usize = 2;
const DEPTH: usize = 3;

/// A multiple of what the library's innermost loop computes along either side.
const TILE: usize = 64;

/// Up to this many multiply-adds, a product takes less time than a call of the library.
const MAX_TINY_PRODUCT: usize = 256;

pub struct Matmul {
    /// Temporary buffers, in bytes. Each has a binding after the kernel's own, and an operand after its operands.
    pub temporaries: Vec<usize>,
    widenings: Vec<Program>,
    masked_copies: Vec<MaskedCopy>,
    arithmetic: Arithmetic,
    method: Method,
    epilogue: Option<Program>,
}

enum Method {
    Library(Products),
    Direct(Direct),
    Packed(Box<Packed>),
}

/// What the matrix library is given.
struct Products {
    batch: usize,
    /// `[m, n, k]`.
    size: [usize; 3],
    lhs: Matrices,
    /// The right factor and the result of each product.
    products: Vec<[Matrices; 2]>,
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
    /// The axes of the batch, the rows, the columns and the depth.
    sides: [Range<usize>; 4],
    temporaries: Vec<usize>,
    widenings: Vec<Program>,
    masked_copies: Vec<MaskedCopy>,
}

impl Matmul {
    pub fn new(kernel: &Kernel, lhs: usize, axes: MatrixAxes) -> Result<Self, Unsupported> {
        let arithmetic = Arithmetic::of(kernel.dtype_of(lhs));
        let sides = axes.ranges(kernel.shape.len());
        let (temporaries, widenings, masked_copies) = Default::default();
        let mut builder = Builder { kernel: kernel.clone(), sides, temporaries, widenings, masked_copies };
        let [batch, size @ ..] = axes.sizes(&kernel.shape);
        let mut homes = Vec::new();
        let method = if let Some((method, home)) = builder.strided_method(lhs, batch, size) {
            homes.push(home);
            method
        } else {
            let mut products = Vec::new();
            for rhs in kernel.right_factors() {
                let out = builder.place_product(lhs, rhs, arithmetic.dtype());
                products
                    .push([builder.factor(rhs, [DEPTH, COLUMNS], arithmetic)?, builder.matrices(out, [ROWS, COLUMNS])]);
                homes.push((rhs, out));
            }
            Method::Library(Products { batch, size, lhs: builder.factor(lhs, [ROWS, DEPTH], arithmetic)?, products })
        };
        let epilogue = epilogue(&builder.kernel, &homes);
        Ok(Self {
            temporaries: builder.temporaries,
            widenings: builder.widenings,
            masked_copies: builder.masked_copies,
            arithmetic,
            method,
            epilogue: if epilogue.stores.is_empty() { None } else { Some(compile(&epilogue)?) },
        })
    }

    /// `temporaries` has a buffer for each of [`Self::temporaries`].
    pub fn run(&self, arch: Arch, launch: &Launch<'_>, temporaries: &mut [Memory]) {
        let offsets: SmallVec<[_; 16]> = launch.offsets.iter().copied().chain(temporaries.iter().map(|_| 0)).collect();
        let mut buffers: SmallVec<[_; 16]> = launch.buffers.iter().copied().collect();
        buffers.extend(temporaries.iter_mut().map(Memory::view));
        let launch = &Launch { buffers: &buffers, offsets: &offsets, ..*launch };
        self.widenings.iter().for_each(|widening| widening.run(arch, launch));
        self.masked_copies.iter().for_each(|copy| copy.run(launch));
        match (&self.method, self.arithmetic) {
            (Method::Library(products), arithmetic) => products.multiply(arithmetic, launch),
            (Method::Direct(direct), Arithmetic::F64) => direct.run::<f64>(arch, launch),
            (Method::Direct(direct), _) => direct.run::<f32>(arch, launch),
            (Method::Packed(packed), _) => packed.run(arch, launch),
        }
        self.epilogue.iter().for_each(|epilogue| epilogue.run(arch, launch));
    }
}

impl Products {
    fn multiply(&self, arithmetic: Arithmetic, launch: &Launch<'_>) {
        let ([m, n, k], count) = (self.size, self.batch * self.products.len());
        let cycles = count as f32 * cycles_of_product(self.size);
        let [down, across] = grid([m, n], threads::deserved(cycles).div_ceil(count));
        let worker = |launch: &Launch<'_>, tasks: &Tasks| {
            for piece in tasks.take().flatten() {
                let (product, piece) = (piece / (down * across), piece % (down * across));
                let (index, [rhs, out]) = (product % self.batch, &self.products[product / self.batch]);
                let (rows, columns) = (part(m, down, piece / across), part(n, across, piece % across));
                let out = out.at(launch, index).starting_at(rows.start, columns.start);
                let lhs = self.lhs.at(launch, index).starting_at(rows.start, 0);
                let rhs = rhs.at(launch, index).starting_at(0, columns.start);
                let size = [rows.len(), columns.len(), k];
                match arithmetic {
                    Arithmetic::F32 => memory::multiply::<f32>(size, out, lhs, rhs),
                    Arithmetic::F64 => memory::multiply::<f64>(size, out, lhs, rhs),
                    Arithmetic::I32 => multiply_integers(size, out, lhs, rhs),
                }
            }
        };
        // SAFETY: a task is one block of one product's outer points. It reads their factors, and writes the block to a
        // stored operand or to a temporary, which has an element for each point.
        unsafe { launch.share(count * down * across, cycles, worker) };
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
    let mut parts = [1, 1];
    while parts[0] * parts[1] < pieces {
        let shortest_part = |other: usize| match part(sides[other], parts[other], 0).len() {
            ..=2 => 320,
            3..=TILE => 2 * TILE,
            _ => TILE,
        };
        let can_be_cut = |&side: &usize| sides[side] / (parts[side] + 1) >= shortest_part(1 - side);
        let Some(side) = (0..2).filter(can_be_cut).max_by_key(|&side| sides[side] / parts[side]) else { break };
        parts[side] += 1;
    }
    parts
}

/// One of the `parts` of a side. Each starts on a whole tile.
fn part(side: usize, parts: usize, index: usize) -> Range<usize> {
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

    fn side(&self, operand: usize, side: usize) -> Layout {
        self.kernel.layout_of(operand, 0).along(self.sides[side].clone())
    }

    /// The step along a side, if that is the same all the way.
    fn step(&self, operand: usize, side: usize) -> Option<isize> {
        match self.side(operand, side).runs()[..] {
            [] => Some(0),
            [(_, stride)] => Some(stride),
            _ => None,
        }
    }

    fn is_matrix(&self, operand: usize, sides: [usize; 2]) -> bool {
        sides.iter().all(|&side| self.step(operand, side).is_some())
    }

    /// The two sides of an operand, the slower in memory first.
    fn in_memory_order(&self, operand: usize, mut sides: [usize; 2]) -> [usize; 2] {
        let nearest =
            |side| self.side(operand, side).runs().iter().map(|run| run.1.abs()).filter(|&step| step > 0).min();
        sides.sort_by_key(|&side| Reverse(nearest(side).unwrap_or(isize::MAX)));
        sides
    }

    fn matrices(&self, operand: usize, sides: [usize; 2]) -> Matrices {
        let Operand { binding, strides, .. } = &self.kernel.operands[operand];
        let steps = sides.map(|side| self.step(operand, side).expect("the operand was laid out as matrices"));
        Matrices {
            operand,
            binding: binding.expect("a matrix in memory has a binding"),
            batch: Walk::new(&self.kernel.shape, strides, self.sides[BATCH].clone()),
            strides: telling_strides(sides.map(|side| self.side(operand, side).len()), steps),
        }
    }

    /// Adds a buffer with a matrix of these sides, the slower first, for each point of the batch at which `like` moves.
    /// Returns an operand on it, and the shape that visits each of its elements once.
    fn add_matrices(&mut self, dtype: DType, like: usize, sides: [usize; 2]) -> (usize, Dims) {
        let batch = self.sides[BATCH].clone().filter(|&axis| self.kernel.operands[like].strides[axis] != 0);
        let order: Dims = batch.chain(sides.into_iter().flat_map(|side| self.sides[side].clone())).collect();
        let dense = Layout::contiguous(&self.kernel.layout_of(like, 0).permute(&order).shape);
        let (mut shape, mut strides): (Dims, Strides) = self.kernel.shape.iter().map(|_| (1, 0)).unzip();
        order.iter().zip(dense.axes()).for_each(|(&axis, along)| (shape[axis], strides[axis]) = along);
        (self.add_temporary(dtype, dense.len(), strides), shape)
    }

    /// A method that follows the factors' strides, for a lone product that suits one better than the library. With it come
    /// the right factor, and the operand that holds the product.
    fn strided_method(&mut self, lhs: usize, batch: usize, [m, n, k]: [usize; 3]) -> Option<(Method, (usize, usize))> {
        let [rhs] = self.kernel.right_factors().collect::<Vec<_>>()[..] else { return None };
        let dtype = self.kernel.dtype_of(lhs);
        let are_matrices = self.is_matrix(lhs, [ROWS, DEPTH]) && self.is_matrix(rhs, [DEPTH, COLUMNS]);
        let is_direct = batch > 1 && (m * n * k <= MAX_TINY_PRODUCT || (m.min(n) == 1 && !are_matrices));
        let suits = match dtype {
            DType::F32 => is_direct || !are_matrices,
            DType::F64 => is_direct,
            _ => false,
        };
        let are_in_memory = [lhs, rhs].iter().all(|&factor| self.kernel.operands[factor].binding.is_some());
        if !(suits && are_in_memory && self.kernel.dtype_of(rhs) == dtype && self.kernel.masks.is_empty()) {
            return None;
        }
        let out = home_of_product(&self.kernel, [lhs, rhs], dtype).unwrap_or_else(|| self.add_like_result(dtype));
        let method = match is_direct {
            true => Method::Direct(Direct::new(&self.kernel, [lhs, rhs, out])),
            false => Method::Packed(Box::new(Packed::new(&self.kernel, [lhs, rhs, out], &self.sides))),
        };
        Some((method, (rhs, out)))
    }

    /// Adds a buffer with an element for each outer point, in the order of the first result.
    fn add_like_result(&mut self, dtype: DType) -> usize {
        let result = self.kernel.layout_of(self.kernel.stores[0].operand, 0).along(0..self.kernel.outer_axes());
        let mut strides = Layout::dense(&result.shape, &result.memory_order()).strides;
        strides.resize(self.kernel.shape.len(), 0);
        self.add_temporary(dtype, result.len(), strides)
    }

    /// The operand that holds a product until the program runs.
    fn place_product(&mut self, lhs: usize, rhs: usize, dtype: DType) -> usize {
        let first = self.kernel.stores[0].operand;
        let [slow, fast] = self.in_memory_order(first, [ROWS, COLUMNS]);
        // The library's vectors lie along the result's fast axis, so it transposes the factor that spans that axis if
        // the depth is faster there. For a few rows times a layer's weights, that takes longer than the arithmetic, and
        // the product is better computed the other way round.
        let size = |side: usize| self.side(first, side).len();
        let is_thin = size(slow) > 1 && 4 * size(slow) <= size(fast).min(size(DEPTH));
        if is_thin && self.step(if fast == COLUMNS { rhs } else { lhs }, DEPTH) == Some(1) {
            return self.add_matrices(dtype, first, [fast, slow]).0;
        }
        let home =
            home_of_product(&self.kernel, [lhs, rhs], dtype).filter(|&home| self.is_matrix(home, [ROWS, COLUMNS]));
        home.unwrap_or_else(|| self.add_matrices(dtype, first, [slow, fast]).0)
    }

    /// A factor's values as matrices in memory, in the arithmetic type.
    fn factor(&mut self, factor: usize, sides: [usize; 2], arithmetic: Arithmetic) -> Result<Matrices, Unsupported> {
        let (from, to) = (self.kernel.dtype_of(factor), arithmetic.dtype());
        if self.kernel.masks_of(factor).next().is_some() {
            let (laid_out, shape) = self.add_matrices(to, factor, sides);
            self.masked_copies.push(MaskedCopy::new(&self.kernel, &shape, factor, laid_out));
            return Ok(self.matrices(laid_out, sides));
        }
        if self.kernel.operands[factor].binding.is_some() && from.bytes() == to.bytes() && self.is_matrix(factor, sides)
        {
            return Ok(self.matrices(factor, sides));
        }
        let (wide, shape) = self.add_matrices(to, factor, self.in_memory_order(factor, sides));
        let copy = Kernel {
            family: Family::Map,
            shape,
            program: vec![
                Value { dtype: from, instruction: Instruction::Load(factor) },
                Value { dtype: to, instruction: Instruction::Map(Pointwise::Cast, smallvec![0]) },
            ],
            stores: vec![Store { operand: wide, value: 1 }],
            ..self.kernel.clone()
        };
        self.widenings.push(compile(&copy)?);
        Ok(self.matrices(wide, sides))
    }
}

/// A stored operand that can hold a lone product until the program has run: one whose buffer the kernel does not read.
fn home_of_product(kernel: &Kernel, factors: [usize; 2], dtype: DType) -> Option<usize> {
    let binding = |operand: usize| kernel.operands[operand].binding;
    let is_read = |operand: usize| loaded(kernel).chain(factors).any(|read| binding(read) == binding(operand));
    let free = kernel.stores.iter().filter(|store| kernel.dtype_of(store.operand) == dtype && !is_read(store.operand));
    let best = free.max_by_key(|store| matches!(kernel.program[store.value].instruction, Instruction::Product(_)));
    best.filter(|_| kernel.right_factors().count() == 1).map(|store| store.operand)
}

/// What is left to do once the products are computed. `homes` has each one's right factor, and the operand that holds it.
fn epilogue(kernel: &Kernel, homes: &[(usize, usize)]) -> Kernel {
    let mut map = Kernel { family: Family::Map, ..kernel.clone() };
    map.shape.truncate(kernel.outer_axes());
    map.operands.iter_mut().for_each(|operand| operand.strides.truncate(map.shape.len()));
    for &(rhs, out) in homes {
        let product = Instruction::Product(rhs);
        map.stores.retain(|store| store.operand != out || kernel.program[store.value].instruction != product);
        for value in map.program.iter_mut().filter(|value| value.instruction == product) {
            value.instruction = Instruction::Load(out);
        }
    }
    map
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
