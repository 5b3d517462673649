//! The sliding windows that convolution and pooling share. They are strides, so they copy nothing but padding.

use super::Frame;
use crate::{Layout, Target, View};

/// The windows along one axis: tap `j` of window `o` is at `start + o * stride + j * dilation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Windows {
    /// How many windows there are.
    pub count: usize,
    /// How many taps each has.
    pub taps: usize,
    /// Negative if there is padding.
    pub start: isize,
    /// From one window to the next.
    pub stride: usize,
    /// From one tap to the next.
    pub dilation: usize,
}

impl Windows {
    /// Each of `count` elements as a window of its own.
    pub fn singles(count: usize) -> Self {
        Self { count, taps: 1, start: 0, stride: 1, dilation: 1 }
    }

    /// How many positions one window spans.
    pub fn extent(self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// How many positions they all span.
    pub fn reach(self) -> usize {
        (self.count - 1) * self.stride + self.extent()
    }
}

impl View {
    /// Replaces each axis from `first` on by two, `[windows, taps]`. Taps outside the array read `fill`.
    ///
    /// A GPU drops those taps at no cost as it loads them, where a processor does better to pad a copy.
    pub(super) fn unfolded(&self, first: usize, windows: &[Windows], fill: f64, target: &Target) -> Self {
        // Only a whole array's ends are known to the plan, and the taps need indices although they are never stored.
        if target.is_hardware() && !self.is_empty() && self.is_dense() {
            let views = self.unfolded_with_masks(first, windows);
            if i32::try_from(views[0].layout.len()).is_ok() {
                let is_inside = views[1..].iter().map(|position| position.ge(0.0).and(position.lt(position.node.len)));
                return is_inside
                    .reduce(|a, b| a.and(b))
                    .map_or_else(|| views[0].clone(), |it| it.select(&views[0], fill));
            }
        }
        let frame = |(along, axis): (&Windows, usize)| Frame { axis, start: along.start, size: along.reach() };
        self.framed(&windows.iter().zip(first..).map(frame).collect::<Vec<_>>(), fill).windowed(first, windows)
    }

    /// The same as a view that reaches outside the array, and then its masks.
    pub(super) fn unfolded_with_masks(&self, first: usize, windows: &[Windows]) -> Vec<Self> {
        let axes = || windows.iter().zip(first..);
        let padded = axes().filter(|&(along, axis)| {
            along.start < 0 || along.start + along.reach() as isize > self.shape()[axis] as isize
        });
        let masks = padded.map(|(_, axis)| {
            let strides = (0..self.rank()).map(|other| isize::from(other == axis)).collect();
            View::iota(&[self.shape()[axis]]).with_layout(Layout { shape: self.shape().into(), strides, offset: 0 })
        });
        let unfold = |mut view: Self| {
            view.layout.offset += axes().map(|(along, axis)| along.start * view.layout.strides[axis]).sum::<isize>();
            view.windowed(first, windows)
        };
        [self.clone()].into_iter().chain(masks).map(unfold).collect()
    }

    /// The windows of an array whose first element is their first tap.
    fn windowed(mut self, first: usize, windows: &[Windows]) -> Self {
        for (index, along) in windows.iter().enumerate().rev() {
            let axis = first + index;
            let between_taps = self.layout.strides[axis] * along.dilation as isize;
            let starts = self.layout.slice(axis, 0, along.count, along.stride as isize);
            self.layout = starts.insert_axis(axis + 1, along.taps, between_taps);
        }
        self
    }
}

/// The axes of `[batch, channels, height, width]` in the order in which they lie in memory.
pub(super) fn image_order(is_channels_last: bool) -> [usize; 4] {
    if is_channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] }
}
