//! The native half of `singlet_torch`, which makes Singlet a device of PyTorch. Only that package uses it.
//!
//! PyTorch owns sizes, strides and autograd. Here a storage is a slot that holds a lazy Singlet tensor, and a kernel
//! records ops on those. Tensors cross through DLPack, so nothing links to libtorch.

mod access;
mod bounds;
mod bytes;
mod call;
mod device;
mod dlpack;
mod dtype;
mod error;
mod flush;
mod geometry;
mod guard;
mod kernel;
mod math;
mod ops;
mod storage;
mod transfer;
mod value;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::exceptions::PyRuntimeError;
    use pyo3::prelude::*;

    use crate::dtype::Dtype;
    use crate::geometry::Geometry;
    #[pymodule_export]
    use crate::guard::{set_exception_aside, take_exception};
    #[pymodule_export]
    use crate::kernel::{Kernel, kernel};
    use crate::{access, device, dlpack, dtype, flush, ops, storage, transfer};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn initialize(table: Bound<'_, PyAny>, one_of_each_dtype: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
        dlpack::initialize(&table)?;
        Ok(dtype::initialize(&one_of_each_dtype)?)
    }

    #[pyfunction]
    fn op_names() -> Vec<&'static str> {
        ops::names()
    }

    #[pyfunction]
    fn upload(source: Bound<'_, PyAny>, target: Bound<'_, PyAny>) -> PyResult<()> {
        Ok(transfer::upload(&source, &target)?)
    }

    #[pyfunction]
    fn download(source: Bound<'_, PyAny>, target: Bound<'_, PyAny>) -> PyResult<()> {
        Ok(transfer::download(&source, &target)?)
    }

    /// A vector of `size` bytes. With an address, it is that storage made larger.
    #[pyfunction]
    fn allocate(py: Python<'_>, size: usize, address: Option<usize>) -> PyResult<Bound<'_, PyAny>> {
        Ok(match address {
            Some(address) => access::grown(py, address, size)?,
            None => access::blank(py, &Geometry::dense(&[size], None), Dtype::U8)?,
        })
    }

    #[pyfunction]
    fn count_fallback(op: &str, dtype: Bound<'_, PyAny>, reason: String, bytes: usize) -> PyResult<()> {
        Ok(device::count_fallback(dtype.py(), op, Dtype::from_object(&dtype).unwrap_or(Dtype::F32), reason, bytes)?)
    }

    #[pyfunction]
    fn end_step(py: Python<'_>) -> PyResult<()> {
        Ok(device::opened().map_or(Ok(()), |_| flush::end_step(py))?)
    }

    #[pyfunction]
    fn before_backward(py: Python<'_>) -> PyResult<()> {
        Ok(device::opened().map_or(Ok(()), |_| flush::before_backward(py))?)
    }

    #[pyfunction]
    fn after_backward() {
        flush::after_backward();
    }

    #[pyfunction]
    fn synchronize(py: Python<'_>) -> PyResult<()> {
        Ok(device::opened().map_or(Ok(()), |_| flush::synchronize(py))?)
    }

    #[pyfunction]
    fn is_open() -> bool {
        device::opened().is_some()
    }

    #[pyfunction]
    fn note_fork() {
        device::note_fork();
    }

    #[pyfunction]
    fn is_in_forked_child() -> bool {
        device::is_in_forked_child()
    }

    /// The device's name, why it was chosen, and the index of its adapter unless it is the CPU.
    #[pyfunction]
    fn selected() -> PyResult<(&'static str, &'static str, Option<usize>)> {
        let device = device::get()?;
        Ok((device.name(), device.choice(), device.adapter().map(|adapter| adapter.index)))
    }

    #[pyfunction]
    fn report_json(py: Python<'_>) -> PyResult<String> {
        let device = device::get()?;
        serde_json::to_string(&py.detach(|| device.report()))
            .map_err(|error| PyRuntimeError::new_err(error.to_string()))
    }

    #[pyfunction]
    fn adapters_json() -> PyResult<String> {
        serde_json::to_string(&singlet::adapters()).map_err(|error| PyRuntimeError::new_err(error.to_string()))
    }

    #[pyfunction]
    fn allocated_bytes(reset_peak: bool) -> (usize, usize) {
        storage::allocated_bytes(reset_peak)
    }

    /// The seed, and the number of draws since it was set.
    #[pyfunction]
    fn random_state() -> (u64, u64) {
        *ops::RANDOM_STATE.lock()
    }

    #[pyfunction]
    fn set_random_state(seed: u64, draws: u64) {
        *ops::RANDOM_STATE.lock() = (seed, draws);
    }

    /// Uses up one draw, and returns a seed for it.
    #[pyfunction]
    fn next_seed() -> u64 {
        ops::next_seed()
    }
}
