//! Ops that surround, crop or mask a tensor with a constant.

use singlet_ir::Dims;
use singlet_ir::composite::Frame;

use crate::{Result, Tensor};

impl Tensor {
    /// Pads with `value`. As in PyTorch, `amounts` holds `[before, after]` for the last axis, then for the one before
    /// it, and so on. A negative amount crops.
    pub fn pad(&self, amounts: &[isize], value: f64) -> Result<Tensor> {
        let refuse = |why: &str| Tensor::refuse("pad", &[self], format!("it cannot be padded by {amounts:?}: {why}"));
        let (pairs, odd) = amounts.as_chunks();
        if !odd.is_empty() || pairs.len() > self.rank() {
            return Err(refuse("the amounts must come in pairs, at most one for each axis"));
        }
        let frames = pairs.iter().zip((0..self.rank()).rev()).map(|(&[before, after], axis)| {
            let kept = self.shape()[axis].checked_add_signed(before.min(0).saturating_add(after.min(0)));
            let kept = kept.ok_or_else(|| refuse("that crops more than there is"))?;
            let size = kept.saturating_add_signed(before.max(0)).saturating_add_signed(after.max(0));
            Ok(Frame { axis, start: -before, size })
        });
        self.framed(&frames.collect::<Result<Vec<_>>>()?, value)
    }

    /// Keeps `[i, j]` of the last two axes where `j - i <= diagonal`, and writes 0 elsewhere.
    pub fn tril(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle("tril", diagonal, |offsets, diagonal| offsets.le(diagonal))
    }

    /// Keeps `[i, j]` of the last two axes where `j - i >= diagonal`, and writes 0 elsewhere.
    pub fn triu(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle("triu", diagonal, |offsets, diagonal| offsets.ge(diagonal))
    }

    fn triangle(&self, op: &'static str, diagonal: isize, keeps: fn(&Tensor, i32) -> Result<Tensor>) -> Result<Tensor> {
        let rows = self.rank().checked_sub(2).ok_or_else(|| Tensor::refuse(op, &[self], "it needs two axes"))?;
        let offsets = self.positions(rows + 1)?.sub(self.positions(rows)?)?;
        keeps(&offsets, diagonal.clamp(i32::MIN as isize, i32::MAX as isize) as i32)?.select(self, false)
    }

    /// See [`View::framed`](singlet_ir::View::framed).
    fn framed(&self, frames: &[Frame], fill: f64) -> Result<Tensor> {
        let mut shape = Dims::from_slice(self.shape());
        frames.iter().for_each(|frame| shape[frame.axis] = frame.size);
        Tensor::checked_len("pad", &shape)?;
        let inverse: Vec<Frame> = frames
            .iter()
            .map(|&Frame { axis, start, .. }| Frame { axis, start: -start, size: self.shape()[axis] })
            .collect();
        let framed = Tensor::derived(self.view().framed(frames, fill), &[self]);
        Ok(framed.with_gradient(self, [], move |g, []| g.framed(&inverse, 0.0)))
    }
}
