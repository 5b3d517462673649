//! The Python callable that PyTorch's dispatcher calls for one overload of an op.
//!
//! An op is written once, as a function from arguments to values. This makes its functional, in-place, `out` and
//! `_foreach_` forms.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::access;
use crate::call::{Call, items_of};
use crate::dlpack::{self, Place};
use crate::error::{Result, require};
use crate::ops::{self, Function, Output};
use crate::value::Value;

#[pyclass(frozen, module = "singlet_torch._native")]
pub struct Kernel {
    function: Function,
    names: Vec<String>,
    defaults: Vec<Py<PyAny>>,
    /// The positions of the arguments that receive the results, if any do.
    targets: Vec<usize>,
    is_foreach: bool,
    /// Called with the reason, the arguments and the keywords when the function declines.
    otherwise: Py<PyAny>,
}

/// The kernel for an overload of the op `name` that has so many results, if there is one.
#[pyfunction]
pub fn kernel(
    name: &str,
    results: usize,
    arguments: Vec<(String, Py<PyAny>)>,
    targets: Vec<usize>,
    is_foreach: bool,
    otherwise: Py<PyAny>,
) -> Option<Kernel> {
    let (names, defaults) = arguments.into_iter().unzip();
    Some(Kernel { function: ops::find(name, results)?, names, defaults, targets, is_foreach, otherwise })
}

#[pymethods]
impl Kernel {
    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let call = self.bind(arguments, keywords)?;
        let run = || if self.is_foreach { self.run_each(&call) } else { self.run(&call) };
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(failure)) => self.otherwise.bind(call.py).call1((failure.into_reason()?, arguments, keywords)),
            Err(_) => Err(PyRuntimeError::new_err("a kernel of singlet_torch panicked, which is a bug in it")),
        }
    }
}

impl Kernel {
    fn bind<'py>(&self, given: &Bound<'py, PyTuple>, keywords: Option<&Bound<'py, PyDict>>) -> PyResult<Call<'_, 'py>> {
        let py = given.py();
        let defaults = self.defaults.iter().skip(given.len()).map(|default| default.bind(py).clone());
        let mut arguments: Vec<_> = given.iter().chain(defaults).collect();
        for (keyword, argument) in keywords.into_iter().flatten() {
            let keyword: &str = keyword.extract()?;
            let position = self.names.iter().position(|name| name == keyword);
            arguments[position.ok_or_else(|| PyTypeError::new_err(format!("no argument is named {keyword}")))?] =
                argument;
        }
        Ok(Call { py, names: &self.names, arguments })
    }

    fn outputs(&self, call: &Call<'_, '_>) -> Result<Vec<Output>> {
        match self.function {
            Function::Single(function) => Ok(vec![Output::Tensor(function(call)?)]),
            Function::General(function) => function(call),
        }
    }

    fn run<'py>(&self, call: &Call<'_, 'py>) -> Result<Bound<'py, PyAny>> {
        let py = call.py;
        let outputs = self.outputs(call)?;
        let mut results = if self.targets.is_empty() {
            outputs.into_iter().map(|output| output.into_object(py)).collect::<Result<Vec<_>>>()?
        } else {
            let targets: Vec<_> = self.targets.iter().map(|&position| call.arguments[position].clone()).collect();
            write_all(&targets, outputs, self.targets != [0])?;
            targets
        };
        Ok(match results.len() {
            0 => py.None().into_bound(py),
            1 => results.remove(0),
            _ => PyTuple::new(py, results)?.into_any(),
        })
    }

    /// Runs the function once for each element of the first list, with that element of every other.
    fn run_each<'py>(&self, call: &Call<'_, 'py>) -> Result<Bound<'py, PyAny>> {
        let (py, lists): (_, Vec<_>) = (call.py, call.arguments.iter().map(items_of).collect());
        let count = lists.iter().flatten().next().map_or(0, Vec::len);
        require(count > 0 && lists.iter().flatten().all(|list| list.len() == count))?;
        let mut outputs = Vec::with_capacity(count);
        for index in 0..count {
            let arguments = lists.iter().zip(&call.arguments);
            let arguments = arguments.map(|(list, whole)| list.as_ref().map_or(whole, |list| &list[index]).clone());
            outputs.extend(self.outputs(&Call { py, names: call.names, arguments: arguments.collect() })?);
        }
        if self.targets.is_empty() {
            let results = outputs.into_iter().map(|output| output.into_object(py)).collect::<Result<Vec<_>>>()?;
            return Ok(PyList::new(py, results)?.into_any());
        }
        let targets = call.items(0)?;
        write_all(&targets, outputs, false)?;
        count_writes(py, targets)?;
        Ok(py.None().into_bound(py))
    }
}

/// Advances the version counters of tensors in a list, which PyTorch leaves to the kernel.
pub fn count_writes<'py>(py: Python<'py>, tensors: Vec<Bound<'py, PyAny>>) -> Result<()> {
    py.import("torch.autograd.graph")?.call_method1("increment_version", (tensors,))?;
    Ok(())
}

/// Writes each output to its target. All are checked first, so that a call that is declined has changed nothing.
fn write_all(targets: &[Bound<'_, PyAny>], outputs: Vec<Output>, may_resize: bool) -> Result<()> {
    require(targets.len() == outputs.len())?;
    let mut writes: Vec<(_, _, Value)> = Vec::with_capacity(targets.len());
    for (object, output) in targets.iter().zip(outputs) {
        let Output::Tensor(value) = output else { continue };
        let target = dlpack::describe(object)?;
        require(target.place == Place::Device && target.dtype.category() >= value.dtype.category())?;
        require(may_resize || target.geometry.shape == value.shape())?;
        let value = value.to(target.dtype)?;
        writes.push((object, target, value));
    }
    for (object, mut target, value) in writes {
        if target.geometry.shape != value.shape() {
            object.call_method1("resize_", (value.shape(),))?;
            target = dlpack::describe(object)?;
        }
        access::write(object.py(), &target, value)?;
    }
    Ok(())
}
