//! Reads and makes `torch.Tensor`s through DLPack's table of C functions, which is all that ties this crate to PyTorch.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::OnceLock;

use pyo3::ffi;
use pyo3::prelude::*;

use crate::dtype::Dtype;
use crate::error::{Result, decline, runtime_error};
use crate::geometry::Geometry;
use crate::storage::Lease;

const MAJOR_VERSION: u32 = 1;
const CPU: i32 = 1;
/// `kDLExtDev`, which PyTorch takes for its PrivateUse1 device.
const EXTENSION: i32 = 12;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    pub const fn new(code: u8, bits: u8) -> Self {
        Self { code, bits, lanes: 1 }
    }

    pub fn bytes(self) -> usize {
        (usize::from(self.bits) * usize::from(self.lanes)).div_ceil(8)
    }
}

#[repr(C)]
struct DLTensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`, followed by what it keeps alive.
#[repr(C)]
struct Managed {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    flags: u64,
    tensor: DLTensor,
    sizes_and_strides: Vec<i64>,
    lease: Lease,
}

/// The start of `DLPackExchangeAPI`. Pointers that are not used are kept as integers.
#[repr(C)]
#[derive(Clone, Copy)]
struct Table {
    version: [u32; 2],
    unused: [usize; 3],
    to_object: Option<unsafe extern "C" fn(*mut c_void, *mut *mut ffi::PyObject) -> c_int>,
    describe: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut DLTensor) -> c_int>,
}

static TABLE: OnceLock<Table> = OnceLock::new();

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Host,
    Device,
    Elsewhere,
}

/// What PyTorch knows about a tensor.
pub struct Description {
    pub place: Place,
    /// Of the first element. On the device it names a slot and an offset, and points to nothing.
    pub address: usize,
    pub dtype: Dtype,
    pub geometry: Geometry,
}

/// Takes the table from `torch.Tensor.__dlpack_c_exchange_api__`.
pub fn initialize(capsule: &Bound<'_, PyAny>) -> Result<()> {
    // SAFETY: the object is alive, and the call checks that it is a capsule of this name.
    let pointer = unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), c"dlpack_exchange_api".as_ptr()) };
    if pointer.is_null() {
        return Err(PyErr::fetch(capsule.py()).into());
    }
    // SAFETY: every version of the table starts with its version.
    let major = unsafe { *pointer.cast::<u32>() };
    if major != MAJOR_VERSION {
        return runtime_error(format!("this PyTorch speaks DLPack {major}, and singlet_torch {MAJOR_VERSION}"));
    }
    // SAFETY: within a major version, the table only grows at its end.
    _ = TABLE.set(unsafe { *pointer.cast::<Table>() });
    Ok(())
}

pub fn describe(tensor: &Bound<'_, PyAny>) -> Result<Description> {
    let Some(describe) = TABLE.get().and_then(|table| table.describe) else {
        return runtime_error("PyTorch's DLPack table cannot describe a tensor");
    };
    let mut raw = MaybeUninit::uninit();
    // SAFETY: the thread is attached to Python, and the function checks that the object is a tensor.
    if unsafe { describe(tensor.as_ptr(), raw.as_mut_ptr()) } != 0 {
        drop(PyErr::take(tensor.py()));
        return decline("an argument is not a dense tensor");
    }
    // SAFETY: the call succeeded, so it filled in every field.
    let raw = unsafe { raw.assume_init() };
    let axes = |first: *const i64| -> Vec<usize> {
        // SAFETY: PyTorch lends the tensor's own `ndim` sizes and strides, and no Python code has run since.
        (0..raw.ndim as usize).map(|axis| unsafe { *first.add(axis) } as usize).collect()
    };
    let place = match raw.device_type {
        CPU => Place::Host,
        EXTENSION => Place::Device,
        _ => Place::Elsewhere,
    };
    let address = raw.data.expose_provenance() + raw.byte_offset as usize;
    let geometry = Geometry { shape: axes(raw.shape), strides: axes(raw.strides) };
    Ok(Description { place, address, dtype: Dtype::from_dlpack(raw.dtype), geometry })
}

/// A tensor on the device, with a storage object of its own that holds `lease` for as long as it lives.
pub fn wrap<'py>(py: Python<'py>, lease: Lease, dtype: Dtype, geometry: &Geometry) -> Result<Bound<'py, PyAny>> {
    unsafe extern "C" fn delete(managed: *mut Managed) {
        // SAFETY: PyTorch calls this once, with the pointer that `wrap` made from a box.
        drop(unsafe { Box::from_raw(managed) });
    }

    let Some(to_object) = TABLE.get().and_then(|table| table.to_object) else {
        return runtime_error("PyTorch's DLPack table cannot make a tensor");
    };
    let rank = geometry.shape.len();
    let sizes_and_strides: Vec<i64> = geometry.shape.iter().chain(&geometry.strides).map(|&n| n as i64).collect();
    let tensor = DLTensor {
        data: std::ptr::without_provenance_mut(lease.address()),
        device_type: EXTENSION,
        device_id: 0,
        ndim: rank as i32,
        dtype: dtype.to_dlpack(),
        shape: sizes_and_strides.as_ptr(),
        strides: sizes_and_strides[rank..].as_ptr(),
        byte_offset: 0,
    };
    let version = [MAJOR_VERSION, 1];
    let managed = Managed { version, context: null_mut(), deleter: delete, flags: 0, tensor, sizes_and_strides, lease };
    let mut object = null_mut();
    // SAFETY: the thread is attached to Python, and the box, which PyTorch now owns, holds all that it points to.
    unsafe { to_object(Box::into_raw(Box::new(managed)).cast(), &mut object) };
    // SAFETY: the call gave a new reference, or left the pointer null and raised.
    Ok(unsafe { Bound::from_owned_ptr_or_err(py, object) }?)
}
