//! The sliding windows that convolution and pooling share. They are strides, so they copy nothing but padding.

use super::pad::Frame;
use crate::{Result, Tensor};

/// The windows along one axis: tap `j` of window `o` is at `start + o * stride + j * dilation`.
#[derive(Clone, Copy)]
pub struct Windows {
    pub count: usize,
    pub taps: usize,
    pub start: isize,
    pub stride: usize,
    pub dilation: usize,
}

/// What a user says about the windows along one axis.
pub struct Sliding {
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
    pub ceil_mode: bool,
}

impl Sliding {
    /// The windows along an axis of `size` elements, or why there are none.
    pub fn over(self, size: usize) -> Result<Windows, String> {
        let Self { kernel, stride, padding, dilation, ceil_mode } = self;
        if [kernel, stride, dilation].contains(&0) {
            return Err("the kernel's size, the stride and the dilation must be 1 or more".into());
        }
        let padded = padding.saturating_mul(2).saturating_add(size);
        if size == 0 || i32::try_from(padded).is_err() {
            return Err(format!("it cannot slide along {size} elements with a padding of {padding}"));
        }
        let extent = (kernel - 1).saturating_mul(dilation).saturating_add(1);
        // In ceiling mode the last window may hang over the end, provided that it starts before the padding does.
        let slack = padded.saturating_add(if ceil_mode { stride - 1 } else { 0 }).checked_sub(extent);
        let steps = slack.filter(|_| i32::try_from(extent).is_ok()).map(|slack| slack / stride);
        let steps = steps.ok_or_else(|| format!("a window that spans {extent} does not fit in {padded} elements"))?;
        let count = if ceil_mode && steps * stride >= size + padding { steps } else { steps + 1 };
        // A step that is never taken could be of any size, so it is replaced by one that overflows nothing.
        let (stride, dilation) = (if count > 1 { stride } else { extent }, if kernel > 1 { dilation } else { 1 });
        Ok(Windows { count, taps: kernel, start: -(padding as isize), stride, dilation })
    }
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

impl Tensor {
    /// Replaces each axis from `first` on by two, `[windows, taps]`. Taps outside the tensor read `fill`. Untracked.
    pub(crate) fn unfolded(&self, op: &'static str, first: usize, windows: &[Windows], fill: f64) -> Result<Tensor> {
        let frames =
            windows.iter().zip(first..).map(|(along, axis)| Frame { axis, start: along.start, size: along.reach() });
        let padded = self.framed(op, &frames.collect::<Vec<_>>(), fill)?;
        let layout = windows.iter().enumerate().rev().fold(padded.layout().clone(), |layout, (index, along)| {
            let axis = first + index;
            let between_taps = layout.strides[axis] * along.dilation as isize;
            layout.slice(axis, 0, along.count, along.stride as isize).insert_axis(axis + 1, along.taps, between_taps)
        });
        Tensor::checked_len(op, &layout.shape)?;
        Ok(padded.with_layout(layout))
    }
}
