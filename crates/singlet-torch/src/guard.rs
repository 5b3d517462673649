//! Keeps an exception in a backward pass from aborting the process.
//!
//! While autograd unwinds, a destructor asks the device guard for its type, with the exception still raised. A function
//! that returns in that state is itself an error, and one inside a destructor is fatal. So the guard sets the exception
//! aside, and the caller of the backward pass raises it again.

use std::cell::Cell;

use pyo3::prelude::*;

thread_local! {
    static SET_ASIDE: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Returns its argument.
#[pyfunction]
pub fn set_exception_aside(result: Bound<'_, PyAny>) -> Bound<'_, PyAny> {
    if let Some(exception) = PyErr::take(result.py()) {
        SET_ASIDE.set(Some(exception));
    }
    result
}

#[pyfunction]
pub fn take_exception(py: Python<'_>) -> Option<Py<PyAny>> {
    SET_ASIDE.take().map(|exception| exception.into_value(py).into_any())
}
