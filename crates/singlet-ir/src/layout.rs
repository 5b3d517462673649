use std::cmp::Reverse;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

/// The size of each axis, or a list of axes.
pub type Dims = SmallVec<[usize; 5]>;

/// The step, in elements, along each axis.
pub type Strides = SmallVec<[isize; 5]>;

/// The shape that two shapes broadcast to, if they do.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Dims> {
    if b.ends_with(a) {
        return Some(Dims::from_slice(b));
    }
    let rank = a.len().max(b.len());
    let size = |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
    let sizes = (0..rank).map(|axis| match (size(a, axis), size(b, axis)) {
        (1, size) | (size, 1) => Some(size),
        (a, b) => (a == b).then_some(a),
    });
    sizes.collect()
}

/// An affine map from coordinates to addresses: `offset + sum(coordinate * stride)`.
///
/// Methods take arguments that the caller has checked.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The size of each axis.
    pub shape: Dims,
    /// Zero along a broadcast axis, and negative along a flipped one.
    pub strides: Strides,
    /// The address of the first element.
    pub offset: isize,
}

impl Clone for Layout {
    // Every op clones several, and a `SmallVec` clones its elements one by one.
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: Dims::from_slice(&self.shape), strides: Strides::from_slice(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// Row-major, with no gaps.
    pub fn contiguous(shape: &[usize]) -> Self {
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut step = 1_isize;
        for (stride, &size) in strides.iter_mut().zip(shape).rev() {
            // Axes of one element get stride 0, so that layouts which address alike compare equal.
            *stride = if size == 1 { 0 } else { step };
            step = step.saturating_mul(size as isize);
        }
        Self { shape: Dims::from_slice(shape), strides, offset: 0 }
    }

    /// With no gaps, and the axes lying in memory in `order`, the slowest first.
    pub fn dense(shape: &[usize], order: &[usize]) -> Self {
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut step = 1_isize;
        for &axis in order.iter().rev() {
            strides[axis] = if shape[axis] == 1 { 0 } else { step };
            step = step.saturating_mul(shape[axis] as isize);
        }
        Self { shape: Dims::from_slice(shape), strides, offset: 0 }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        if self.is_empty() { 0 } else { self.shape.iter().product() }
    }

    /// Whether some axis has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the elements follow each other in row-major order, wherever they start.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.runs()[..], [] | [(_, 1)])
    }

    /// Whether the address stays the same along `axis`, although it has several elements.
    pub fn is_broadcast(&self, axis: usize) -> bool {
        self.shape[axis] > 1 && self.strides[axis] == 0
    }

    /// Whether this is a permutation, reshape or broadcast of a whole array of `len` elements. Its offset is then 0.
    pub fn covers(&self, len: usize) -> bool {
        let moving = || self.axes().rev().filter(|&(size, stride)| size > 1 && stride != 0);
        let next = |reach: usize| moving().find(|&(_, stride)| stride == reach as isize).map(|(size, _)| reach * size);
        moving().try_fold(1, |reach, _| next(reach)) == Some(len)
    }

    /// From the lowest address to just past the highest, for a layout that is not empty.
    pub fn span(&self) -> Range<isize> {
        self.axes().fold(self.offset..self.offset + 1, |span, (size, stride)| {
            let reach = (size as isize - 1) * stride;
            span.start + reach.min(0)..span.end + reach.max(0)
        })
    }

    /// The axes from the slowest in memory to the fastest. Those that do not move keep their places.
    pub fn memory_order(&self) -> Dims {
        let moves = |axis: &usize| self.strides[*axis] != 0;
        let mut moving: Dims = (0..self.rank()).filter(moves).collect();
        moving.sort_by_key(|&axis| Reverse(self.strides[axis].abs()));
        let mut moving = moving.into_iter();
        (0..self.rank()).map(|axis| if moves(&axis) { moving.next().unwrap_or(axis) } else { axis }).collect()
    }

