//! Products in f32 with a factor that is no matrix in memory, such as a convolution's windows.
//!
//! Any fast product first packs its factors into panels that fit in the cache. Here the panels are gathered straight from
//! the strides, so the windows are never laid out whole, as they would have to be for the matrix library.

use std::ops::Range;

use bytemuck::cast_slice;
use pulp::{Arch, Simd, WithSimd};
use singlet_plan::Kernel;

use crate::launch::Launch;
use crate::threads::{self, Tasks};
use crate::walk::{Points, Walk};

/// A tile of sums is so many rows of so many vectors. With its operands it fills the sixteen registers of AVX2.
const TILE_ROWS: usize = 6;
const TILE_VECTORS: usize = 2;
/// The depth of a panel. It alone decides the order of a sum, so neither the threads nor the vectors' width do.
const PANEL_DEPTH: usize = 256;
/// The most rows and columns in one task's block, and what each is a multiple of for any vectors' width.
const BLOCK: [usize; 2] = [192, 512];
const BLOCK_UNIT: [usize; 2] = [TILE_ROWS, 32];

/// *Columns* here are the side that the vectors lie along, which may be the kernel's rows.
pub struct Packed {
    rows: Side,
    columns: Side,
    out: Batched,
    batches: usize,
    depth: usize,
}

/// An operand, and where each of its batch's matrices begins.
struct Batched {
    operand: usize,
    binding: usize,
    batch: Walk,
}

/// The rows or the columns, with the factor that moves along them.
struct Side {
    len: usize,
    factor: Batched,
    /// Along this side, and along the depth, in the factor.
    lines: Walk,
    depth: Walk,
    /// Along this side in the result.
    results: Walk,
}

impl Packed {
    /// `axes` are those of the batch, the rows, the columns and the depth.
    pub fn new(kernel: &Kernel, [lhs, rhs, out]: [usize; 3], axes: &[Range<usize>; 4]) -> Self {
        let [batch, rows, columns, depth] = axes;
        let len = |axes: &Range<usize>| kernel.shape[axes.clone()].iter().product();
        let walk = |operand: usize, axes: &Range<usize>| {
            Walk::new(&kernel.shape, &kernel.operands[operand].strides, axes.clone())
        };
        let batched = |operand: usize| {
            let binding = kernel.operands[operand].binding.expect("it is in memory");
            Batched { operand, binding, batch: walk(operand, batch) }
        };
        let mut sides = [(lhs, rows), (rhs, columns)].map(|(factor, axes)| Side {
            len: len(axes),
            factor: batched(factor),
            lines: walk(factor, axes),
            depth: walk(factor, depth),
            results: walk(out, axes),
        });
        // Vectors are best stored whole, unless that side is too short to fill them.
        sides.sort_by_key(|side| (side.len.min(2 * BLOCK_UNIT[1]), side.results.stride() == 1, side.len));
        let [rows, columns] = sides;
        Self { rows, columns, out: batched(out), batches: len(batch), depth: len(depth) }
    }

    pub fn run(&self, arch: Arch, launch: &Launch<'_>) {
        let out = launch.buffers[self.out.binding];
        assert!([&self.rows, &self.columns].iter().all(|side| !out.is_same(launch.buffers[side.factor.binding])));
        let sizes = [self.rows.len, self.columns.len];
        let cycles = (self.batches * sizes[0] * sizes[1]) as f32 * self.depth as f32 / 12.0;

        // The longer side is cut further until the threads have equal shares.
        let (mut parts, longer) =
            ([0, 1].map(|side| sizes[side].div_ceil(BLOCK[side])), usize::from(sizes[1] >= sizes[0]));
        let threads = threads::deserved(cycles);
        let is_shared = |tasks: usize| tasks.is_multiple_of(threads) || tasks >= 8 * threads;
        while !is_shared(self.batches * parts[0] * parts[1]) && sizes[longer] / parts[longer] >= 3 * BLOCK_UNIT[1] {
            parts[longer] += 1;
        }
        let block = [0, 1].map(|side| sizes[side].div_ceil(parts[side]).next_multiple_of(BLOCK_UNIT[side]));
        let count = self.batches * sizes[0].div_ceil(block[0]) * sizes[1].div_ceil(block[1]);
        let worker = |launch: &Launch<'_>, tasks: &Tasks| arch.dispatch(Worker { product: self, launch, tasks, block });
        // SAFETY: a task is one block of one matrix's outer points, whose results it writes. Nothing writes the factors.
        unsafe { launch.share(count, cycles, worker) };
    }
}

impl Batched {
    fn start(&self, launch: &Launch<'_>, batch: usize) -> isize {
        launch.offsets[self.operand] + self.batch.cursor(batch).step()
    }
}

struct Worker<'a> {
    product: &'a Packed,
    launch: &'a Launch<'a>,
    tasks: &'a Tasks,
    /// The rows and the columns of a task.
    block: [usize; 2],
}

