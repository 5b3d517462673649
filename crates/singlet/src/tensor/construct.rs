use singlet_ir::View;

use super::{Checks, Known};
use crate::{DType, Device, Element, Result, Tensor};

impl Tensor {
    /// A tensor with these elements, in row-major order.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize], device: &Device) -> Result<Tensor> {
        let bytes = T::encode(values).map_err(|value| {
            Tensor::refuse("from_slice", &[], format!("{value} does not fit in the 32 bits of an integer tensor"))
        })?;
        Tensor::from_bytes(&bytes, T::DTYPE, shape, device)
    }

    /// A tensor in which every element is `value`. It takes no memory until it has to.
    pub fn full(shape: &[usize], value: f64, dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::checked_len("full", shape)?;
        if dtype == DType::I32 && f64::from(value as i32) != value.trunc() {
            return Err(Tensor::refuse("full", &[], format!("{value} does not fit in {dtype}")));
        }
        Ok(Tensor::generated(View::constant(value, dtype).broadcast(shape), device))
    }

    /// A tensor of zeros.
    pub fn zeros(shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::full(shape, 0.0, dtype, device)
    }

    /// A tensor of ones.
    pub fn ones(shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        Tensor::full(shape, 1.0, dtype, device)
    }

    /// The integers from 0 up to, but not including, `end`.
    pub fn arange(end: usize, device: &Device) -> Result<Tensor> {
        Tensor::checked_len("arange", &[end])?;
        Ok(Tensor { known: Known::Range(0, end.max(1) as i32 - 1), ..Tensor::generated(View::iota(&[end]), device) })
    }

    /// The identity matrix of `size` rows.
    pub fn eye(size: usize, dtype: DType, device: &Device) -> Result<Tensor> {
        let positions = Tensor::arange(size, device)?;
        Ok(positions.unsqueeze(1)?.eq(&positions)?.cast(dtype))
    }

    /// A tensor with these little-endian elements. Truth values take four bytes.
    pub(crate) fn from_bytes(bytes: &[u8], dtype: DType, shape: &[usize], device: &Device) -> Result<Tensor> {
        let (len, given) = (Tensor::checked_len("from_slice", shape)?, bytes.len() / dtype.bytes());
        if len != given {
            return Err(Tensor::refuse(
                "from_slice",
                &[],
                format!("the shape {shape:?} has {len} elements, but {given} were given"),
            ));
        }
        if len == 0 {
            return Tensor::zeros(shape, dtype, device);
        }
        let integers = || bytes.as_chunks().0.iter().map(|&element| i32::from_le_bytes(element));
        let range = (dtype == DType::I32).then(|| integers().min().zip(integers().max())).flatten();
        let view = View::whole(device.executor().upload(dtype, bytes)?, shape);
        let known = range.map_or(Known::Nothing, |(least, greatest)| Known::Range(least, greatest));
        Ok(Tensor { view, device: device.clone(), checks: Checks::default(), known, record: None })
    }

    /// A tensor with no axes, on this one's device.
    pub(crate) fn constant(&self, value: f64, dtype: DType) -> Tensor {
        Tensor::generated(View::constant(value, dtype), &self.device)
    }

    /// Zeros of this tensor's dtype that depend on it, in the sense that its checks hold for them too.
    pub(crate) fn zeros_shaped(&self, shape: &[usize]) -> Tensor {
        self.constant(0.0, self.dtype()).broadcast(shape).with_checks_of(self)
    }

    /// Room for a tensor like this one, whose axes lie in memory in `order`. Every element must be overwritten.
    pub(crate) fn blank(&self, shape: &[usize], order: &[usize]) -> Tensor {
        Tensor::generated(View::blank(shape, order, self.dtype()), &self.device)
    }

    /// A view that rests on no tensor.
    pub(crate) fn generated(view: View, device: &Device) -> Tensor {
        Tensor { view, device: device.clone(), checks: Checks::default(), known: Known::Nothing, record: None }
    }
}
