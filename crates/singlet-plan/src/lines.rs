//! The kernels for work in which an element depends on all others of its line: sorts, running sums and large scatters.
//!
//! Each job is a few passes. A pass cuts every line into *groups* of `span` elements, which are worked on side by side.

use singlet_ir::{DType, Layout, Target};

use crate::lower::merge_axes;
use crate::{Binding, Family, Kernel, Operand};

/// The most entries that one workgroup sorts at once. A software adapter does better to merge.
const HARDWARE_TILE: usize = 2048;
const SOFTWARE_TILE: usize = 256;
/// A key and its position.
pub const ENTRY_BYTES: usize = 8;
/// On hardware, the first few of a long line are found in at most this many passes,
const SELECTION_PASSES: usize = 3;
/// unless a workgroup would have to fill its tile more often than this.
const MAX_ROUNDS: usize = 64;

/// One pass over `[lines.., length, groups, results]`. Its operands are its inputs and then its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinePass {
    /// What it does.
    pub step: Step,
    /// The elements in a group. The last group may have fewer.
    pub span: usize,
}

/// What a pass does. A *key* is an i32 that orders as the element that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// From elements, or from keys and their positions, to the keys and positions of each group's first `keep` in order.
    Sort {
        /// How many of a group are kept. Unless the tile holds a whole group, at most half a tile.
        keep: usize,
        /// How many entries are sorted at once: a power of two.
        tile: usize,
        /// Whether the largest elements get the least keys.
        descending: bool,
        /// Whether positions are given, and so keys too.
        has_positions: bool,
    },
    /// The same for keys and positions, where both halves of each group are in order already.
    Merge {
        /// How many of a group are kept.
        keep: usize,
    },
    /// From elements to each group's sum.
    Totals {
        /// Whether lines are taken from their ends.
        is_reversed: bool,
    },
    /// From elements, and the running sums of their groups' totals if there are several groups, to running sums.
    Scan {
        /// Whether lines are taken, and written, from their ends.
        is_reversed: bool,
        /// Whether there are several groups.
        has_carries: bool,
    },
    /// From elements, their keys in ascending order and their groups' totals, to the sum for each key from 0 up.
    SegmentSums,
}

/// An inner axis of a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// The elements of a line.
    Length,
    /// Its groups.
    Groups,
    /// The elements of a line of the result.
    Results,
}

impl Step {
    /// The name of its family of kernels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sort { .. } => "sort",
            Self::Merge { .. } => "merge",
            Self::Totals { .. } | Self::Scan { .. } => "scan",
            Self::SegmentSums => "segment_sum",
        }
    }

    /// The name of each operand, and the axis that it lies along.
    pub fn operands(self) -> &'static [(&'static str, Axis)] {
        use Axis::{Groups, Length, Results};
        match self {
            Self::Sort { has_positions: false, .. } => &[("x", Length), ("key", Results), ("position", Results)],
            Self::Sort { .. } | Self::Merge { .. } => {
                &[("x", Length), ("origin", Length), ("key", Results), ("position", Results)]
            }
            Self::Totals { .. } => &[("x", Length), ("total", Groups)],
            Self::Scan { has_carries: false, .. } => &[("x", Length), ("sum", Results)],
            Self::Scan { .. } => &[("x", Length), ("carry", Groups), ("sum", Results)],
            Self::SegmentSums => &[("x", Length), ("key", Length), ("total", Groups), ("sum", Results)],
        }
    }

    /// How many of the operands are inputs.
    pub fn inputs(self) -> usize {
        self.operands().len() - if matches!(self, Self::Sort { .. } | Self::Merge { .. }) { 2 } else { 1 }
    }

    /// Whether it counts along its lines from their ends. Groups are always stored in the order in which they are taken.
    pub fn is_reversed(self) -> bool {
        matches!(self, Self::Totals { is_reversed: true } | Self::Scan { is_reversed: true, .. })
    }
}

