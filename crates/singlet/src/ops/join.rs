//! Ops that build one tensor from parts.

use singlet_ir::{Dims, Layout, View};

use crate::{DType, Integer, Result, Tensor};

impl Tensor {
    /// Joins tensors along an existing axis. Their other sizes agree, and their dtypes promote.
    pub fn cat(tensors: &[impl AsRef<Tensor>], dim: isize) -> Result<Tensor> {
        let parts: Vec<&Tensor> = tensors.iter().map(AsRef::as_ref).collect();
        let first = *parts.first().ok_or_else(|| Tensor::refuse("cat", &[], "it needs at least one tensor"))?;
        let axis = first.existing_axis("cat", dim)?;
        let fits = |part: &Tensor| {
            part.rank() == first.rank()
                && (0..part.rank()).all(|other| other == axis || part.shape()[other] == first.shape()[other])
        };
        for &part in &parts {
            Tensor::require_same_device("cat", &[first, part])?;
            if !fits(part) {
                return Err(Tensor::refuse(
                    "cat",
                    &[first, part],
                    format!("their shapes must agree except along axis {axis}"),
                ));
            }
        }
        let dtype = parts.iter().fold(first.dtype(), |dtype, part| dtype.promote(part.dtype()));
        let mut shape = Dims::from_slice(first.shape());
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        if parts.len() == 1 {
            return Ok(first.clone());
        }

        Tensor::checked_len("cat", &shape)?;
        let views: Vec<View> = parts.iter().map(|part| part.view().cast(dtype)).collect();
        let joined = Tensor::derived(View::cat(&views, axis, &first.layout().memory_order()), &parts);
        let mut end = 0;
        Ok(parts.iter().fold(joined, |joined, part| {
            let (start, count) = (end, part.shape()[axis]);
            end += count;
            joined.with_gradient(part, [], move |g, []| Ok(g.sliced(axis, start, count, 1)))
        }))
    }

    /// Joins tensors of one shape along a new axis, which is axis `dim` of the result.
    pub fn stack(tensors: &[impl AsRef<Tensor>], dim: isize) -> Result<Tensor> {
        let parts = tensors.iter().map(|part| {
            let (first, part) = (tensors[0].as_ref(), part.as_ref());
            if part.shape() != first.shape() {
                return Err(Tensor::refuse("stack", &[first, part], "their shapes must be equal"));
            }
            part.unsqueeze(part.axis_among("stack", dim, part.rank() + 1)? as isize)
        });
        Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, dim)
    }

    /// Tiles this tensor so many times along each axis. Counts beyond its rank add axes in front.
    pub fn repeat(&self, counts: &[usize]) -> Result<Tensor> {
        let too_few = || Tensor::refuse("repeat", &[self], format!("{counts:?} does not have a count for each axis"));
        let added = counts.len().checked_sub(self.rank()).ok_or_else(too_few)?;
        let pairs = || counts.iter().copied().zip(std::iter::repeat_n(1, added).chain(self.shape().iter().copied()));
        let tiles: Vec<usize> = pairs().flat_map(|(count, size)| [count, size]).collect();
        Tensor::checked_len("repeat", &tiles)?;
        let tile = self.reshaped(&pairs().flat_map(|(_, size)| [1, size]).collect::<Dims>());
        Ok(tile.expand(tiles)?.reshaped(&pairs().map(|(count, size)| count * size).collect::<Dims>()))
    }

    /// This tensor with `values` in place of its elements along `dim` from `start` on.
    ///
    /// If nothing else holds this tensor when the result is computed, the write is done in place. That is how a
    /// key-value cache grows.
    pub fn slice_update(&self, dim: isize, start: impl Integer, values: &Tensor) -> Result<Tensor> {
        let axis = self.existing_axis("slice_update", dim)?;
        Tensor::require_same_device("slice_update", &[self, values])?;
        if values.rank() != self.rank()
            || (0..self.rank()).any(|other| other != axis && values.shape()[other] != self.shape()[other])
        {
            return Err(Tensor::refuse(
                "slice_update",
                &[self, values],
                format!("their shapes must agree except along axis {axis}"),
            ));
        }
        let count = values.shape()[axis];
        let start = self.range_start("slice_update", axis, start.widen(), count)?;
        let region = move |layout: &Layout| layout.slice(axis, start, count, 1);
        let (shape, are_values_tracked) = (Dims::from_slice(values.shape()), values.is_tracked());
        let updated = self.overwrite(region, &values.detach().cast(self.dtype()));
        if !self.is_tracked() {
            return Ok(updated.with_gradient(values, [], move |g, []| Ok(g.sliced(axis, start, count, 1))));
        }
        Ok(updated.with_gradients(&[self, values], Vec::new(), move |g, _| {
            // A chain of updates has a version of `g` for each, and a view would keep its version in memory. So the
            // region is copied out, and the zeros are made to wait for that copy: they can then be written in place.
            let part = g.sliced(axis, start, count, 1);
            let of_values = part.copied().with_gradient(&part, [], |g, []| Ok(g.clone()));
            let mut zeros = g.zeros_shaped(&shape);
            if are_values_tracked {
                zeros = g.constant(0.0, DType::Bool).select(of_values.detach(), zeros)?;
            }
            Ok(vec![g.slice_update(axis as isize, start, &zeros)?, of_values])
        }))
    }
}
