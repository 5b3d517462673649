//! Checks the sliding windows of a convolution or a pooling op.

use singlet_ir::composite::Windows;

use crate::{Result, Tensor};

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

impl Tensor {
    /// Checks that these images can be padded for the `windows`, and that their taps can be counted.
    pub(super) fn require_room_for_windows(&self, op: &'static str, [down, across]: [Windows; 2]) -> Result<()> {
        let (samples, channels) = (self.shape()[0], self.shape()[1]);
        Tensor::checked_len(op, &[samples, channels, down.reach(), across.reach()])?;
        Tensor::checked_len(op, &[samples, channels, down.count, across.count])?;
        Tensor::checked_len(op, &[down.count, down.taps])?;
        Tensor::checked_len(op, &[across.count, across.taps]).map(drop)
    }
}
