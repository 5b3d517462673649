//! Making tensors, copying them on the device, and reading one number. Copies cost nothing, since values are immutable.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use singlet::{Tensor, bf16, f16};

use super::{General, Output, Single, Table, outputs};
use crate::bounds::Bounds;
use crate::call::Call;
use crate::dlpack::{Description, Place};
use crate::dtype::Dtype;
use crate::error::{Result, decline, require, runtime_error};
use crate::geometry::{Geometry, channels_last_order};
use crate::value::Value;
use crate::{access, bytes, device, storage, transfer};

pub const SINGLE: Table<Single> = &[
    ("fill", fill),
    ("zero", |call| call.describe(0).and_then(|x| Value::full(&x.geometry.shape, 0.0, x.dtype))),
    ("_efficientzerotensor", |call| Value::full(&call.sizes("size")?, 0.0, dtype_or_default(call)?)),
    ("arange", arange),
    ("clone", |call| in_memory_format(call, on_device(call, 0)?)),
    ("_to_copy", to_copy),
];

pub const GENERAL: Table<General> = &[("empty empty_strided", empty), ("copy", copy), ("_local_scalar_dense", item)];

pub fn dtype_or_default(call: &Call) -> Result<Dtype> {
    call.dtype()?.map_or_else(Dtype::default_float, Ok)
}

/// Checks the `device` argument. A process has one device, which a rank may also call by its local rank.
fn require_this_device(call: &Call) -> Result<()> {
    let Some(device) = call.get("device") else { return Ok(()) };
    if device.getattr("type")?.ne("singlet")? {
        return decline("the tensors are on several devices");
    }
    match device.getattr("index")?.extract::<Option<usize>>()? {
        Some(index @ 1..) if Some(index) != device::local_rank() => runtime_error(format!(
            "there is no singlet:{index}, since a process has one device\nhelp: SINGLET_DEVICE=gpu:N chooses its adapter"
        )),
        _ => Ok(()),
    }
}

/// The order of the axes that the `memory_format` argument asks for. `preserved` is that of `torch.preserve_format`.
fn requested_order(call: &Call, rank: usize, preserved: Option<Vec<usize>>) -> Result<Option<Vec<usize>>> {
    match (call.text("memory_format")?.as_str(), rank) {
        ("" | "torch.preserve_format", _) => Ok(preserved),
        ("torch.contiguous_format", _) => Ok(None),
        ("torch.channels_last", 4) | ("torch.channels_last_3d", 5) => Ok(Some(channels_last_order(rank))),
        (format, _) => runtime_error(format!("a tensor with {rank} axes cannot have the format {format}")),
    }
}

fn empty(call: &Call) -> Result<Vec<Output>> {
    require_this_device(call)?;
    let shape = call.sizes("size")?;
    let mut geometry = Geometry::dense(&shape, requested_order(call, shape.len(), None)?.as_deref());
    if call.has("stride") {
        geometry.strides = call.sizes("stride")?;
    }
    require(geometry.strides.len() == shape.len() && isize::try_from(geometry.len()).is_ok())?;
    Ok(vec![Output::Object(access::blank(call.py, &geometry, dtype_or_default(call)?)?.unbind())])
}

/// A number or a tensor in `dtype`. As in PyTorch, a number must not overflow it.
pub fn fitted(fill: &Value, dtype: Dtype) -> Result<Value> {
    let largest = match dtype {
        Dtype::F16 => f16::MAX.into(),
        Dtype::BF16 => bf16::MAX.into(),
        Dtype::F32 => f32::MAX.into(),
        _ => f64::MAX,
    };
    require(!fill.is_weak || fill.number.is_some_and(|number| !number.is_finite() || number.abs() <= largest))?;
    fill.to(dtype)
}

fn fill(call: &Call) -> Result<Value> {
    let target = call.describe(0)?;
    let fill = fitted(&call.value(1)?, target.dtype)?;
    require(fill.rank() == 0)?;
    Ok(Value { tensor: fill.expand(&target.geometry.shape)?, ..fill }.ordered(target.geometry.order()))
}

