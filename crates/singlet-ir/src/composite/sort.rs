//! Sorting, as a bitonic network: every step is a pointwise choice between an array and a flipped view of itself.

use smallvec::smallvec;

use super::{Definition, Frame, Operands, Output, Outputs, required};
use crate::{DType, Dims, Target, View};

/// From rows of f32, f64 or i32, along the last axis, to the positions of their first elements in sorted order. Equal
/// elements keep their order, and NaN is larger than any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    /// How many positions are wanted of each row.
    pub count: usize,
    /// Whether the largest come first.
    pub descending: bool,
}

impl Definition for Sort {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [rows] = required(inputs);
        let mut shape = Dims::from_slice(rows.shape());
        shape[rows.rank() - 1] = self.count;
        smallvec![Output::row_major(DType::I32, &shape)]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let [rows] = required(inputs);
        smallvec![Network::new(rows, self.descending).first(self.count)]
    }
}

/// Rows whose length is a power of two, on their way to being sorted.
struct Network {
    keys: View,
    /// Where each key came from. It breaks ties, which makes the sort stable and leaves the padding last.
    positions: View,
    axis: usize,
    descending: bool,
}

impl Network {
    fn new(rows: &View, descending: bool) -> Self {
        let axis = rows.rank() - 1;
        let last = match (descending, rows.dtype().is_float()) {
            (true, _) => f64::NEG_INFINITY,
            (false, true) => f64::NAN,
            (false, false) => f64::INFINITY,
        };
        let keys = rows.framed(&[Frame { axis, start: 0, size: rows.shape()[axis].next_power_of_two() }], last);
        Self { positions: keys.positions(axis).broadcast(keys.shape()), keys, axis, descending }
    }

    /// The positions of each row's first `count` keys.
    fn first(mut self, count: usize) -> View {
        let (axis, mut run) = (self.axis, 1);
        // Sorted runs are merged in pairs. Once they are long enough, the later half of each pair is dropped instead.
        while run < self.keys.shape()[axis] {
            self.exchange(run, true);
            if run >= count {
                for rows in [&mut self.keys, &mut self.positions] {
                    *rows = paired(rows, run).sliced(axis + 1, 0..1).merged(axis..axis + 3);
                }
            }
            for power in (0..run.ilog2()).rev() {
                self.exchange(1 << power, false);
            }
            run *= if run < count { 2 } else { 1 };
        }
        self.positions.sliced(axis, 0..count)
    }

    /// Pairs off neighbouring runs, the second one backwards if `is_mirrored`, and puts each pair of keys in order.
    fn exchange(&mut self, run: usize, is_mirrored: bool) {
        let (side, within_run) = (self.axis + 1, self.axis + 2);
        let flipped: &[usize] = if is_mirrored { &[side, within_run] } else { &[side] };
        let (keys, positions) = (paired(&self.keys, run), paired(&self.positions, run));
        let (other_keys, other_positions) = (keys.flipped(flipped), positions.flipped(flipped));

        let (low, high) = if self.descending { (&other_keys, &keys) } else { (&keys, &other_keys) };
        let is_tied = keys.eq(&other_keys).or(keys.is_nan().and(other_keys.is_nan()));
        let comes_first = is_tied.select(positions.lt(&other_positions), low.lt(high).or(high.is_nan()));
        let stays = comes_first.ne(keys.positions(side));
        self.keys = stays.select(&keys, other_keys).merged(self.axis..self.axis + 3);
        self.positions = stays.select(&positions, other_positions).merged(self.axis..self.axis + 3);
    }
}

/// The last axis as `[pairs, 2, run]`.
fn paired(rows: &View, run: usize) -> View {
    let (length, others) = rows.shape().split_last().expect("rows have an axis");
    rows.reshaped(&[others, &[length / (2 * run), 2, run]].concat())
}
