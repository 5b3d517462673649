//! Sorting, as a bitonic network: every step is a pointwise choice between a tensor and a flipped view of itself.

use singlet_ir::Dims;

use super::pad::Frame;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// The elements along `dim` in order, and the position that each came from. Equal elements keep their order, and
    /// NaN is larger than any number.
    pub fn sort(&self, dim: isize, descending: bool) -> Result<(Tensor, Tensor)> {
        self.first_in_order("sort", dim, None, descending)
    }

    /// The `k` largest elements along `dim` in descending order, or the smallest in ascending order, and their
    /// positions: the start of what [`sort`](Self::sort) gives, for less work.
    pub fn topk(&self, k: usize, dim: isize, largest: bool) -> Result<(Tensor, Tensor)> {
        self.first_in_order("topk", dim, Some(k), largest)
    }

    fn first_in_order(
        &self,
        op: &'static str,
        dim: isize,
        k: Option<usize>,
        descending: bool,
    ) -> Result<(Tensor, Tensor)> {
        let x = self.with_an_axis();
        let axis = self.axis_among(op, dim, x.rank())?;
        let size = x.shape()[axis];
        let k = k.unwrap_or(size);
        if k > size {
            return Err(Tensor::refuse(op, &[self], format!("axis {axis} has fewer than {k} elements")));
        }
        let order: Dims = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
        let positions = x.detach().in_order(&order, |rows| Network::new(op, &rows, descending)?.first(k))?;
        let values = x.gathered(axis, &positions);
        let shaped = |result: Tensor| if self.rank() == 0 && k == 1 { result.reshaped(&[]) } else { result };
        Ok((shaped(values), shaped(positions)))
    }
}

/// Rows whose length is a power of two, on their way to being sorted.
struct Network {
    keys: Tensor,
    /// Where each key came from. It breaks ties, which makes the sort stable and leaves the padding last.
    positions: Tensor,
    descending: bool,
}

impl Network {
    fn new(op: &'static str, rows: &Tensor, descending: bool) -> Result<Self> {
        let (rows, axis) = (rows.widened().cast(rows.widened().dtype().promote(DType::I32)), rows.rank() - 1);
        let last = match (descending, rows.dtype().is_float()) {
            (true, _) => f64::NEG_INFINITY,
            (false, true) => f64::NAN,
            (false, false) => f64::INFINITY,
        };
        let keys = rows.framed(op, &[Frame { axis, start: 0, size: rows.shape()[axis].next_power_of_two() }], last)?;
        Ok(Self { positions: keys.positions(axis)?.broadcast(keys.shape()), keys, descending })
    }

    /// The positions of each row's first `k` keys.
    fn first(mut self, k: usize) -> Result<Tensor> {
        let axis = self.keys.rank() - 1;
        let mut run = 1;
        // Sorted runs are merged in pairs. Once they are long enough, the later half of each pair is dropped instead.
        while run < self.keys.shape()[axis] {
            self.exchange(run, true)?;
            if run >= k {
                for tensor in [&mut self.keys, &mut self.positions] {
                    *tensor = paired(tensor, run).sliced(axis + 1, 0, 1, 1).flatten(-3, -1)?;
                }
            }
            for power in (0..run.ilog2()).rev() {
                self.exchange(1 << power, false)?;
            }
            run *= if run < k { 2 } else { 1 };
        }
        Ok(self.positions.sliced(axis, 0, k, 1))
    }

    /// Pairs off neighbouring runs, the second one backwards if `is_mirrored`, and puts each pair of keys in order.
    fn exchange(&mut self, run: usize, is_mirrored: bool) -> Result<()> {
        let flipped: &[isize] = if is_mirrored { &[-2, -1] } else { &[-2] };
        let (keys, positions) = (paired(&self.keys, run), paired(&self.positions, run));
        let (other_keys, other_positions) = (keys.flip(flipped)?, positions.flip(flipped)?);

        let (low, high) = if self.descending { (&other_keys, &keys) } else { (&keys, &other_keys) };
        let is_tied = keys.eq(&other_keys)?.logical_or(keys.isnan()?.logical_and(other_keys.isnan()?)?)?;
        let comes_first = is_tied.select(positions.lt(&other_positions)?, low.lt(high)?.logical_or(high.isnan()?)?)?;
        let stays = comes_first.ne(keys.positions(keys.rank() - 2)?)?;
        self.keys = stays.select(&keys, other_keys)?.flatten(-3, -1)?;
        self.positions = stays.select(&positions, other_positions)?.flatten(-3, -1)?;
        Ok(())
    }
}

/// The last axis as `[pairs, 2, run]`.
fn paired(rows: &Tensor, run: usize) -> Tensor {
    let (length, others) = rows.shape().split_last().expect("rows have an axis");
    rows.reshaped(&[others, &[length / (2 * run), 2, run]].concat())
}
