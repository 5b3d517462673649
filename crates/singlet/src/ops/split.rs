//! Ops that cut a tensor into views.

use crate::{Result, Tensor};

impl Tensor {
    /// Cuts `dim` into parts of `size` elements. The last may be smaller.
    pub fn split(&self, size: usize, dim: isize) -> Result<Vec<Tensor>> {
        let axis = self.existing_axis("split", dim)?;
        let total = self.shape()[axis];
        if size == 0 && total > 0 {
            return Err(Tensor::refuse("split", &[self], "the size of a part must be 1 or more"));
        }
        self.equal_parts("split", axis, size, total.div_ceil(size.max(1)).max(1))
    }

    /// Cuts `dim` into parts of these sizes, which add up to its own.
    pub fn split_with_sizes(&self, sizes: &[usize], dim: isize) -> Result<Vec<Tensor>> {
        let axis = self.existing_axis("split_with_sizes", dim)?;
        if sizes.iter().try_fold(0_usize, |sum, &size| sum.checked_add(size)) != Some(self.shape()[axis]) {
            let reason = format!("{sizes:?} does not add up to the size of axis {axis}");
            return Err(Tensor::refuse("split_with_sizes", &[self], reason));
        }
        let parts =
            sizes.iter().scan(0, |end, &size| Some(self.sliced(axis, std::mem::replace(end, *end + size), size, 1)));
        Ok(parts.collect())
    }

    /// Cuts `dim` into at most `count` parts, of one size but for the last, as PyTorch does.
    pub fn chunk(&self, count: usize, dim: isize) -> Result<Vec<Tensor>> {
        let axis = self.existing_axis("chunk", dim)?;
        if count == 0 {
            return Err(Tensor::refuse("chunk", &[self], "the number of parts must be 1 or more"));
        }
        let total = self.shape()[axis];
        let size = total.div_ceil(count);
        self.equal_parts("chunk", axis, size, if total == 0 { count } else { total.div_ceil(size) })
    }

    fn equal_parts(&self, op: &'static str, axis: usize, size: usize, count: usize) -> Result<Vec<Tensor>> {
        let mut parts = Vec::new();
        parts
            .try_reserve_exact(count)
            .map_err(|_| Tensor::refuse(op, &[self], format!("{count} parts do not fit in memory")))?;
        let starts = (0..count).map(|part| part * size);
        parts.extend(starts.map(|start| self.sliced(axis, start, size.min(self.shape()[axis] - start), 1)));
        Ok(parts)
    }
}
