//! Ops that rearrange elements into a new tensor. Views need no kernel.

use singlet::Tensor;

use super::creation::fitted;
use super::{Single, Table};
use crate::bounds::Bounds;
use crate::call::Call;
use crate::dlpack::{self, Place};
use crate::dtype::Dtype;
use crate::error::{Result, decline, require};
use crate::geometry::channels_last_order;
use crate::value::Value;

pub const SINGLE: Table<Single> = &[
    ("cat", |call| join(call, true)),
    ("stack", |call| join(call, false)),
    ("constant_pad_nd", pad),
    ("flip", |call| {
        let x = call.value(0)?;
        Ok(x.rearranged(x.flip(&call.ints("dims")?[..])?).ordered(x.order))
    }),
    ("repeat", |call| {
        let x = call.value(0)?;
        Ok(x.rearranged(x.repeat(&call.sizes("repeats")?)?))
    }),
    ("tril", |call| triangle(call, Tensor::tril)),
    ("triu", |call| triangle(call, Tensor::triu)),
];

/// The order of a result that is channels-last if this input is, and otherwise row-major.
pub fn image_order(x: &Value) -> Option<Vec<usize>> {
    // An axis of one element keeps its place in an order, so only the others are compared.
    let moving = |order: &[usize]| order.iter().copied().filter(|&axis| x.shape()[axis] > 1).collect::<Vec<_>>();
    let channels_last = channels_last_order(x.rank());
    let is_channels_last = matches!(x.rank(), 4 | 5) && moving(x.order.as_ref()?) == moving(&channels_last);
    is_channels_last.then_some(channels_last)
}

fn join(call: &Call, is_along_existing_axis: bool) -> Result<Value> {
    for part in call.items(0)? {
        if dlpack::describe(&part)?.place != Place::Device {
            return decline("the tensors are on several devices");
        }
    }
    let mut parts = call.values(0)?;
    let Some(dtype) = parts.iter().map(|part| part.dtype).reduce(Dtype::promote) else { return decline("it is empty") };
    // An empty vector can be joined to anything.
    if is_along_existing_axis {
        parts.retain(|part| part.shape() != [0]);
        if parts.is_empty() {
            return Value::full(&[0], 0.0, dtype);
        }
    }
    let bounds = parts.iter().map(|part| part.bounds).reduce(Bounds::union).unwrap_or(Bounds::UNKNOWN);
    let tensors = parts.iter().map(|part| Ok(part.to(dtype)?.tensor)).collect::<Result<Vec<_>>>()?;
    let dim = call.int("dim")?;
    let joined = if is_along_existing_axis { Tensor::cat(&tensors, dim)? } else { Tensor::stack(&tensors, dim)? };
    let order = image_order(&parts[0]).filter(|_| parts.iter().all(|part| image_order(part).is_some()));
    Ok(Value::new(joined, dtype).within(bounds).ordered(order))
}

fn pad(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    let fill = fitted(&call.value("value")?, x.dtype)?;
    let padded = x.pad(&call.ints("pad")?, fill.number.unwrap_or_default())?;
    Ok(x.rearranged(padded).within(x.bounds.union(fill.bounds)).ordered(image_order(&x)))
}

fn triangle(call: &Call, function: fn(&Tensor, isize) -> singlet::Result<Tensor>) -> Result<Value> {
    let x = call.value(0)?;
    require(x.rank() >= 2)?;
    Ok(x.rearranged(function(&x, call.int("diagonal")?)?).within(x.bounds.union(Bounds::exactly(0.0))))
}
