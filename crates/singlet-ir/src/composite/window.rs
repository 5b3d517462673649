//! The sliding windows that convolution and pooling share. They are strides, so they copy nothing but padding.

use super::Frame;
use crate::View;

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
    pub(super) fn unfolded(&self, first: usize, windows: &[Windows], fill: f64) -> Self {
        let frame = |(along, axis): (&Windows, usize)| Frame { axis, start: along.start, size: along.reach() };
        let mut padded = self.framed(&windows.iter().zip(first..).map(frame).collect::<Vec<_>>(), fill);
        for (index, along) in windows.iter().enumerate().rev() {
            let axis = first + index;
            let between_taps = padded.layout.strides[axis] * along.dilation as isize;
            let starts = padded.layout.slice(axis, 0, along.count, along.stride as isize);
            padded.layout = starts.insert_axis(axis + 1, along.taps, between_taps);
        }
        padded
    }
}

/// The axes of `[batch, channels, height, width]` in the order in which they lie in memory.
pub(super) fn image_order(is_channels_last: bool) -> [usize; 4] {
    if is_channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] }
}
