//! Copies between a tensor on the device and a dense one on the host that has its shape and dtype.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::dlpack::{self, Description, Place};
use crate::dtype::Dtype;
use crate::error::{Failure, Result, runtime_error};
use crate::geometry::Geometry;
use crate::storage::{self, Contents, Found};
use crate::{access, bytes};

/// Describes the two tensors, with the axes of the device's in the order in which the host's lie in memory.
fn pair(host: &Bound<'_, PyAny>, device: &Bound<'_, PyAny>) -> Result<(Description, Description)> {
    let (host, mut device) = (dlpack::describe(host)?, dlpack::describe(device)?);
    let is_alike = host.dtype == device.dtype && host.geometry.shape == device.geometry.shape;
    let is_readable = host.geometry.len() == 0 || (host.address != 0 && host.geometry.is_dense());
    if (host.place, device.place) != (Place::Host, Place::Device) || !is_alike || !is_readable {
        return runtime_error("a transfer needs a dense tensor on the CPU, and one of its shape and dtype on singlet");
    }
    if let Some(order) = host.geometry.order() {
        device.geometry = device.geometry.permuted(&order);
    }
    Ok((host, device))
}

/// The bytes of a dense tensor on the host.
pub fn host_bytes<'a>(_: &'a Bound<'_, PyAny>, host: &Description) -> &'a [u8] {
    let start = std::ptr::with_exposed_provenance(host.address);
    // SAFETY: callers have checked that the tensor is dense, on the host and has an address. The borrow keeps it alive.
    unsafe { std::slice::from_raw_parts(start, host.geometry.len() * host.dtype.bytes()) }
}

pub fn upload(source: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> Result<()> {
    let (py, (host, device)) = (source.py(), pair(source, target)?);
    if host.geometry.len() == 0 {
        return Ok(());
    }
    let (elements, storage) = (host_bytes(source, &host), device.storage()?);
    // Storages are copied as bytes, whatever they hold, so those wait on the host until their dtype is known.
    let holds_bytes = matches!(&storage.contents, Contents::Device(value) if value.dtype == Dtype::U8);
    if host.dtype != Dtype::U8 || holds_bytes {
        match bytes::to_value(elements, host.dtype, &device.geometry.shape) {
            Ok(value) => return access::write(py, &device, value),
            Err(failure) => drop(failure.into_reason()?),
        }
    }
    if device.covers(&storage) {
        return write_bytes(
            py,
            &Found { contents: Contents::Blank, ..storage },
            &device.geometry,
            host.dtype,
            elements,
        );
    }
    write_bytes(py, &storage, &device.geometry, host.dtype, elements)
}

pub fn download(source: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> Result<()> {
    let elements = elements_of(source.py(), &pair(target, source)?.1)?;
    // Other threads ran during the wait, and one could have resized the target.
    let (host, _) = pair(target, source)?;
    if !elements.is_empty() && elements.len() == host.geometry.len() * host.dtype.bytes() {
        let start = std::ptr::with_exposed_provenance_mut(host.address);
        // SAFETY: the target is alive, dense and on the host, and has this many bytes.
        unsafe { std::ptr::copy_nonoverlapping(elements.as_ptr(), start, elements.len()) };
    }
    Ok(())
}

/// The elements of a tensor on the device, in row-major order.
pub fn elements_of(py: Python<'_>, tensor: &Description) -> Result<Vec<u8>> {
    let width = tensor.dtype.bytes();
    if tensor.address == 0 || tensor.geometry.len() == 0 {
        return bytes::zeroed(tensor.geometry.len().saturating_mul(width));
    }
    let storage = tensor.storage()?;
    if matches!(&storage.contents, Contents::Device(value) if value.dtype == tensor.dtype) {
        match access::read(tensor) {
            Ok(value) => return bytes::of_value(py, &value),
            Err(Failure::Declined(_)) => {}
            Err(failure) => return Err(failure),
        }
    }
    let (all, mut end) = (all_bytes(py, &storage)?, 0);
    let mut elements = bytes::zeroed(tensor.geometry.len().saturating_mul(width))?;
    tensor.geometry.for_each_run(|start, len| {
        elements[end..][..len * width].copy_from_slice(&all[storage.byte_offset + start * width..][..len * width]);
        end += len * width;
    });
    Ok(elements)
}

pub fn all_bytes(py: Python<'_>, storage: &Found) -> Result<Arc<Vec<u8>>> {
    match &storage.contents {
        Contents::Blank => bytes::zeroed(storage.bytes).map(Arc::new),
        Contents::Device(value) => bytes::of_value(py, value).map(Arc::new),
        Contents::Host(bytes) => Ok(bytes.clone()),
    }
}

/// Writes row-major elements to a region of a storage, which then waits on the host until a kernel reads it.
pub fn write_bytes(py: Python<'_>, storage: &Found, region: &Geometry, dtype: Dtype, elements: &[u8]) -> Result<()> {
    let (mut all, width, mut end) = (Arc::unwrap_or_clone(all_bytes(py, storage)?), dtype.bytes(), 0);
    region.for_each_run(|start, len| {
        all[storage.byte_offset + start * width..][..len * width].copy_from_slice(&elements[end..][..len * width]);
        end += len * width;
    });
    storage::replace(storage.slot, Contents::Host(all.into()));
    Ok(())
}