    /// Axis `i` of the result is axis `order[i]`. An axis that is left out stays at its first element.
    pub fn permute(&self, order: &[usize]) -> Self {
        Self {
            shape: order.iter().map(|&axis| self.shape[axis]).collect(),
            strides: order.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// Undoes a permutation by `order`.
    pub fn unpermute(&self, order: &[usize]) -> Self {
        let mut inverse = Dims::from_slice(order);
        order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        self.permute(&inverse)
    }

    /// Whether neighbours along axis 1, the channels, are closer in memory than neighbours along any later axis.
    pub fn is_channels_last(&self) -> bool {
        let [_, channels, later @ ..] = &self.strides[..] else { return false };
        let nearest = later.iter().map(|stride| stride.abs()).filter(|&stride| stride != 0).min();
        *channels != 0 && nearest.is_some_and(|nearest| channels.abs() < nearest)
    }

    /// These axes alone.
    pub fn along(&self, axes: Range<usize>) -> Self {
        self.permute(&axes.collect::<Dims>())
    }

    /// Repeats the elements to fill `shape`, aligned at the last axis.
    pub fn expand(&self, shape: &[usize]) -> Self {
        let mut strides: Strides = smallvec![0; shape.len() - self.rank()];
        strides.extend(self.axes().map(|(size, stride)| if size == 1 { 0 } else { stride }));
        Self { shape: Dims::from_slice(shape), strides, offset: self.offset }
    }

    /// Adds an axis before `axis`.
    pub fn insert_axis(&self, axis: usize, size: usize, stride: isize) -> Self {
        let mut layout = self.clone();
        layout.shape.insert(axis, size);
        layout.strides.insert(axis, if size == 1 { 0 } else { stride });
        layout
    }

    /// Keeps `count` elements of `axis`, `step` apart, from `start` on. A negative step walks backwards.
    pub fn slice(&self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        let mut layout = self.clone();
        layout.offset += start as isize * self.strides[axis];
        layout.shape[axis] = count;
        layout.strides[axis] = if count <= 1 { 0 } else { self.strides[axis] * step };
        layout
    }

    /// Reverses the elements along `axes`.
    pub fn flip(&self, axes: &[usize]) -> Self {
        let reverse = |layout: Self, &axis: &usize| {
            let size = layout.shape[axis];
            layout.slice(axis, size.saturating_sub(1), size, -1)
        };
        axes.iter().fold(self.clone(), reverse)
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let dense = Self::contiguous(shape);
        if self.is_empty() { Some(dense) } else { self.compose(&dense) }
    }

    /// Looks at this layout's elements through `outer`, whose addresses count them in row-major order.
    ///
    /// `outer` has no offset and no negative stride. The result is `None` when it is not affine: when a walk along one
    /// of `outer`'s axes would carry from one of this layout's runs into the next.
    pub fn compose(&self, outer: &Self) -> Option<Self> {
        let runs = self.runs();
        let mut reach: Dims = smallvec![0; runs.len()];
        let mut strides: Strides = smallvec![0; outer.rank()];
        for (composed, (size, stride)) in strides.iter_mut().zip(outer.axes()) {
            if size == 1 || stride == 0 {
                continue;
            }
            let (mut run, mut step) = (runs.len().checked_sub(1)?, stride as usize);
            while step >= runs[run].0 {
                if step % runs[run].0 != 0 {
                    return None;
                }
                step /= runs[run].0;
                run = run.checked_sub(1)?;
            }
            reach[run] += step * (size - 1);
            if reach[run] >= runs[run].0 {
                return None;
            }
            *composed = step as isize * runs[run].1;
        }
        Some(Self { shape: outer.shape.clone(), strides, offset: self.offset })
    }

    /// The size and stride of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The size and stride of the fewest axes that visit the same addresses in the same order.
    pub fn runs(&self) -> SmallVec<[(usize, isize); 5]> {
        let mut runs: SmallVec<[(usize, isize); 5]> = SmallVec::new();
        for (size, stride) in self.axes().filter(|&(size, _)| size != 1) {
            match runs.last_mut() {
                Some(run) if run.1 == stride * size as isize => *run = (run.0 * size, stride),
                _ => runs.push((size, stride)),
            }
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(layout: &Layout) -> Vec<isize> {
        layout.axes().fold(vec![layout.offset], |starts, (size, stride)| {
            starts.iter().flat_map(|start| (0..size as isize).map(move |i| start + i * stride)).collect()
        })
    }

    #[test]
    fn composition_addresses_what_two_lookups_would() {
        let base = Layout::contiguous(&[2, 3, 4]);
        let inners = [
            base.clone(),
            base.permute(&[2, 0, 1]),
            base.slice(2, 3, 4, -1),
            Layout::contiguous(&[4]).expand(&[2, 3, 4]),
            Layout::contiguous(&[2, 6, 4]).slice(1, 1, 3, 2),
        ];
        let outers = [
            Layout::contiguous(&[24]),
            Layout::contiguous(&[6, 4]).permute(&[1, 0]),
            Layout::contiguous(&[2, 2, 6]),
            Layout::contiguous(&[2, 3, 2, 2]).insert_axis(1, 5, 0),
        ];
        let mut composed = 0;
        for (inner, outer) in inners.iter().flat_map(|inner| outers.iter().map(move |outer| (inner, outer))) {
            let Some(layout) = inner.compose(outer) else { continue };
            let table = addresses(inner);
            let expected: Vec<_> = addresses(outer).iter().map(|&at| table[at as usize]).collect();
            assert_eq!(addresses(&layout), expected, "{inner:?} through {outer:?}");
            composed += 1;
        }
        assert_eq!(composed, 11);
    }

    #[test]
    fn only_views_of_a_whole_array_cover_it() {
        let base = Layout::contiguous(&[2, 3]);
        assert!(base.permute(&[1, 0]).insert_axis(1, 7, 0).covers(6));
        assert!(!base.slice(0, 0, 1, 1).covers(6));
        assert!(!base.slice(1, 2, 3, -1).covers(6));
    }

    #[test]
    fn a_flipped_view_spans_backwards_from_its_offset() {
        assert_eq!(Layout::contiguous(&[10]).slice(0, 7, 3, -2).span(), 3..8);
    }
}
