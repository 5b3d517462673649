//! Changes of shape and of order in memory. They copy only where strides cannot express the result.

use std::ops::Range;

use crate::{Dims, Layout, View};

impl View {
    /// Repeats the elements to fill `shape`, aligned at the last axis.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        self.with_layout(self.layout.expand(shape))
    }

    /// Axis `i` of the result is axis `order[i]`.
    pub fn permuted(&self, order: &[usize]) -> Self {
        self.with_layout(self.layout.permute(order))
    }

    /// Undoes a permutation by `order`.
    pub fn unpermuted(&self, order: &[usize]) -> Self {
        self.with_layout(self.layout.unpermute(order))
    }

    /// Swaps the last two axes.
    pub fn transposed(&self) -> Self {
        let rank = self.rank();
        self.permuted(&(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Dims>())
    }

    /// This range of `axis`.
    pub fn sliced(&self, axis: usize, range: Range<usize>) -> Self {
        self.with_layout(self.layout.slice(axis, range.start, range.len(), 1))
    }

    /// One slice along the first axis, without that axis.
    pub fn row(&self, index: usize) -> Self {
        self.sliced(0, index..index + 1).without_axis(0)
    }

    /// Reverses the elements along `axes`.
    pub fn flipped(&self, axes: &[usize]) -> Self {
        self.with_layout(self.layout.flip(axes))
    }

    /// The same elements in row-major order under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        match self.layout.reshape(shape) {
            Some(layout) => self.with_layout(layout),
            None => self.copied().with_layout(Layout::contiguous(shape)),
        }
    }

    /// Replaces `axis` by two: `count` blocks, which divide it, and the elements of a block.
    pub fn split_axis(&self, axis: usize, count: usize) -> Self {
        let mut shape = Dims::from_slice(self.shape());
        shape[axis] /= count;
        shape.insert(axis, count);
        self.reshaped(&shape)
    }

    /// Merges these axes into one.
    pub fn merged(&self, axes: Range<usize>) -> Self {
        let size = self.shape()[axes.clone()].iter().product();
        self.reshaped(&[&self.shape()[..axes.start], &[size], &self.shape()[axes.end..]].concat())
    }

    /// Adds an axis of size 1 before `axis`.
    pub fn with_axis(&self, axis: usize) -> Self {
        self.with_layout(self.layout.insert_axis(axis, 1, 0))
    }

    /// Removes an axis of size 1.
    pub fn without_axis(&self, axis: usize) -> Self {
        self.permuted(&(0..self.rank()).filter(|&other| other != axis).collect::<Dims>())
    }

    /// The integers that count along `axis`, with size 1 on the other axes. They take no memory.
    pub fn positions(&self, axis: usize) -> Self {
        let size = |other: usize| if other == axis { self.shape()[axis] } else { 1 };
        Self::iota(&(0..self.rank()).map(size).collect::<Dims>())
    }

    /// The same values, lying in memory in row-major order.
    pub fn contiguous(&self) -> Self {
        if self.layout.is_contiguous() { self.clone() } else { self.copied() }
    }

    /// A copy whose axes lie in memory in `order`, the slowest first.
    pub fn copied_in(&self, order: &[usize]) -> Self {
        self.permuted(order).copied().unpermuted(order)
    }

    /// Whether the view shows each element of its node once.
    pub fn is_dense(&self) -> bool {
        self.layout.len() == self.node.len && self.layout.covers(self.node.len)
    }

    /// This view if it is dense, and otherwise a copy that is.
    pub fn dense(&self) -> Self {
        if self.is_dense() { self.clone() } else { self.copied_in(&self.layout.memory_order()) }
    }

    /// The same with size 1 on the axes along which it is broadcast.
    pub fn without_repeats(&self) -> Self {
        let repeated = (0..self.rank()).filter(|&axis| self.layout.is_broadcast(axis));
        repeated.fold(self.clone(), |view, axis| view.sliced(axis, 0..1))
    }
}
