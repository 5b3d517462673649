//! Ops that only change strides.

use singlet_ir::{Dims, Layout};

use crate::gradients::Slice;
use crate::{Axes, Integer, Result, Shape, Tensor};

impl Tensor {
    /// The same elements in row-major order under another shape, in which one size can be -1. It copies only if strides
    /// cannot express that. To mix sizes with -1, pass a tuple: `x.reshape((x.size(0)?, -1))`.
    pub fn reshape(&self, shape: impl Shape) -> Result<Tensor> {
        let sizes = shape.sizes();
        let refuse =
            |why: &str| Tensor::refuse("reshape", &[self], format!("it cannot take the shape {sizes:?}: {why}"));
        if sizes.iter().any(|&size| size < -1) || sizes.iter().filter(|&&size| size == -1).count() > 1 {
            return Err(refuse("at most one size may be -1, and no other may be negative"));
        }
        let mut shape: Dims = sizes.iter().map(|size| size.unsigned_abs()).collect();
        let known = Tensor::checked_len("reshape", &shape)?;
        if let Some(open) = sizes.iter().position(|&size| size == -1) {
            shape[open] =
                self.len().checked_div(known).ok_or_else(|| refuse("beside a size of 0, -1 could be anything"))?;
        }
        if shape.iter().product::<usize>() != self.len() {
            return Err(refuse("the number of elements differs"));
        }
        Ok(self.reshaped(&shape))
    }