impl LinePass {
    /// The passes that find the first `count` of `length` elements in sorted order.
    pub fn sorting(mut length: usize, count: usize, descending: bool, target: &Target) -> Vec<Self> {
        let room = 1 << (target.limits.workgroup_bytes / ENTRY_BYTES).max(2).ilog2();
        let largest_tile = if target.is_hardware() { HARDWARE_TILE } else { SOFTWARE_TILE }.min(room);
        let mut passes: Vec<Self> = Vec::new();
        // The length of the runs that are in order. Once one run is all that is left, it is the result.
        let mut run = 0;
        while run < length {
            let has_positions = !passes.is_empty();
            let pass = if has_positions && 2 * count > largest_tile {
                Self { step: Step::Merge { keep: count.min(2 * run) }, span: 2 * run }
            } else {
                let tile = length.next_power_of_two().clamp(2, largest_tile);
                let span = match target.is_hardware() && 2 * count <= tile {
                    true => selection_span(length, count, tile, SELECTION_PASSES.saturating_sub(passes.len())),
                    false => tile,
                };
                let descending = descending && !has_positions;
                Self { step: Step::Sort { keep: count.min(tile), tile, descending, has_positions }, span }
            };
            (length, run) = (pass.kept(length), pass.keep());
            passes.push(pass);
        }
        passes
    }

    /// A span for summing lines of `length` elements, with which there are no more groups than a group has elements.
    pub fn summing_span(length: usize, target: &Target) -> usize {
        let least = if target.is_hardware() { 4096 } else { 1024 };
        (length.isqrt() + 1).next_power_of_two().max(least)
    }

    fn keep(self) -> usize {
        match self.step {
            Step::Sort { keep, .. } | Step::Merge { keep } => keep,
            _ => self.span,
        }
    }

    /// How many of `length` elements have a result.
    pub fn kept(self, length: usize) -> usize {
        length / self.span * self.keep() + self.keep().min(length % self.span)
    }

    /// The kernel for operands of `[lines.., their own axis]`, each with its dtype and its alignment.
    pub fn kernel(self, arrays: &[(DType, Layout, u8)]) -> Kernel {
        let (&length, lines) = arrays[0].1.shape.split_last().expect("lines have an axis");
        let outer = lines.len();
        let mut kernel = Kernel::new(Family::Lines(self), &[lines, &[length, length.div_ceil(self.span), 1]].concat());
        for (number, (&(_, axis), (dtype, layout, alignment))) in self.step.operands().iter().zip(arrays).enumerate() {
            let mut strides = layout.strides.clone();
            strides[outer] = 0;
            strides.resize(outer + 3, 0);
            (kernel.shape[outer + axis as usize], strides[outer + axis as usize]) =
                (layout.shape[outer], layout.strides[outer]);
            kernel.bindings.push(Binding { dtype: *dtype, writable: number >= self.step.inputs() });
            kernel.operands.push(Operand { binding: Some(number), strides, alignment: *alignment });
        }
        merge_axes(&mut kernel, [0..outer, outer..outer + 1, outer + 1..outer + 2, outer + 2..outer + 3]);
        kernel
    }
}

/// A span with which each of so many `passes` shortens a line by the same factor, until `count` elements are left.
fn selection_span(length: usize, count: usize, tile: usize, passes: usize) -> usize {
    let reaches = |factor: &usize| factor.saturating_pow(passes.max(1) as u32).saturating_mul(count) >= length;
    let most = MAX_ROUNDS * (tile - count) / count;
    let factor = (tile / count..most).find(reaches).unwrap_or(most);
    (factor * count).max(tile)
}

#[cfg(test)]
mod tests {
    use singlet_ir::Card;

    use super::*;

    #[test]
    fn a_few_of_many_take_three_passes_and_a_sort_doubles_its_runs() {
        let passes = |length, count| LinePass::sorting(length, count, true, &Card::H100.target());
        for (length, count, most) in [
            (1, 1, 1),
            (1024, 16, 1),
            (50_257, 50, 2),
            (100_000_000, 50, 3),
            (1_000_000, 1000, 3),
            (1_000_000, 1_000_000, 10),
            (2049, 2049, 2),
        ] {
            let passes = passes(length, count);
            assert!(passes.len() <= most, "{passes:?}");
            assert_eq!(passes.iter().fold(length, |length, pass| pass.kept(length)), count);
        }
    }
}
