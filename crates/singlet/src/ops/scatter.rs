//! Scatters that do more than add, from the one that does.
//!
//! Among the entries that share an index, one is made to hold their combination. Only it adds anything: its position,
//! by which each element of the result then gathers its value.

use super::product::scan;
use crate::origin::Origin;
use crate::{DType, Result, Tensor};

/// Up to this many entries in a line, comparing every pair costs less than sorting.
const MAX_COMPARED: usize = 1 << 10;

/// How [`Tensor::scatter_reduce`] combines the entries that share an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScatterReduction {
    /// Their sum.
    Sum,
    /// Their mean, which for integers is rounded down.
    Mean,
    /// Their product.
    Product,
    /// The largest, or NaN if there is one.
    Max,
    /// The smallest, or NaN if there is one.
    Min,
}

/// An associative way to combine two entries.
type Combiner = fn(&Tensor, &Tensor) -> Result<Tensor>;

impl Tensor {
    /// As [`scatter_add`](Self::scatter_add), but each element of `source` replaces what was there. Of several with one
    /// index, the last stays, and only it gets a gradient.
    pub fn scatter(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        self.scattering("scatter", dim, index, source, |scatter| scatter.combined(None, false))
    }

    /// As [`scatter_add`](Self::scatter_add), with any `reduction`. Without `include_self`, this tensor's own elements
    /// take no part in it, and stay only where no index points.
    pub fn scatter_reduce(
        &self,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        reduction: ScatterReduction,
        include_self: bool,
    ) -> Result<Tensor> {
        self.scattering("scatter_reduce", dim, index, source, |scatter| match reduction {
            ScatterReduction::Sum => scatter.sum(include_self),
            ScatterReduction::Mean => {
                let (sum, count) = (scatter.sum(include_self)?, scatter.counts()?.add(include_self)?.maximum(1)?);
                if sum.dtype().is_float() { sum.div(count) } else { sum.floor_divide(count) }
            }
            ScatterReduction::Product => scatter.combined(Some(|a, b| a.mul(b)), include_self),
            ScatterReduction::Max => scatter.combined(Some(|a, b| a.maximum(b)), include_self),
            ScatterReduction::Min => scatter.combined(Some(|a, b| a.minimum(b)), include_self),
        })
    }

    fn scattering(
        &self,
        op: &'static str,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        work: impl FnOnce(Scatter) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let _origin = Origin::forward(op);
        let (base, index, source) = (self.with_an_axis(), index.with_an_axis(), source.with_an_axis());
        let axis = base.existing_axis(op, dim)?;
        base.require_room_for(op, &index, Some(axis))?;
        source.require_room_for(op, &index, None)?;
        let dtype = self.dtype().promote(source.dtype());
        if index.is_empty() {
            return Ok(self.cast(dtype));
        }
        let index = index.checked_indices(op, base.shape()[axis], None)?;
        let used =
            index.shape().iter().enumerate().fold(source, |source, (axis, &size)| source.sliced(axis, 0, size, 1));
        let [base, entries] = [base, used].map(|operand| operand.cast(dtype.widened()));
        Ok(work(Scatter { base, axis, index, entries })?.cast(dtype).reshaped(self.shape()))
    }
}

/// Checked operands. The index is not empty, and the entries have its shape.
struct Scatter {
    base: Tensor,
    axis: usize,
    index: Tensor,
    entries: Tensor,
}

impl Scatter {
    fn zeros(&self, shape: &[usize]) -> Tensor {
        self.base.constant(0.0, DType::I32).broadcast(shape)
    }

    /// The number of entries for each element of the base.
    fn counts(&self) -> Result<Tensor> {
        let ones = self.base.constant(1.0, DType::I32).broadcast(self.index.shape());
        Ok(self.zeros(self.base.shape()).put_adding(self.axis, &self.index, &ones))
    }

    fn sum(&self, includes_base: bool) -> Result<Tensor> {
        let start = if includes_base { self.base.clone() } else { self.counts()?.gt(0)?.select(false, &self.base)? };
        start.scatter_add(self.axis as isize, &self.index, &self.entries)
    }