    /// [`reshape`](Self::reshape) to a shape that is known to fit.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Tensor {
        if shape == self.shape() {
            return self.clone();
        }
        let result = Tensor::derived(self.view().reshaped(shape), &[self]);
        let original = Dims::from_slice(self.shape());
        result.with_gradient(self, [], move |g, []| Ok(g.reshaped(&original)))
    }

    /// Merges the axes from `first` to `last`, both included, into one. A tensor with no axes becomes a vector.
    pub fn flatten(&self, first: isize, last: isize) -> Result<Tensor> {
        let x = self.with_an_axis();
        let (first, last) = (self.axis_among("flatten", first, x.rank())?, self.axis_among("flatten", last, x.rank())?);
        if first > last {
            return Err(Tensor::refuse("flatten", &[self], format!("axis {first} comes after axis {last}")));
        }
        let merged = x.shape()[first..=last].iter().product();
        Ok(x.reshaped(&[&x.shape()[..first], &[merged], &x.shape()[last + 1..]].concat()))
    }

    /// Replaces `axis` by two: `count` blocks, which divide it, and the elements of a block.
    pub(crate) fn split_axis(&self, axis: usize, count: usize) -> Tensor {
        self.reshaped(self.view().split_axis(axis, count).shape())
    }

    /// The integers that count along `axis`, with size 1 on this tensor's other axes. They take no memory.
    pub(crate) fn positions(&self, axis: usize) -> Result<Tensor> {
        Ok(Tensor::generated(self.view().positions(axis), self.device()))
    }

    /// Axis `i` of the result is axis `dims[i]`.
    pub fn permute(&self, dims: impl AsRef<[isize]>) -> Result<Tensor> {
        let dims = dims.as_ref();
        if dims.len() != self.rank() {
            return Err(Tensor::refuse("permute", &[self], format!("{dims:?} does not name each axis once")));
        }
        Ok(self.permuted(self.axes("permute", dims)?))
    }

    /// Swaps two axes.
    pub fn transpose(&self, dim0: isize, dim1: isize) -> Result<Tensor> {
        let mut order: Dims = (0..self.rank()).collect();
        if let (&[a], &[b]) = (&self.axes("transpose", dim0)?[..], &self.axes("transpose", dim1)?[..]) {
            order.swap(a, b);
        }
        Ok(self.permuted(order))
    }

    pub(crate) fn permuted(&self, order: Dims) -> Tensor {
        self.with_layout(self.layout().permute(&order)).with_gradient(self, [], move |g, []| {
            let order = order.clone();
            Ok(g.unpermuted(&order).with_gradient(g, [], move |g, []| Ok(g.permuted(order.clone()))))
        })
    }

    /// Broadcasts to `shape`, aligned at the last axis. A size of -1 keeps an existing axis as it is.
    pub fn expand(&self, shape: impl Shape) -> Result<Tensor> {
        let sizes = shape.sizes();
        let refuse = || Tensor::refuse("expand", &[self], format!("it does not broadcast to {sizes:?}"));
        let added = sizes.len().checked_sub(self.rank()).ok_or_else(refuse)?;
        let shape = sizes.iter().enumerate().map(|(axis, &size)| {
            match axis.checked_sub(added).map(|axis| self.shape()[axis]) {
                Some(own) if size == -1 || size == own as isize => Some(own),
                Some(1) | None => usize::try_from(size).ok(),
                Some(_) => None,
            }
        });
        let shape: Dims = shape.collect::<Option<_>>().ok_or_else(refuse)?;
        Tensor::checked_len("expand", &shape)?;
        Ok(self.expanded(&shape))
    }

    /// [`expand`](Self::expand) to a shape that is known to fit.
    pub(crate) fn expanded(&self, shape: &[usize]) -> Tensor {
        self.broadcast(shape).with_gradient(self, [], |g, []| Ok(g.clone()))
    }

    /// Adds an axis of size 1, which becomes axis `dim` of the result.
    pub fn unsqueeze(&self, dim: isize) -> Result<Tensor> {
        let mut shape = Dims::from_slice(self.shape());
        shape.insert(self.axis_among("unsqueeze", dim, self.rank() + 1)?, 1);
        Ok(self.reshaped(&shape))
    }

    /// Removes those of `dims` that have size 1.
    pub fn squeeze(&self, dims: impl Axes) -> Result<Tensor> {
        let mut axes = self.axes("squeeze", dims)?;
        axes.retain(|axis| self.shape()[*axis] == 1);
        Ok(self.without_axes(&axes))
    }

    /// Removes axes of size 1.
    pub(crate) fn without_axes(&self, axes: &[usize]) -> Tensor {
        let kept = (0..self.rank()).filter(|axis| !axes.contains(axis));
        self.reshaped(&kept.map(|axis| self.shape()[axis]).collect::<Dims>())
    }

    /// `length` elements along `dim`, from `start` on. A negative `start` counts from the end.
    pub fn narrow(&self, dim: isize, start: impl Integer, length: usize) -> Result<Tensor> {
        let axis = self.existing_axis("narrow", dim)?;
        Ok(self.sliced(axis, self.range_start("narrow", axis, start.widen(), length)?, length, 1))
    }

    /// Where `length` elements from `start` begin, if they fit along `axis`.
    pub(crate) fn range_start(&self, op: &'static str, axis: usize, start: isize, length: usize) -> Result<usize> {
        let size = self.shape()[axis];
        let first = if start < 0 { size.checked_add_signed(start) } else { Some(start as usize) };
        first.filter(|first| first.checked_add(length).is_some_and(|end| end <= size)).ok_or_else(|| {
            Tensor::refuse(op, &[self], format!("{length} elements from {start} do not fit along axis {axis}"))
        })
    }

    /// Python's `x[start:end:step]` along `dim`: negative bounds count from the end, and bounds are clamped.
    pub fn slice(
        &self,
        dim: isize,
        start: impl Into<Option<isize>>,
        end: impl Into<Option<isize>>,
        step: usize,
    ) -> Result<Tensor> {
        let axis = self.existing_axis("slice", dim)?;
        if step == 0 {
            return Err(Tensor::refuse("slice", &[self], "the step must be 1 or more"));
        }
        let size = self.shape()[axis];
        let clamp = |bound: isize| if bound < 0 { size.saturating_add_signed(bound) } else { size.min(bound as usize) };
        let (start, end) = (start.into().map_or(0, clamp), end.into().map_or(size, clamp));
        Ok(self.sliced(axis, start, end.saturating_sub(start).div_ceil(step), step.min(size) as isize))
    }

    /// Reverses the elements along `dims`.
    pub fn flip(&self, dims: impl Axes) -> Result<Tensor> {
        Ok(self.flipped(self.axes("flip", dims)?))
    }

    fn flipped(&self, axes: Dims) -> Tensor {
        self.with_layout(self.layout().flip(&axes)).with_gradient(self, [], move |g, []| Ok(g.flipped(axes.clone())))
    }

    /// A slice whose bounds are known to fit.
    pub(crate) fn sliced(&self, axis: usize, start: usize, count: usize, step: isize) -> Tensor {
        if count == self.shape()[axis] {
            return self.clone();
        }
        let region = move |layout: &Layout| layout.slice(axis, start, count, step);
        let view = self.with_layout(region(self.layout()));
        if step == 1 {
            return view.with_gradient_of_slice(self, Slice { axis, start });
        }
        let shape = Dims::from_slice(self.shape());
        view.with_gradient(self, [], move |g, []| {
            let spread = g.zeros_shaped(&shape).overwrite(region, g);
            Ok(spread.with_gradient(g, [], move |g, []| Ok(g.sliced(axis, start, count, step))))
        })
    }
}
