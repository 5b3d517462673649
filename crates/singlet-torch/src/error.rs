//! Why a kernel gave no result, and the Python exception for each cause.

use std::borrow::Cow;

use pyo3::exceptions::{PyIndexError, PyRuntimeError};
use pyo3::prelude::*;
use singlet::{DType, Error};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub enum Failure {
    /// The kernel does not handle these arguments. PyTorch's CPU kernel gets them: it computes the result as a counted
    /// fallback or, if they are wrong, raises the error that a PyTorch user expects.
    Declined(Cow<'static, str>),
    Singlet(Error),
    Python(PyErr),
}

/// Declines a call. The reason is a clause for the report, and names no size, so that the report stays short.
pub fn decline<T>(reason: impl Into<Cow<'static, str>>) -> Result<T> {
    Err(Failure::Declined(reason.into()))
}

/// Declines a call unless its arguments meet a condition that PyTorch sets too.
pub fn require(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { decline("Singlet's kernel does not take these arguments") }
}

pub fn runtime_error<T>(message: impl Into<String>) -> Result<T> {
    Err(PyRuntimeError::new_err(message.into()).into())
}

pub fn out_of_memory(message: String) -> PyErr {
    let raised =
        Python::attach(|py| py.import("torch")?.call_method1("OutOfMemoryError", (message,)).map(PyErr::from_value));
    raised.unwrap_or_else(|error| error)
}

impl Failure {
    /// The reason for a fallback, if this is something that PyTorch's CPU kernel should be asked about.
    pub fn into_reason(self) -> PyResult<Cow<'static, str>> {
        match self {
            Self::Declined(reason) => Ok(reason),
            Self::Singlet(Error::Argument { op, .. } | Error::Value { op, .. }) => {
                Ok(format!("Singlet's `{op}` does not take these arguments").into())
            }
            other => Err(other.into()),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Singlet(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Python(error) => error,
            Failure::Declined(reason) => PyRuntimeError::new_err(reason.into_owned()),
            Failure::Singlet(error) => exception(error),
        }
    }
}

/// The ops for which a bad value is an index out of range.
const INDEXING_OPS: [&str; 13] = [
    "cross_entropy",
    "embedding",
    "gather",
    "index",
    "index_add",
    "index_select",
    "indexing",
    "nll_loss",
    "nll_loss_backward",
    "one_hot",
    "scatter",
    "scatter_add",
    "scatter_reduce",
];

/// The exception that a PyTorch user expects. Advice that the library words for its command line is given for Python.
fn exception(error: Error) -> PyErr {
    match error {
        Error::OutOfMemory { .. } => out_of_memory(error.to_string()),
        Error::Value { op, .. } if INDEXING_OPS.contains(&op) => PyIndexError::new_err(error.to_string()),
        Error::FallbackDenied { op, dtype, device, reason } => {
            let narrowing = if dtype == DType::F64 { "convert the tensor to f32, or " } else { "" };
            PyRuntimeError::new_err(format!(
                "`{op}` on {dtype} cannot run on \"{device}\": {reason}, and the fallback policy is `deny`\n\
                 help: {narrowing}set SINGLET_FALLBACK=warn"
            ))
        }
        Error::NoDevice { reason } => PyRuntimeError::new_err(format!(
            "{reason}\nhelp: `python -m singlet_torch` lists the adapters and says how to get one"
        )),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}
