//! How a kernel's space is cut into tiles: the pieces that each step of a program handles at once.
//!
//! The cut depends on the kernel alone, never on the number of threads, so neither does the order of any sum. A map is
//! taken as rows of one element.

use std::cmp::Reverse;

use singlet_ir::Dims;
use singlet_plan::{Instruction, Kernel};

use crate::walk::{Points, Walk};

/// The elements in a tile: enough to hide the cost of starting a step, and few enough that registers stay in L1.
const TILE: usize = 1024;

/// A tile grows up to this if it then holds whole rows, which saves computing values again in each pass.
const WHOLE_ROWS_TILE: usize = 4096;

/// The rows side by side in a tile that runs across them.
const MOST_ROWS_ACROSS: usize = 256;
const FEWEST_ROWS_ACROSS: usize = 32;

/// The way in which a tile's vectors lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Along the rows: one row follows another.
    Along,
    /// Across the rows: the first element of each, then the second. This suits a sum over a leading axis.
    Across,
}

#[derive(Clone, Debug)]
pub struct Tiling {
    pub direction: Direction,
    /// The rows in the space.
    pub rows: usize,
    /// The elements in a row.
    pub columns: usize,
    pub tile_rows: usize,
    pub tile_columns: usize,
    outer_order: Dims,
    inner_order: Dims,
}

impl Tiling {
    /// The cheaper of the two directions.
    pub fn new(kernel: &Kernel) -> Self {
        let along = Self::along(kernel);
        if along.rows == 1 || along.columns == 1 {
            return along;
        }
        let across = along.turned();
        if across.cycles(kernel) < along.cycles(kernel) { across } else { along }
    }

    fn along(kernel: &Kernel) -> Self {
        // Axes follow the memory of the operand that has the most elements, a stored one if several have.
        let elements = |&operand: &usize| -> usize {
            kernel.layout_of(operand, 0).axes().filter(|&(_, stride)| stride != 0).map(|(size, _)| size).product()
        };
        let leader = accessed(kernel).max_by_key(elements);
        let order = |axes: std::ops::Range<usize>| {
            let mut order: Dims = axes.collect();
            // A broadcast axis goes first.
            let step = |axis: usize| leader.map_or(0, |operand| kernel.operands[operand].strides[axis].unsigned_abs());
            order.sort_by_key(|&axis| Reverse(step(axis).wrapping_sub(1)));
            order
        };

        let (rows, columns) = (kernel.outer_len(), kernel.inner_len());
        Self {
            direction: Direction::Along,
            rows,
            columns,
            tile_rows: (TILE / columns).clamp(1, rows),
            tile_columns: if columns <= WHOLE_ROWS_TILE { columns } else { TILE },
            outer_order: order(0..kernel.outer_axes()),
            inner_order: order(kernel.outer_axes()..kernel.shape.len()),
        }
    }

    fn turned(&self) -> Self {
        // Threads share rows, so where those are few and long, a tile takes fewer of them.
        let shared = (self.rows / 4).next_multiple_of(FEWEST_ROWS_ACROSS).clamp(FEWEST_ROWS_ACROSS, MOST_ROWS_ACROSS);
        let tile_rows = self.rows.min(if self.columns > TILE { shared } else { MOST_ROWS_ACROSS });
        let tile_columns = if tile_rows * self.columns <= WHOLE_ROWS_TILE { self.columns } else { TILE / tile_rows };
        Self { direction: Direction::Across, tile_rows, tile_columns, ..self.clone() }
    }

    /// Roughly the cycles for each element that depend on the direction.
    fn cycles(&self, kernel: &Kernel) -> f32 {
        let moving = accessed(kernel).filter(|&operand| kernel.moves_in_row(operand));
        let moves: f32 = moving.map(|operand| self.element_walk(kernel, operand).cycles(self.longest_run())).sum();
        let reductions = kernel.program.iter().filter(|value| matches!(value.instruction, Instruction::Reduce(..)));
        let reduction = match self.direction {
            Direction::Along => 0.2 + 16.0 / self.tile_columns as f32,
            Direction::Across => 0.3 + 16.0 / self.tile_rows as f32,
        };
        moves + reductions.count() as f32 * reduction
    }

    /// The most points of a tile that follow each other in the visit.
    pub fn longest_run(&self) -> usize {
        if self.tiles_are_ranges() { self.tile_rows * self.tile_columns } else { self.tile_rows }
    }

    /// Whether the points of each tile follow each other in the visit.
    pub fn tiles_are_ranges(&self) -> bool {
        self.direction == Direction::Along || self.tile_rows == self.rows
    }

    /// Whether a tile holds its rows from end to end.
    pub fn holds_whole_rows(&self) -> bool {
        self.tile_columns == self.columns
    }

    /// An operand's address at each row.
    pub fn row_walk(&self, kernel: &Kernel, operand: usize) -> Walk {
        Walk::new(&kernel.shape, &kernel.operands[operand].strides, self.outer_order.iter().copied())
    }

    /// An operand's address at each element.
    pub fn element_walk(&self, kernel: &Kernel, operand: usize) -> Walk {
        let (slow, fast) = match self.direction {
            Direction::Along => (&self.outer_order, &self.inner_order),
            Direction::Across => (&self.inner_order, &self.outer_order),
        };
        Walk::new(&kernel.shape, &kernel.operands[operand].strides, slow.iter().chain(fast).copied())
    }

    /// The number of bands: groups of rows that share tiles.
    pub fn bands(&self) -> usize {
        self.rows.div_ceil(self.tile_rows)
    }

    /// The rows of a band.
    #[inline]
    pub fn band(&self, band: usize) -> Points {
        let first = band * self.tile_rows;
        Points::range(first, self.tile_rows.min(self.rows - first))
    }

    /// The elements of the tile that starts at `column` of `band`.
    #[inline]
    pub fn tile(&self, band: Points, column: usize) -> Points {
        let columns = self.tile_columns.min(self.columns - column);
        match self.direction {
            Direction::Along => Points::range(band.start * self.columns + column, band.len * columns),
            Direction::Across if band.len == self.rows => Points::range(column * self.rows, band.len * columns),
            Direction::Across => {
                Points { start: column * self.rows + band.start, len: band.len, lines: columns, pitch: self.rows }
            }
        }
    }
}

/// The operands that a kernel loads from memory, and then those that it stores.
fn accessed(kernel: &Kernel) -> impl Iterator<Item = usize> {
    let stores = kernel.stores.iter().map(|store| store.operand);
    loaded(kernel).filter(|&operand| kernel.operands[operand].binding.is_some()).chain(stores)
}

/// The operands that a kernel's program loads.
pub fn loaded(kernel: &Kernel) -> impl Iterator<Item = usize> {
    kernel.program.iter().filter_map(|value| match value.instruction {
        Instruction::Load(operand) => Some(operand),
        _ => None,
    })
}
