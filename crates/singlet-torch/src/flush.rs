//! When recorded work is started, and how the host waits for it.
//!
//! A flush computes every tensor that is alive, and not just what was asked for. Otherwise values that no loss depends on,
//! such as a batch norm's statistics, would keep the graphs of all earlier steps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use singlet::Tensor;

use crate::error::{Result, runtime_error};
use crate::{device, storage};

/// How often a wait looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

static HAS_PENDING_BACKWARD: AtomicBool = AtomicBool::new(false);
/// The checks, such as of indices, that the last step's results rest on.
static LAST_STEPS_CHECKS: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());

fn start(py: Python<'_>, tensors: &[Tensor]) -> Result<()> {
    HAS_PENDING_BACKWARD.store(false, Ordering::Relaxed);
    py.detach(|| Tensor::materialize(&Vec::from_iter(tensors)))?;
    device::raise_warnings(py)
}

/// Computes a tensor, and returns its elements as the device stores them.
pub fn read(py: Python<'_>, tensor: &Tensor) -> Result<Vec<u8>> {
    let tensor = tensor.contiguous();
    let mut alive = storage::take_written();
    alive.push(tensor.clone());
    HAS_PENDING_BACKWARD.store(false, Ordering::Relaxed);
    let reading = py.detach(|| {
        // Another tensor's trouble is for its own reader to hear of. If it is this one's, the read meets it again.
        _ = Tensor::materialize(&Vec::from_iter(&alive));
        tensor.start_read()
    })?;
    device::raise_warnings(py)?;
    Ok(wait(py, move || reading.raw_bytes())??)
}

/// Starts the work of a training step, and waits for the step before it.
pub fn end_step(py: Python<'_>) -> Result<()> {
    let written = storage::take_written();
    start(py, &written)?;
    let checks = written.iter().filter_map(Tensor::unread_checks).collect();
    // A check that is never read stays with the weights, and would change each step's graph. One that failed is an error
    // whenever something that rests on it is read.
    let earlier = std::mem::replace(&mut *LAST_STEPS_CHECKS.lock(), checks);
    if !earlier.is_empty() {
        wait(py, move || earlier.iter().for_each(|checks| _ = checks.verify_checks()))?;
    }
    Ok(())
}

/// A backward pass that nothing has flushed by the time of the next marks a step without an optimizer's hook: one that
/// accumulates gradients, or updates its weights by hand.
pub fn before_backward(py: Python<'_>) -> Result<()> {
    if HAS_PENDING_BACKWARD.load(Ordering::Relaxed) { end_step(py) } else { Ok(()) }
}

pub fn after_backward() {
    HAS_PENDING_BACKWARD.store(true, Ordering::Relaxed);
}

/// Computes every tensor that is alive, and waits.
pub fn synchronize(py: Python<'_>) -> Result<()> {
    let checks: Vec<_> = storage::take_written().iter().filter_map(Tensor::unread_checks).collect();
    start(py, &storage::alive())?;
    let device = device::get()?;
    Ok(wait(py, move || device.synchronize().and_then(|()| checks.iter().try_for_each(Tensor::verify_checks)))??)
}

/// Runs something that blocks on a GPU. A thread of its own does that, so that this one can answer Ctrl-C.
fn wait<T: Send + 'static>(py: Python<'_>, blocking: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if device::get()?.is_cpu() {
        return Ok(py.detach(blocking));
    }
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(blocking())).map_err(PyErr::from)?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(SIGNAL_INTERVAL) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())?,
                Err(RecvTimeoutError::Disconnected) => return runtime_error("the wait for the device panicked"),
            }
        }
    })
}
