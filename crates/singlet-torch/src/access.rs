//! Reading and writing a tensor on the device, by laying its strides over the value in its slot.

use pyo3::prelude::*;
use singlet::Tensor;

use crate::dlpack::{self, Description};
use crate::dtype::Dtype;
use crate::error::{Result, decline, runtime_error};
use crate::geometry::{Geometry, signed};
use crate::storage::{self, Contents, Found, Lease};
use crate::value::Value;
use crate::{bytes, device, transfer};

impl Description {
    pub fn storage(&self) -> Result<Found> {
        storage::find(self.address, self.geometry.span().saturating_mul(self.dtype.bytes()))
    }

    /// Whether the tensor has each byte of its storage once.
    pub fn covers(&self, storage: &Found) -> bool {
        self.geometry.len() * self.dtype.bytes() == storage.bytes && self.geometry.is_dense()
    }
}

/// The whole of a storage as elements of `dtype`.
fn elements(storage: &Found, dtype: Dtype) -> Result<Value> {
    let is_aligned = [storage.bytes, storage.byte_offset].iter().all(|bytes| bytes.is_multiple_of(dtype.bytes()));
    match &storage.contents {
        Contents::Blank if is_aligned => Value::full(&[storage.bytes / dtype.bytes()], 0.0, dtype),
        Contents::Device(value) if is_aligned && value.dtype == dtype => Ok(value.clone()),
        // Bytes are how storages are loaded and assembled, so they become what they are first read as.
        Contents::Host(_) | Contents::Device(Value { dtype: Dtype::U8, .. }) if is_aligned => {
            dtype.stored()?;
            let raw = Python::attach(|py| transfer::all_bytes(py, storage))?;
            let value = bytes::to_value(&raw, dtype, &[raw.len() / dtype.bytes()])?;
            storage::replace(storage.slot, Contents::Device(value.clone()));
            Ok(value)
        }
        _ => decline("a storage is viewed as another dtype"),
    }
}

pub fn read(tensor: &Description) -> Result<Value> {
    let Description { address, dtype, ref geometry, .. } = *tensor;
    // Beside empty tensors, autograd's efficient zeros have no address.
    if address == 0 || geometry.len() == 0 {
        return Value::full(&geometry.shape, 0.0, dtype);
    }
    let storage = tensor.storage()?;
    let mut whole = elements(&storage, dtype)?;
    let view = |whole: &Tensor| whole.strided(&geometry.shape, &geometry.strides, storage.byte_offset / dtype.bytes());
    let tensor = match view(&whole)? {
        Some(tensor) => tensor,
        None => {
            whole.tensor = whole.contiguous();
            storage::replace(storage.slot, Contents::Device(whole.clone()));
            view(&whole)?.expect("any strides can be laid over a row-major tensor")
        }
    };
    Ok(Value { tensor, order: geometry.order(), ..whole })
}

/// The contents of a storage that holds nothing but `value`, with its axes in `order`.
fn contents_of(value: Value, order: Option<&[usize]>) -> Result<Contents> {
    let tensor = order.map_or(Ok(value.tensor.clone()), |order| value.permute(signed(order)))?;
    // Otherwise the clone of one row would keep a whole matrix in memory.
    let tensor = if value.number.is_some() { tensor } else { tensor.compacted() };
    Ok(Contents::Device(Value { tensor, order: None, ..value }))
}

/// Gives a tensor the elements of `value`, which has its shape and dtype.
pub fn write(py: Python<'_>, tensor: &Description, value: Value) -> Result<()> {
    if value.is_empty() {
        return Ok(());
    }
    let storage = tensor.storage()?;
    if tensor.covers(&storage) {
        storage::replace(storage.slot, contents_of(value, tensor.geometry.order().as_deref())?);
        return Ok(());
    }
    let (region, value) = without_repeats(&tensor.geometry, value)?;
    match elements(&storage, tensor.dtype) {
        Ok(whole) if region.is_disjoint() => {
            let updated = whole.strided_update(&region.strides, storage.byte_offset / tensor.dtype.bytes(), &value)?;
            let updated = Value::new(updated, tensor.dtype).within(whole.bounds.union(value.bounds));
            storage::replace(storage.slot, Contents::Device(updated));
            Ok(())
        }
        other => {
            let reason = other.map_or_else(|failure| failure.into_reason(), |_| Ok("the elements overlap".into()))?;
            device::count_fallback(py, "copy_", tensor.dtype, reason.into(), storage.bytes)?;
            transfer::write_bytes(py, &storage, &region, tensor.dtype, &bytes::of_value(py, &value)?)
        }
    }
}

/// Drops the axes along which a region is broadcast. Only a value that is broadcast too can be written there.
fn without_repeats(region: &Geometry, mut value: Value) -> Result<(Geometry, Value)> {
    let mut region = region.clone();
    for axis in 0..region.shape.len() {
        if region.shape[axis] > 1 && region.strides[axis] == 0 {
            if value.strides()[axis] != 0 {
                return runtime_error(
                    "unsupported operation: more than one element of the written-to tensor refers to a single memory \
                     location. Please clone() the tensor before performing the operation.",
                );
            }
            region.shape[axis] = 1;
            value.tensor = value.narrow(axis as isize, 0, 1)?;
        }
    }
    Ok((region, value))
}

/// A new `torch.Tensor` that holds `value`.
pub fn create(py: Python<'_>, value: Value) -> Result<Bound<'_, PyAny>> {
    let (order, dtype) = (value.order.clone(), value.dtype);
    let geometry = Geometry::dense(value.shape(), order.as_deref());
    let lease = Lease::new(value.len() * dtype.bytes(), contents_of(value, order.as_deref())?)?;
    dlpack::wrap(py, lease, dtype, &geometry)
}

/// A new `torch.Tensor` that takes no memory until it is written.
pub fn blank<'py>(py: Python<'py>, geometry: &Geometry, dtype: Dtype) -> Result<Bound<'py, PyAny>> {
    device::get()?;
    let lease = Lease::new(geometry.span().saturating_mul(dtype.bytes()), Contents::Blank)?;
    dlpack::wrap(py, lease, dtype, geometry)
}

/// Bytes at the address of a storage, and at least `size` of them, so that its old views stay aliases of the new.
pub fn grown(py: Python<'_>, address: usize, size: usize) -> Result<Bound<'_, PyAny>> {
    let storage = storage::find(address, 0)?;
    let size = size.max(storage.bytes);
    let contents = match &storage.contents {
        Contents::Blank => Contents::Blank,
        Contents::Device(value) if size.is_multiple_of(value.dtype.bytes()) => {
            let zeros = Value::full(&[(size - storage.bytes) / value.dtype.bytes()], 0.0, value.dtype)?;
            let longer = Tensor::cat(&[&value.reshape([-1])?, &zeros.tensor], 0)?;
            Contents::Device(Value::new(longer, value.dtype).within(value.bounds.union(zeros.bounds)))
        }
        _ => {
            let mut longer = bytes::zeroed(size)?;
            longer[..storage.bytes].copy_from_slice(&transfer::all_bytes(py, &storage)?);
            Contents::Host(longer.into())
        }
    };
    dlpack::wrap(py, Lease::grown(storage.slot, size, contents)?, Dtype::U8, &Geometry::dense(&[size], None))
}
