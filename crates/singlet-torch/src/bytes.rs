//! Between a value on the device and its elements as PyTorch has them on the host.

use pyo3::Python;
use singlet::{DType, Tensor, bf16, f16};

use crate::bounds::Bounds;
use crate::dtype::Dtype;
use crate::error::{Result, decline, out_of_memory};
use crate::value::Value;
use crate::{device, flush};

/// Where `vec![0; len]` would abort, this is an error.
pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| out_of_memory(format!("the host cannot hold {len} more bytes")))?;
    bytes.resize(len, 0);
    Ok(bytes)
}

/// The number that one element's bytes stand for, if an f64 holds it exactly.
pub fn to_number(element: &[u8], dtype: Dtype) -> Result<f64> {
    use bytemuck::pod_read_unaligned as read;
    Ok(match dtype {
        Dtype::F16 => read::<f16>(element).into(),
        Dtype::BF16 => read::<bf16>(element).into(),
        Dtype::F32 => read::<f32>(element).into(),
        Dtype::F64 => read(element),
        Dtype::Other(_) => return decline("Singlet has no such dtype"),
        _ => to_integer(element, dtype)?.into(),
    })
}

#[inline]
fn to_integer(element: &[u8], dtype: Dtype) -> Result<i32> {
    use bytemuck::pod_read_unaligned as read;
    match dtype {
        Dtype::Bool if element[0] > 1 => decline("a storage is viewed as another dtype"),
        Dtype::Bool | Dtype::U8 => Ok(element[0].into()),
        Dtype::I8 => Ok(element[0].cast_signed().into()),
        Dtype::I16 => Ok(read::<i16>(element).into()),
        Dtype::I32 => Ok(read(element)),
        _ => i32::try_from(read::<i64>(element))
            .or_else(|_| decline("an int64 needs more than the 32 bits that the device gives an integer")),
    }
}

/// Uploads row-major elements. It declines those that the device cannot hold.
pub fn to_value(bytes: &[u8], dtype: Dtype, shape: &[usize]) -> Result<Value> {
    let (stored, device) = (dtype.stored()?, device::get()?);
    if bytes.len() == dtype.bytes() {
        // A NaN may be the bits of something else, which a constant would lose.
        let number = to_number(bytes, dtype)?;
        if !number.is_nan() {
            return Value::full(shape, number, dtype);
        }
    }
    if dtype.is_float() {
        return Ok(Value::new(Tensor::from_raw_bytes(bytes, stored, shape, device)?, dtype));
    }
    let mut widened = zeroed(bytes.len() / dtype.bytes() * 4)?;
    let (mut low, mut high) = (i32::MAX, i32::MIN);
    for (wide, element) in widened.as_chunks_mut().0.iter_mut().zip(bytes.chunks_exact(dtype.bytes())) {
        let integer = to_integer(element, dtype)?;
        (low, high, *wide) = (low.min(integer), high.max(integer), integer.to_le_bytes());
    }
    let tensor = Tensor::from_raw_bytes(&widened, stored, shape, device)?;
    Ok(Value::new(tensor, dtype).within(Bounds::new(low.min(high).into(), high.into())))
}

/// Computes a value, and downloads its elements in row-major order.
pub fn of_value(py: Python<'_>, value: &Value) -> Result<Vec<u8>> {
    let Some(number) = value.number else { return narrowed(flush::read(py, value)?, value.dtype) };
    let element = match value.dtype.stored()? {
        DType::F16 => f16::from_f64(number).to_le_bytes().to_vec(),
        DType::BF16 => bf16::from_f64(number).to_le_bytes().to_vec(),
        DType::F32 => (number as f32).to_le_bytes().to_vec(),
        DType::F64 => number.to_le_bytes().to_vec(),
        _ => (number as i64).to_le_bytes()[..value.dtype.bytes()].to_vec(),
    };
    let mut bytes = zeroed(value.len() * element.len())?;
    bytes.chunks_exact_mut(element.len()).for_each(|place| place.copy_from_slice(&element));
    Ok(bytes)
}

fn narrowed(stored: Vec<u8>, dtype: Dtype) -> Result<Vec<u8>> {
    if dtype.is_float() || dtype == Dtype::I32 {
        return Ok(stored);
    }
    let width = dtype.bytes();
    let mut bytes = zeroed(stored.len() / 4 * width)?;
    for (element, &wide) in bytes.chunks_exact_mut(width).zip(stored.as_chunks().0) {
        element.copy_from_slice(&i64::from(i32::from_le_bytes(wide)).to_le_bytes()[..width]);
    }
    Ok(bytes)
}
