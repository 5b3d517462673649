//! Ops that take a tensor of indices. An index never wraps and is never clamped: one that is out of range is an error,
//! at the call if the host knows it, and otherwise when a result is read. Repeated indices add up, in order.

use singlet_ir::Dims;

use crate::origin::Origin;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// For each position of `index`, which has this tensor's rank, the element that it names along `dim`.
    pub fn gather(&self, dim: isize, index: &Tensor) -> Result<Tensor> {
        let _origin = Origin::forward("gather");
        let (table, names) = (self.with_an_axis(), index.with_an_axis());
        let axis = table.existing_axis("gather", dim)?;
        table.require_room_for("gather", &names, Some(axis))?;
        let names = names.checked_indices("gather", table.shape()[axis], None)?;
        Ok(table.gathered(axis, &names).reshaped(index.shape()))
    }

    /// The slices along `dim` that a vector of indices names.
    pub fn index_select(&self, dim: isize, index: &Tensor) -> Result<Tensor> {
        let _origin = Origin::forward("index_select");
        let table = self.with_an_axis();
        let axis = table.existing_axis("index_select", dim)?;
        let selected = table.gathered(axis, &table.spread_indices("index_select", axis, index)?);
        if self.rank() == 0 { selected.reshape(self.shape()) } else { Ok(selected) }
    }

    /// Looks up rows of this `[rows, width]` table. The row `padding_index` is read as usual, but gets no gradient.
    pub fn embedding(&self, index: &Tensor, padding_index: Option<isize>) -> Result<Tensor> {
        let _origin = Origin::forward("embedding");
        let &[_, width] = self.shape() else {
            return Err(Tensor::refuse("embedding", &[self, index], "the table needs two axes"));
        };
        let shape = [index.shape(), &[width]].concat();
        Tensor::checked_len("embedding", &shape)?;
        let padding = padding_index.map(|row| self.range_start("embedding", 0, row, 1)).transpose()?;
        let names = self.spread_indices("embedding", 0, &index.reshaped(&[index.len()]))?;
        let found = self.take(0, &names).with_sparse_gradient(self, &names, move |g, names, sum| {
            let g = padding.map_or(Ok(g.clone()), |row| g.masked_fill(&names.eq(row as i32)?, 0.0))?;
            Ok(sum.added_at(0, names, &g))
        });
        Ok(found.reshaped(&shape))
    }

    /// These indices with one more axis, of `classes` integers: 1 at the index, and 0 elsewhere.
    pub fn one_hot(&self, classes: usize) -> Result<Tensor> {
        Tensor::checked_len("one_hot", &[self.shape(), &[classes]].concat())?;
        let index = self.checked_indices("one_hot", classes, None)?.unsqueeze(-1)?;
        Ok(index.eq(Tensor::arange(classes, self.device())?)?.cast(DType::I32))
    }

    /// A copy of this tensor with each element of `source` added where the same position of `index` says, along `dim`.
    pub fn scatter_add(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        let _origin = Origin::forward("scatter_add");
        let (base, names, source) = (self.with_an_axis(), index.with_an_axis(), source.with_an_axis());
        let axis = base.existing_axis("scatter_add", dim)?;
        base.require_room_for("scatter_add", &names, Some(axis))?;
        source.require_room_for("scatter_add", &names, None)?;
        let names = names.checked_indices("scatter_add", base.shape()[axis], None)?;
        let used =
            names.shape().iter().enumerate().fold(source, |source, (axis, &size)| source.sliced(axis, 0, size, 1));
        Ok(base.scattered(axis, &names, &used).reshaped(self.shape()))
    }

    /// A copy of this tensor with `alpha` times each slice of `source` along `dim` added to the slice that `index` names.
    pub fn index_add(&self, dim: isize, index: &Tensor, source: &Tensor, alpha: f64) -> Result<Tensor> {
        let _origin = Origin::forward("index_add");
        let (base, slices) = (self.with_an_axis(), source.with_an_axis());
        let axis = base.existing_axis("index_add", dim)?;
        let names = base.spread_indices("index_add", axis, index)?;
        Tensor::require_same_device("index_add", &[self, source])?;
        if slices.shape() != names.shape() {
            return Err(Tensor::refuse(
                "index_add",
                &[self, index, source],
                source.wrong_shape("the source", names.shape()),
            ));
        }
        let dtype = self.dtype().promote(source.dtype());
        let scaled = if alpha == 1.0 {
            slices
        } else {
            slices.widened().mul(Tensor::full(&[], alpha, dtype.widened(), self.device())?)?
        };
        Ok(base.scattered(axis, &names, &scaled).cast(dtype).reshaped(self.shape()))
    }

    pub(crate) fn gathered(&self, axis: usize, index: &Tensor) -> Tensor {
        self.take(axis, index).with_sparse_gradient(self, index, move |g, index, sum| Ok(sum.added_at(axis, index, g)))
    }

    fn scattered(&self, axis: usize, index: &Tensor, values: &Tensor) -> Tensor {
        let dtype = self.dtype().promote(values.dtype());
        let [base, values] = [self, values].map(|tensor| tensor.cast(dtype.widened().promote(DType::I32)));
        base.added_at(axis, index, &values).cast(dtype)
    }

    /// The tracked [`put_adding`](Self::put_adding).
    fn added_at(&self, axis: usize, index: &Tensor, values: &Tensor) -> Tensor {
        self.put_adding(axis, index, values).with_gradient(self, [], |g, []| Ok(g.clone())).with_gradient(
            values,
            [index],
            move |g, [index]| Ok(g.gathered(axis, index)),
        )
    }

    /// Checks a vector of indices along `axis`, and broadcasts it over this tensor's other axes.
    fn spread_indices(&self, op: &'static str, axis: usize, index: &Tensor) -> Result<Tensor> {
        Tensor::require_same_device(op, &[self, index])?;
        if index.rank() > 1 {
            return Err(Tensor::refuse(op, &[self, index], "the index must be a vector"));
        }
        let mut shape = Dims::from_slice(self.shape());
        shape[axis] = index.len();
        Tensor::checked_len(op, &shape)?;
        let line: Dims = (0..self.rank()).map(|other| if other == axis { index.len() } else { 1 }).collect();
        Ok(index.checked_indices(op, self.shape()[axis], None)?.reshaped(&line).broadcast(&shape))
    }

    /// Checks that `index` has this tensor's rank, and is no larger on any axis but `free`.
    pub(super) fn require_room_for(&self, op: &'static str, index: &Tensor, free: Option<usize>) -> Result<()> {
        Tensor::require_same_device(op, &[self, index])?;
        if index.rank() != self.rank() {
            return Err(Tensor::refuse(op, &[self, index], "the index needs the same number of axes"));
        }
        let too_large = (0..self.rank()).find(|&axis| Some(axis) != free && index.shape()[axis] > self.shape()[axis]);
        too_large.map_or(Ok(()), |axis| {
            Err(Tensor::refuse(op, &[self, index], format!("the index is too large along axis {axis}")))
        })
    }

    /// A tensor with no axes as a vector of one element, and any other as it is.
    pub(crate) fn with_an_axis(&self) -> Tensor {
        if self.rank() == 0 { self.reshaped(&[1]) } else { self.clone() }
    }
}