fn arange(call: &Call) -> Result<Value> {
    require_this_device(call)?;
    let (start, end, step) = (call.float_or("start", 0.0)?, call.float("end")?, call.float_or("step", 1.0)?);
    let given = ["start", "end", "step"].into_iter().filter_map(|name| call.optional(name).transpose());
    let is_integral = given.collect::<Result<Vec<_>>>()?.iter().all(|number| !number.dtype.is_float());
    let dtype = call.dtype()?.map_or_else(|| if is_integral { Ok(Dtype::I64) } else { Dtype::default_float() }, Ok)?;
    let count = ((end - start) / step).ceil();
    let is_whole = start.fract() == 0.0 && step.fract() == 0.0;
    require(count.is_finite() && (end - start) * step >= 0.0 && dtype != Dtype::Bool)?;
    require(dtype.is_float() || (is_whole && end.fract() == 0.0))?;

    let positions = Tensor::arange(count as usize, device::get()?)?;
    let last = start + (count - 1.0).max(0.0) * step;
    let bounds = Bounds::exactly(start).union(Bounds::exactly(last));
    if is_whole && bounds.union(Bounds::exactly(step)).is_within(Bounds::I32) {
        let steps = if step == 1.0 { positions } else { positions.mul(step as i32)? };
        let integers = if start == 0.0 { steps } else { steps.add(start as i32)? };
        return Value::from(integers).within(bounds).to(dtype);
    }
    require(dtype.is_float())?;
    // PyTorch steps in f64, which the device may not have, and users compare the results with exact numbers.
    let wide = dtype.widened();
    let mut elements = bytes::zeroed(count as usize * wide.bytes())?;
    for (element, position) in elements.chunks_exact_mut(wide.bytes()).zip(0..) {
        let number = start + step * f64::from(position);
        match wide {
            Dtype::F64 => element.copy_from_slice(&number.to_ne_bytes()),
            _ => element.copy_from_slice(&(number as f32).to_ne_bytes()),
        }
    }
    bytes::to_value(&elements, wide, &[count as usize])?.to(dtype)
}

/// The source of a copy, if the device alone can make it. The dispatcher leaves a pending negation to these ops.
fn on_device(call: &Call, position: usize) -> Result<Value> {
    let source = call.describe(position)?;
    if source.place != Place::Device {
        return decline("the tensors are on several devices");
    }
    let value = access::read(&source)?;
    if call.object(position)?.call_method0("is_neg")?.is_truthy()? { Ok(value.like(value.neg()?)) } else { Ok(value) }
}

fn in_memory_format(call: &Call, mut value: Value) -> Result<Value> {
    let order = requested_order(call, value.rank(), value.order.clone())?;
    // Convolutions go by how their input really lies, so a change to or from channels-last has to move the elements.
    let channels_last = Some(channels_last_order(value.rank()));
    if call.has("memory_format") && value.rank() >= 4 && value.number.is_none() {
        if order == channels_last {
            value.tensor = value.channels_last()?;
        } else if order.is_none() && value.order == channels_last {
            value.tensor = value.contiguous();
        }
    }
    Ok(value.ordered(order))
}

fn to_copy(call: &Call) -> Result<Value> {
    require_this_device(call)?;
    require(matches!(call.text("layout")?.as_str(), "" | "torch.strided"))?;
    let source = on_device(call, 0)?;
    in_memory_format(call, source.to(call.dtype()?.unwrap_or(source.dtype))?)
}

fn copy(call: &Call) -> Result<Vec<Output>> {
    let (target, source) = (call.describe(0)?, call.describe(1)?);
    require(target.place == Place::Device && !call.object(0)?.call_method0("is_neg")?.is_truthy()?)?;
    // `deepcopy` copies each storage as a vector of bytes, whatever it holds.
    let is_bytes =
        |one: &Description| one.place == Place::Device && one.dtype == Dtype::U8 && one.geometry.strides == [1];
    if is_bytes(&target) && is_bytes(&source) && target.geometry.shape == source.geometry.shape && source.address != 0 {
        let (to, from) = (target.storage()?, source.storage()?);
        if target.covers(&to) && source.covers(&from) {
            storage::replace(to.slot, from.contents);
            return Ok(vec![Output::Absent]);
        }
    }
    let source = on_device(call, 1)?.to(target.dtype)?;
    outputs([Value { tensor: source.expand(&target.geometry.shape)?, ..source }])
}

fn item(call: &Call) -> Result<Vec<Output>> {
    let (py, tensor) = (call.py, call.describe(0)?);
    require(tensor.geometry.len() == 1)?;
    let element = transfer::elements_of(py, &tensor).map_err(PyErr::from)?;
    let number = match tensor.dtype {
        Dtype::I64 => bytemuck::pod_read_unaligned::<i64>(&element).into_py_any(py),
        Dtype::Bool => (element[0] != 0).into_py_any(py),
        dtype if dtype.is_integer() => (bytes::to_number(&element, dtype)? as i64).into_py_any(py),
        dtype => bytes::to_number(&element, dtype)?.into_py_any(py),
    };
    Ok(vec![Output::Object(number?)])
}
