//! Reductions. With `keepdim` the reduced axes stay, with size 1.

use singlet_ir::composite::{Moments, Scan};
use singlet_ir::{Dims, Reduction};

use super::backward::Backward;
use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{Axes, DType, Result, Tensor};

impl Tensor {
    /// The sum over `dims`. Half types add up in f32, and truth values are counted.
    pub fn sum(&self, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
        let _origin = Origin::forward("sum");
        let axes = self.axes("sum", dims)?;
        let dtype = Policy::Full.apply(self.dtype().promote(DType::I32));
        Ok(self.total(&axes).cast(dtype).keeping(&axes, keepdim))
    }

    /// The mean over `dims`. Over no elements it is NaN.
    pub fn mean(&self, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
        let _origin = Origin::forward("mean");
        let axes = self.axes("mean", dims)?;
        Ok(self.under(Policy::Full).in_floats(|x| x.average(&axes))?.keeping(&axes, keepdim))
    }

    /// `sum((x - mean)^2) / (n - correction)` over `dims`. A correction of 1 gives the unbiased variance.
    pub fn var(&self, dims: impl Axes, correction: usize, keepdim: bool) -> Result<Tensor> {
        let _origin = Origin::forward("var");
        let axes = self.axes("var", dims)?;
        let freedom = self.count(&axes).saturating_sub(correction) as f64;
        let variance = |x: &Tensor| {
            let [mean, squares] = Tensor::call_for(Moments { axes: axes.clone() }, &[Some(x)], &[]);
            // Moving the mean would not change the squares, to first order, so only a second derivative goes through it.
            let rule = |g: &Tensor, [x, mean]: &[Tensor; 2]| x.sub(mean.tracked_as_mean_of(x))?.mul(g.mul(2.0)?);
            squares.with_gradient(x, [x, &mean], rule).div(freedom)
        };
        Ok(self.under(Policy::Full).in_floats(variance)?.keeping(&axes, keepdim))
    }

    /// The running sum along `dim`, each element included. Half types add up in f32, and truth values are counted.
    pub fn cumsum(&self, dim: isize) -> Result<Tensor> {
        let _origin = Origin::forward("cumsum");
        let dtype = Policy::Full.apply(self.dtype().promote(DType::I32));
        let &[axis] = &self.axes("cumsum", dim)?[..] else { return Ok(self.cast(dtype)) };
        Ok(self.cast(dtype.widened()).scanned(Scan { axis, is_reversed: false }).cast(dtype))
    }

    pub(super) fn scanned(&self, scan: Scan) -> Tensor {
        let [sums] = Tensor::call_for(scan, &[Some(self)], &[]);
        Backward::new(Scan { is_reversed: !scan.is_reversed, ..scan }, &[], &[]).attach(sums, &[Some(self)])
    }

    /// The largest over `dims`, or NaN if there is one. Tied elements share the gradient.
    pub fn amax(&self, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
        let _origin = Origin::forward("amax");
        self.extremum(Reduction::Max, dims, keepdim)
    }

    /// The smallest over `dims`, or NaN if there is one. Tied elements share the gradient.
    pub fn amin(&self, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
        let _origin = Origin::forward("amin");
        self.extremum(Reduction::Min, dims, keepdim)
    }

    /// The position of the first largest element along `dim`, or of the first NaN. Over several axes, or all of them
    /// (`..`), it is a position in their row-major flattening.
    pub fn argmax(&self, dim: impl Axes, keepdim: bool) -> Result<Tensor> {
        self.position_of("argmax", Reduction::Max, dim, keepdim)
    }

    /// As [`argmax`](Self::argmax), for the smallest.
    pub fn argmin(&self, dim: impl Axes, keepdim: bool) -> Result<Tensor> {
        self.position_of("argmin", Reduction::Min, dim, keepdim)
    }

    fn extremum(&self, reduction: Reduction, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
        let axes = self.occupied_axes(reduction.name(), dims)?;
        let extremum = self.reduce(reduction, &axes).cast(self.dtype());
        let reduced = axes.clone();
        let tracked = extremum.clone().with_gradient(self, [self, &extremum], move |g, [x, extremum]| {
            let is_extreme = x.eq(extremum)?;
            g.widened().div(is_extreme.total(&reduced))?.mul(is_extreme)
        });
        Ok(tracked.keeping(&axes, keepdim))
    }

    fn position_of(&self, op: &'static str, reduction: Reduction, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
        let axes = self.occupied_axes(op, dims)?;
        let shape: Dims =
            (0..self.rank()).map(|axis| if axes.contains(&axis) { self.shape()[axis] } else { 1 }).collect();
        let positions = Tensor::arange(self.count(&axes), self.device())?.reshaped(&shape);
        let is_extreme = self.eq(self.reduce(reduction, &axes))?.logical_or(self.isnan()?)?;
        Ok(is_extreme.select(positions, i32::MAX)?.reduce(Reduction::Min, &axes).keeping(&axes, keepdim))
    }

    fn occupied_axes(&self, op: &'static str, dims: impl Axes) -> Result<Dims> {
        let axes = self.axes(op, dims)?;
        if self.count(&axes) == 0 {
            return Err(Tensor::refuse(op, &[self], "an axis that it reduces has no elements"));
        }
        Ok(axes)
    }

    /// The number of elements that a reduction over `axes` combines.
    pub(crate) fn count(&self, axes: &[usize]) -> usize {
        self.view().count(axes)
    }

    /// The tracked sum over `axes`, which stay. Half types give f32.
    pub(crate) fn total(&self, axes: &[usize]) -> Tensor {
        let shape = Dims::from_slice(self.shape());
        self.reduce(Reduction::Sum, axes).with_gradient(self, [], move |g, []| Ok(g.expanded(&shape)))
    }

    /// The tracked sum over the axes that a tensor of `shape` was broadcast along to get this one's.
    pub(crate) fn sum_to(self, shape: &[usize]) -> Tensor {
        if self.shape() == shape {
            return self;
        }
        let full = Dims::from_slice(self.shape());
        Tensor::derived(self.view().sum_to(shape), &[&self]).with_gradient(
            &self,
            [],
            move |g, []| Ok(g.expanded(&full)),
        )
    }

    /// This untracked mean of `x`, which has kept the reduced axes, with its gradient.
    pub(crate) fn tracked_as_mean_of(&self, x: &Tensor) -> Tensor {
        let (shape, count) = (Dims::from_slice(x.shape()), x.len() / self.len().max(1));
        self.detach().with_gradient(x, [], move |g, []| Ok(g.div(count as f64)?.expanded(&shape)))
    }

    /// The same for the mean.
    pub(crate) fn average(&self, axes: &[usize]) -> Result<Tensor> {
        self.total(axes).div(self.count(axes) as f64)
    }

    pub(crate) fn keeping(self, axes: &[usize], keepdim: bool) -> Tensor {
        if keepdim { self } else { self.without_axes(axes) }
    }
}