impl WithSimd for Worker<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { product, launch, tasks, block: [height, pitch] } = self;
        let (width, most_depth) = (TILE_VECTORS * S::F32_LANES, product.depth.min(PANEL_DEPTH));
        let [mut left, mut right] = [&product.rows, &product.columns].map(|side| Source::new(side, launch));
        // Packing may write one line of a panel too many.
        let mut row_panels = vec![0.0; height * most_depth + TILE_ROWS];
        let mut column_panel = vec![0.0; width * most_depth + width];
        let mut sums = vec![0.0; height * pitch];

        let (down, across) = (product.rows.len.div_ceil(height), product.columns.len.div_ceil(pitch));
        for task in tasks.take().flatten() {
            let (batch, row, column) = (task / (down * across), task / across % down * height, task % across * pitch);
            let rows = row..product.rows.len.min(row + height);
            let columns = column..product.columns.len.min(column + pitch);
            left.choose_lines(product.rows.factor.start(launch, batch), rows.clone(), TILE_ROWS);
            right.choose_lines(product.columns.factor.start(launch, batch), columns.clone(), width);
            sums.fill(0.0);

            for first in (0..product.depth).step_by(PANEL_DEPTH) {
                let depth = PANEL_DEPTH.min(product.depth - first);
                left.choose_depths(first..first + depth);
                right.choose_depths(first..first + depth);
                for row in (0..rows.len()).step_by(TILE_ROWS) {
                    left.pack(row, TILE_ROWS, &mut row_panels[row * depth..]);
                }
                for column in (0..columns.len()).step_by(width) {
                    right.pack(column, width, &mut column_panel);
                    for row in (0..rows.len()).step_by(TILE_ROWS) {
                        let panels = [&row_panels[row * depth..][..TILE_ROWS * depth], &column_panel[..width * depth]];
                        add_tile(simd, panels, &mut sums[row * pitch + column..], pitch);
                    }
                }
            }

            let (out, step) = (launch.buffers[product.out.binding].cells::<f32>(), product.columns.results.stride());
            for (row, sums) in rows.zip(sums.chunks_exact(pitch)) {
                let start = product.out.start(launch, batch) + product.rows.results.cursor(row).step();
                product.columns.results.for_each_run(Points::range(column, columns.len()), |first, run| match step {
                    1 => out[(start + first) as usize..].iter().zip(&sums[run]).for_each(|(out, &sum)| out.set(sum)),
                    _ => {
                        (0..).zip(&sums[run]).for_each(|(at, &sum)| out[(start + first + at * step) as usize].set(sum))
                    }
                });
            }
        }
    }
}

/// Adds the product of two panels to a tile of `sums`, whose rows are `pitch` apart.
#[inline(always)]
fn add_tile<S: Simd>(simd: S, [rows, columns]: [&[f32]; 2], sums: &mut [f32], pitch: usize) {
    let mut tile = [[simd.splat_f32s(0.0); TILE_VECTORS]; TILE_ROWS];
    let columns = S::as_simd_f32s(columns).0.as_chunks::<TILE_VECTORS>().0;
    for (left, right) in rows.as_chunks::<TILE_ROWS>().0.iter().zip(columns) {
        for (sums, &left) in tile.iter_mut().zip(left) {
            let left = simd.splat_f32s(left);
            *sums = [simd.mul_add_e_f32s(left, right[0], sums[0]), simd.mul_add_e_f32s(left, right[1], sums[1])];
        }
    }
    for (row, vectors) in tile.into_iter().enumerate() {
        let sums = S::as_mut_simd_f32s(&mut sums[row * pitch..][..TILE_VECTORS * S::F32_LANES]).0;
        (sums[0], sums[1]) = (simd.add_f32s(sums[0], vectors[0]), simd.add_f32s(sums[1], vectors[1]));
    }
}

/// The part of a factor that is being packed. An element's address is its line's plus its depth's.
struct Source<'a> {
    side: &'a Side,
    elements: &'a [f32],
    lines: Vec<isize>,
    depths: Vec<isize>,
}

impl<'a> Source<'a> {
    fn new(side: &'a Side, launch: &Launch<'a>) -> Self {
        // SAFETY: only the result is written meanwhile, which `Packed::run` has checked to be in another buffer.
        let bytes = unsafe { launch.buffers[side.factor.binding].frozen() };
        let elements = cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<f32>()]);
        Self { side, elements, lines: Vec::new(), depths: Vec::new() }
    }

    /// The last line is repeated to fill whole panels of `width`.
    fn choose_lines(&mut self, start: isize, lines: Range<usize>, width: usize) {
        let mut cursor = self.side.lines.cursor(lines.start);
        self.lines.clear();
        self.lines.extend(lines.clone().map(|_| start + cursor.step()));
        self.lines.resize(lines.len().next_multiple_of(width), self.lines[lines.len() - 1]);
    }

    fn choose_depths(&mut self, depths: Range<usize>) {
        let mut cursor = self.side.depth.cursor(depths.start);
        self.depths.clear();
        self.depths.extend(depths.map(|_| cursor.step()));
    }

    /// Fills a panel with `width` lines from `first` on, side by side at each depth.
    #[inline(always)]
    fn pack(&self, first: usize, width: usize, panel: &mut [f32]) {
        let lines = &self.lines[first..][..width];
        let (mut run_starts, mut runs) = ([0; BLOCK_UNIT[1]], 0);
        for lane in (0..width).filter(|&lane| lane == 0 || lines[lane] != lines[lane - 1] + 1) {
            (run_starts[runs], runs) = (lane, runs + 1);
        }
        if 4 * runs > width {
            for (packed, depth) in panel.chunks_exact_mut(width).zip(&self.depths) {
                for (packed, line) in packed.iter_mut().zip(lines) {
                    *packed = self.elements[(line + depth) as usize];
                }
            }
            return;
        }
        // Each run is copied at the full width, as whole vectors. The next one overwrites the excess.
        for (k, depth) in self.depths.iter().enumerate() {
            for &lane in &run_starts[..runs] {
                let (from, to) = (&self.elements[(lines[lane] + depth) as usize..], &mut panel[k * width + lane..]);
                match from.get(..width) {
                    Some(run) => to[..width].copy_from_slice(run),
                    None => to[..from.len()].copy_from_slice(from),
                }
            }
        }
    }
}
