//! What a framework that owns strides and storages of its own needs from a tensor. `singlet-torch` is built on these,
//! and they are no part of the promised API. All results are untracked.

use singlet_ir::{Layout, Pointwise};
use singlet_plan::Unsupported;

use super::Known;
use crate::{DType, Device, Error, Reading, Result, Tensor};

#[doc(hidden)]
impl Tensor {
    /// A tensor with these little-endian elements. Truth values take four bytes.
    pub fn from_raw_bytes(bytes: &[u8], dtype: DType, shape: &[usize], device: &Device) -> Result<Tensor> {
        Tensor::from_bytes(bytes, dtype, shape, device)
    }

    /// A view of this tensor's elements, which `strides` and `offset` count in row-major order. `None` if it would take a
    /// copy, which it never does of a [`contiguous`](Self::contiguous) tensor.
    pub fn strided(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Option<Tensor>> {
        let mut outer = self.region(shape, strides, offset)?;
        if self.layout().is_contiguous() {
            outer.offset += self.layout().offset;
            return Ok(Some(self.with_layout(outer)));
        }
        Ok(through(self.layout(), &outer).map(|layout| self.with_layout(layout)))
    }

    /// A row-major copy of this tensor with `values` in place of such a view, no two of whose elements may be the same.
    pub fn strided_update(&self, strides: &[usize], offset: usize, values: &Tensor) -> Result<Tensor> {
        let region = self.region(values.shape(), strides, offset)?;
        let is_whole = self.layout().is_contiguous() && self.len() == self.view.node.len;
        let base = if is_whole { self.detach() } else { self.copied() };
        Ok(base.overwrite(|_| region, &values.detach().cast(self.dtype())))
    }

    fn region(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Layout> {
        let len = Tensor::checked_len("strided", shape)?;
        let steps = shape.iter().zip(strides).map(|(&size, &stride)| if size > 1 { stride as isize } else { 0 });
        let layout = Layout { shape: shape.into(), strides: steps.collect(), offset: offset as isize };
        if strides.len() != shape.len() || len == 0 || layout.span().end > self.len() as isize {
            return Err(Tensor::refuse("strided", &[self], "the view is empty, or reaches outside the tensor"));
        }
        Ok(layout)
    }

    /// This tensor or, if it is a small part of an array, a copy that does not keep the rest in memory.
    pub fn compacted(&self) -> Tensor {
        if self.view.node.len > 2 * self.len() { self.copied() } else { self.detach() }
    }

    /// These integers, on the caller's word that they are from 0 to below `size`. Ops then need not check them.
    pub fn trusted_below(&self, size: usize) -> Tensor {
        Tensor { known: Known::Range(0, size.max(1) as i32 - 1), ..self.detach() }
    }

    /// This tensor, as one that is an error to read if any of `failures` is true.
    pub fn invalid_where(&self, failures: &Tensor, op: &'static str, reason: &str) -> Result<Tensor> {
        self.detach().failing_if(failures, Error::Value { op, reason: reason.into() })
    }

    /// A tensor that holds no memory and has this one's checks, unless all those are known to have passed.
    pub fn unread_checks(&self) -> Option<Tensor> {
        self.checks.flags().next().map(|_| self.zeros_shaped(&[]))
    }

    /// Waits for the checks, which have been flushed, and fails as a read would.
    pub fn verify_checks(&self) -> Result<()> {
        self.checks.verify()
    }

    /// C's `fmod`, of two f32 or f64 tensors.
    pub fn fmod(&self, other: &Tensor) -> Result<Tensor> {
        Tensor::require_broadcast("fmod", &[self, other])?;
        if self.dtype() != other.dtype() || !matches!(self.dtype(), DType::F32 | DType::F64) {
            return Err(Tensor::refuse("fmod", &[self, other], "both must be f32, or both f64"));
        }
        Ok(Tensor::map(Pointwise::Fmod, &[self, other], self.dtype()))
    }
}

/// [`Layout::compose`] for an `outer` that has an offset.
fn through(inner: &Layout, outer: &Layout) -> Option<Layout> {
    let (mut composed, runs) = (inner.compose(&Layout { offset: 0, ..outer.clone() })?, inner.runs());
    // The first and the last address are split into a coordinate along each run. No walk may carry between those.
    let (mut first, mut reach) = (outer.offset as usize, outer.span().len() - 1);
    for &(size, stride) in runs.iter().rev() {
        if first % size + reach % size >= size {
            return None;
        }
        composed.offset += (first % size) as isize * stride;
        (first, reach) = (first / size, reach / size);
    }
    Some(composed)
}

#[doc(hidden)]
impl Reading {
    /// Waits for the elements, and returns them as [`Tensor::from_raw_bytes`] takes them.
    pub fn raw_bytes(&self) -> Result<Vec<u8>> {
        self.bytes()
    }
}

#[doc(hidden)]
impl Device {
    /// Counts an op that was done on the CPU by other means, or fails if the fallback policy is `deny`.
    pub fn count_fallback(&self, op: &'static str, dtype: DType, reason: String, bytes: usize) -> Result<()> {
        let unsupported = Unsupported { op, dtype, reason };
        self.executor().admit_fallback(&unsupported)?;
        self.executor().count_fallback(&unsupported, bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_strided_view_reads_what_it_would_of_a_copy() -> Result<()> {
        let numbers = Tensor::arange(24, &Device::cpu())?.reshape([2, 3, 4])?;
        let mut views = 0;
        for base in [numbers.permute([2, 0, 1])?, numbers.flip(1)?, numbers.narrow(2, 1, 3)?] {
            let copy = base.contiguous();
            for (strides, offset) in
                [[1, 0], [2, 1], [3, 1], [6, 1], [6, 3]].into_iter().flat_map(|s| (0..8).map(move |o| (s, o)))
            {
                let Some(view) = base.strided(&[2, 2], &strides, offset)? else { continue };
                let expected = copy.strided(&[2, 2], &strides, offset)?.expect("it is contiguous");
                assert_eq!(view.to_vec::<i32>()?, expected.to_vec::<i32>()?, "{strides:?} from {offset}");
                views += 1;
            }
        }
        assert!(views > 20, "only {views} were views");
        assert!(numbers.strided(&[2], &[20], 4).is_err());
        Ok(())
    }

    #[test]
    fn a_strided_update_writes_only_its_region() -> Result<()> {
        let base = Tensor::arange(6, &Device::cpu())?.reshape([2, 3])?.transpose(0, 1)?;
        let updated = base.strided_update(&[3], 1, &Tensor::from_slice(&[-1, -2], &[2], base.device())?)?;
        assert_eq!(updated.to_vec::<i32>()?, [0, -1, 1, 4, -2, 5]);
        Ok(())
    }
}
