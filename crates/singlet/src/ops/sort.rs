//! Sorting.

use singlet_ir::Dims;
use singlet_ir::composite::Sort;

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
        let keys = x.detach().cast(x.dtype().widened().promote(DType::I32)).permuted(order.clone());
        let [positions] = Tensor::call_for(Sort { count: k, descending }, &[Some(&keys)], &[]);
        let positions = positions.unpermuted(&order);
        let values = x.gathered(axis, &positions);
        let shaped = |result: Tensor| if self.rank() == 0 && k == 1 { result.reshaped(&[]) } else { result };
        Ok((shaped(values), shaped(positions)))
    }
}