    /// Without a combiner, the later of two entries is kept.
    fn combined(&self, combiner: Option<Combiner>, includes_base: bool) -> Result<Tensor> {
        let (axis, shape) = (self.axis, self.base.shape());
        let (index, entries, is_last) = self.runs(combiner)?;
        let along = |sizes: &[usize]| [&sizes[..axis], &[shape[axis]], &sizes[axis + 1..]].concat();
        let marks = is_last.select(index.positions(axis)?.add(1)?, 0)?;
        let marks =
            self.zeros(&along(index.shape())).put_adding(axis, &index, &marks).broadcast(&along(entries.shape()));
        let found = entries.gathered(axis, &marks.sub(1)?.maximum(0)?);

        // The index may be smaller than the base along the other axes.
        let amounts: Vec<_> =
            shape.iter().zip(marks.shape()).rev().flat_map(|(all, own)| [0, (all - own) as isize]).collect();
        let (is_named, found) = (marks.gt(0)?.pad(&amounts, 0.0)?, found.pad(&amounts, 0.0)?);
        let found =
            combiner.filter(|_| includes_base).map_or(Ok(found.clone()), |combine| combine(&self.base, &found))?;
        is_named.select(found, &self.base)
    }

    /// The indices and the entries in some order, and which entry is the last for its index. That one holds them all.
    fn runs(&self, combiner: Option<Combiner>) -> Result<(Tensor, Tensor, Tensor)> {
        let (axis, dim, count) = (self.axis, self.axis as isize, self.index.shape()[self.axis]);
        // Lines that share their indices share this work too.
        let is_shared = |other: &usize| *other != axis && self.index.strides()[*other] == 0;
        let index = (0..self.index.rank())
            .filter(is_shared)
            .fold(self.index.clone(), |index, other| index.sliced(other, 0, 1, 1));

        if combiner.is_none() && count <= MAX_COMPARED && index.len() * count < 1 << 30 {
            let (own, other) = (index.unsqueeze(dim + 1)?, index.unsqueeze(dim)?);
            let is_later = other.positions(axis + 1)?.gt(own.positions(axis)?)?;
            let is_overwritten = own.eq(&other)?.logical_and(is_later)?.amax(dim + 1, false)?;
            return Ok((index, self.entries.clone(), is_overwritten.logical_not()?));
        }
        let (sorted, origins) = index.sort(dim, false)?;
        let mut entries = self.entries.gathered(axis, &origins.broadcast(self.entries.shape()));
        if let Some(combine) = combiner {
            [_, entries] = scan([sorted.clone(), entries], axis, |[earlier_index, earlier], [index, later]| {
                let combined = earlier_index.eq(&index)?.select(combine(&earlier, &later)?, &later)?;
                Ok([index, combined])
            })?;
        }
        let next = [sorted.sliced(axis, 1, count - 1, 1), sorted.sliced(axis, count - 1, 1, 1).add(1)?];
        let is_last = sorted.ne(Tensor::cat(&next, dim)?)?;
        Ok((sorted, entries, is_last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn entries_that_share_an_index_are_combined() -> Result<()> {
        let vector = |values: &[i32]| Tensor::from_slice(values, &[values.len()], &Device::cpu());
        let (base, index, source) = (vector(&[10, 20, 30])?, vector(&[2, 0, 2, 2])?, vector(&[3, 4, -5, 1])?);
        assert_eq!(base.scatter(0, &index, &source)?.to_vec::<i32>()?, [4, 20, 1]);
        for (reduction, with_base, without) in [
            (ScatterReduction::Sum, [14, 20, 29], [4, 20, -1]),
            (ScatterReduction::Mean, [7, 20, 7], [4, 20, -1]),
            (ScatterReduction::Product, [40, 20, -450], [4, 20, -15]),
            (ScatterReduction::Max, [10, 20, 30], [4, 20, 3]),
            (ScatterReduction::Min, [4, 20, -5], [4, 20, -5]),
        ] {
            assert_eq!(base.scatter_reduce(0, &index, &source, reduction, true)?.to_vec::<i32>()?, with_base);
            assert_eq!(base.scatter_reduce(0, &index, &source, reduction, false)?.to_vec::<i32>()?, without);
        }
        assert!(base.scatter(0, &vector(&[3])?, &source).is_err());
        Ok(())
    }
}
