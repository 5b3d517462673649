//! The arguments of one call of an ATen op.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PyTuple};

use crate::dlpack::{self, Description, Place};
use crate::dtype::Dtype;
use crate::error::{Result, decline, require};
use crate::value::Value;
use crate::{access, bytes, transfer};

pub struct Call<'a, 'py> {
    pub py: Python<'py>,
    /// The name of each argument in the op's schema.
    pub names: &'a [String],
    /// With the defaults filled in.
    pub arguments: Vec<Bound<'py, PyAny>>,
}

/// An argument's position, or its name. One kernel serves all the overloads of an op, so it may name one that is not there.
pub trait Key: Copy {
    fn position(self, names: &[String]) -> Option<usize>;
}

impl Key for usize {
    fn position(self, _: &[String]) -> Option<usize> {
        Some(self)
    }
}

impl Key for &str {
    fn position(self, names: &[String]) -> Option<usize> {
        names.iter().position(|name| name == self)
    }
}

/// A tensor, or a number in the place of one. As in PyTorch, a tensor on the CPU with no axes counts as a number.
pub fn value_of(object: &Bound<'_, PyAny>) -> Result<Value> {
    if object.is_instance_of::<PyFloat>() {
        return Value::weak(object.extract()?, Dtype::F64);
    }
    if object.is_instance_of::<PyInt>() {
        return Value::weak(
            object.extract()?,
            if object.is_instance_of::<PyBool>() { Dtype::Bool } else { Dtype::I64 },
        );
    }
    if object.is_instance_of::<PyComplex>() {
        return decline("Singlet has no such dtype");
    }
    let tensor = dlpack::describe(object)?;
    match tensor.place {
        Place::Device => access::read(&tensor),
        Place::Host if tensor.geometry.shape.is_empty() && tensor.address != 0 => {
            Value::full(&[], bytes::to_number(transfer::host_bytes(object, &tensor), tensor.dtype)?, tensor.dtype)
        }
        _ => decline("the tensors are on several devices"),
    }
}

/// The elements of a list or a tuple, and otherwise `None`.
pub fn items_of<'py>(object: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    let list = object.cast::<PyList>().map(|list| list.iter().collect());
    list.or_else(|_| object.cast::<PyTuple>().map(|tuple| tuple.iter().collect())).ok()
}

impl<'py> Call<'_, 'py> {
    /// `None` if the overload has no such argument, or if it is `None`.
    pub fn get(&self, key: impl Key) -> Option<&Bound<'py, PyAny>> {
        self.arguments.get(key.position(self.names)?).filter(|argument| !argument.is_none())
    }

    pub fn has(&self, key: impl Key) -> bool {
        self.get(key).is_some()
    }

    pub fn object(&self, key: impl Key) -> Result<&Bound<'py, PyAny>> {
        self.get(key).map_or_else(|| decline("an argument is missing"), Ok)
    }

    /// A tensor's sizes, strides and dtype, without reading it.
    pub fn describe(&self, key: impl Key) -> Result<Description> {
        dlpack::describe(self.object(key)?)
    }

    pub fn shape_of(&self, key: impl Key) -> Result<Vec<usize>> {
        Ok(self.describe(key)?.geometry.shape)
    }

    pub fn value(&self, key: impl Key) -> Result<Value> {
        value_of(self.object(key)?)
    }

    /// A tensor that must be a floating-point one.
    pub fn floats(&self, key: impl Key) -> Result<Value> {
        let value = self.value(key)?;
        require(value.dtype.is_float() && !value.is_weak).map(|()| value)
    }

    pub fn optional(&self, key: impl Key) -> Result<Option<Value>> {
        self.get(key).map(value_of).transpose()
    }

    pub fn items(&self, key: impl Key) -> Result<Vec<Bound<'py, PyAny>>> {
        let object = self.object(key)?;
        Ok(items_of(object).unwrap_or_else(|| vec![object.clone()]))
    }

    pub fn values(&self, key: impl Key) -> Result<Vec<Value>> {
        self.items(key)?.iter().map(value_of).collect()
    }

    pub fn int(&self, key: impl Key) -> Result<isize> {
        Ok(self.object(key)?.extract()?)
    }

    /// A list of integers, or one. It is empty if the argument is `None`.
    pub fn ints(&self, key: impl Key) -> Result<Vec<isize>> {
        if !self.has(key) {
            return Ok(Vec::new());
        }
        self.items(key)?.iter().map(|item| Ok(item.extract()?)).collect()
    }

    pub fn size(&self, key: impl Key) -> Result<usize> {
        let size = self.int(key)?;
        require(size >= 0).map(|()| size as usize)
    }

    pub fn sizes(&self, key: impl Key) -> Result<Vec<usize>> {
        self.ints(key)?.into_iter().map(|size| require(size >= 0).map(|()| size as usize)).collect()
    }

    /// One size for each of `count` axes, of which the call may give a single one for all.
    pub fn sizes_for(&self, key: impl Key, count: usize) -> Result<Vec<usize>> {
        let sizes = self.sizes(key)?;
        if let [size] = sizes[..] { Ok(vec![size; count]) } else { require(sizes.len() == count).map(|()| sizes) }
    }

    pub fn float(&self, key: impl Key) -> Result<f64> {
        let object = self.object(key)?;
        if object.is_instance_of::<PyComplex>() { decline("Singlet has no such dtype") } else { Ok(object.extract()?) }
    }

    pub fn float_or(&self, key: impl Key, default: f64) -> Result<f64> {
        if self.has(key) { self.float(key) } else { Ok(default) }
    }

    /// False if the argument is not there.
    pub fn flag(&self, key: impl Key) -> Result<bool> {
        Ok(self.get(key).map_or(Ok(false), |flag| flag.is_truthy())?)
    }

    /// Empty if the argument is not there.
    pub fn text(&self, key: impl Key) -> Result<String> {
        Ok(self.get(key).map_or(Ok(String::new()), |text| text.str().map(|text| text.to_string()))?)
    }

    /// The `dtype` argument or, failing that, the dtype of `out`.
    pub fn dtype(&self) -> Result<Option<Dtype>> {
        match self.get("dtype") {
            Some(dtype) => Dtype::from_object(dtype).map(Some),
            None => self.get("out").map(|out| Ok(dlpack::describe(out)?.dtype)).transpose(),
        }
    }

    /// The index of the axis that an argument names. A tensor with no axes counts as having one.
    pub fn axis(&self, key: impl Key, rank: usize) -> Result<usize> {
        axis_among(self.int(key)?, rank.max(1))
    }

    /// Gives an argument a new value, for ops that write more than their results.
    pub fn write(&self, key: impl Key, value: &Value) -> Result<()> {
        let target = self.describe(key)?;
        require(target.place == Place::Device && target.geometry.shape == value.shape())?;
        access::write(self.py, &target, value.to(target.dtype)?)
    }
}

pub fn axis_among(dim: isize, rank: usize) -> Result<usize> {
    let axis = if dim < 0 { dim.saturating_add_unsigned(rank) } else { dim };
    require((0..rank as isize).contains(&axis)).map(|()| axis as usize)
}
