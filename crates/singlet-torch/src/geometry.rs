//! A tensor's sizes and strides as PyTorch has them, which need not be how its elements lie on the device.

use std::cmp::Reverse;

#[derive(Clone)]
pub struct Geometry {
    pub shape: Vec<usize>,
    /// In elements.
    pub strides: Vec<usize>,
}

/// The order of the axes of a channels-last tensor, from the slowest to the fastest.
pub fn channels_last_order(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

pub fn signed(axes: &[usize]) -> Vec<isize> {
    axes.iter().map(|&axis| axis as isize).collect()
}

impl Geometry {
    /// With no gaps, and the axes in `order` from the slowest to the fastest. `None` is row-major.
    pub fn dense(shape: &[usize], order: Option<&[usize]>) -> Self {
        let (mut strides, mut step) = (vec![0; shape.len()], 1_usize);
        for place in (0..shape.len()).rev() {
            let axis = order.map_or(place, |order| order[place]);
            strides[axis] = step;
            step = step.saturating_mul(shape[axis].max(1));
        }
        Self { shape: shape.into(), strides }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &size| len.saturating_mul(size))
    }

    /// The number of elements from the first to the last, both included.
    pub fn span(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        self.moving().fold(1, |span, (size, stride)| span.saturating_add((size - 1).saturating_mul(stride)))
    }

    /// The axes from the slowest to the fastest, unless that is row-major. Those that do not move keep their places.
    pub fn order(&self) -> Option<Vec<usize>> {
        let moves = |axis: &usize| self.shape[*axis] > 1 && self.strides[*axis] > 0;
        let moving = || (0..self.shape.len()).filter(moves);
        if moving().is_sorted_by_key(|axis| Reverse(self.strides[axis])) {
            return None;
        }
        let mut sorted: Vec<usize> = moving().collect();
        sorted.sort_by_key(|&axis| Reverse(self.strides[axis]));
        let mut sorted = sorted.into_iter();
        Some(
            (0..self.shape.len()).map(|axis| if moves(&axis) { sorted.next().unwrap_or(axis) } else { axis }).collect(),
        )
    }

    /// Whether each axis steps over all the faster ones, which proves that no two elements share an address.
    pub fn is_disjoint(&self) -> bool {
        let mut axes: Vec<_> = self.moving().collect();
        axes.sort_by_key(|&(_, stride)| stride);
        axes.iter().try_fold(1, |span, &(size, stride)| (stride >= span).then(|| span + (size - 1) * stride)).is_some()
    }

    /// Whether the elements fill a range of addresses, each once.
    pub fn is_dense(&self) -> bool {
        self.span() == self.len() && self.is_disjoint()
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        let permute = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect();
        Self { shape: permute(&self.shape), strides: permute(&self.strides) }
    }

    /// Calls `visit` with the start and the length of each run of neighbouring elements, in row-major order.
    pub fn for_each_run(&self, mut visit: impl FnMut(usize, usize)) {
        if self.shape.contains(&0) {
            return;
        }
        let (mut outer, mut run): (Vec<_>, _) = (self.moving().collect(), 1);
        while let Some((size, _)) = outer.pop_if(|(_, stride)| *stride == run) {
            run *= size;
        }
        for index in 0..self.len() / run {
            let step = |(rest, start), &(size, stride): &(usize, usize)| (rest / size, start + rest % size * stride);
            visit(outer.iter().rfold((index, 0), step).1, run);
        }
    }

    /// The size and the stride of each axis that has several elements.
    fn moving(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|&(size, _)| size > 1)
    }
}
