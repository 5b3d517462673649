//! Matrix products.

use super::binary::{add, mul};
use super::{Single, Table};
use crate::call::Call;
use crate::device;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::value::Value;

pub const SINGLE: Table<Single> = &[
    ("mm", |call| product(call, 0, [2, 2])),
    ("bmm", |call| product(call, 0, [3, 3])),
    ("mv", |call| product(call, 0, [2, 1])),
    ("dot vdot", |call| product(call, 0, [1, 1])),
    ("addmm", addmm),
    ("baddbmm", |call| added(call, product(call, 1, [3, 3])?)),
    ("addmv", |call| added(call, product(call, 1, [2, 1])?)),
];

/// The product of the argument at `first` and the next one, which must have these ranks.
fn product(call: &Call, first: usize, ranks: [usize; 2]) -> Result<Value> {
    let (a, b) = (call.value(first)?, call.value(first + 1)?);
    require([a.rank(), b.rank()] == ranks && a.dtype == b.dtype && a.dtype != Dtype::Bool)?;
    require((a.rank() < 3 || a.shape()[0] == b.shape()[0]) && !call.has("out_dtype"))?;
    if a.dtype.is_float() {
        device::check_autocast(call.py, a.dtype)?;
        return Ok(a.matmul(&b)?.into());
    }
    let bounds = a.bounds.times(b.bounds).summed(a.size(-1)?);
    Value::arithmetic([&a, &b], a.dtype, bounds, |[a, b]| a.matmul(&b))
}

/// `beta * self + alpha * product`, in which a `beta` of 0 hides even a NaN.
fn added(call: &Call, product: Value) -> Result<Value> {
    let base = call.value(0)?;
    require(base.dtype == product.dtype)?;
    let base = Value { tensor: base.expand(product.shape())?, order: None, ..base };
    let base = match call.float("beta")? {
        0.0 => Value::full(product.shape(), 0.0, base.dtype)?,
        1.0 => base,
        beta => mul(&base, &Value::weak(beta, base.dtype)?)?,
    };
    add(&base, &product, call.float("alpha")?)
}

fn addmm(call: &Call) -> Result<Value> {
    let (bias, x, weight) = (call.value(0)?, call.value(1)?, call.value(2)?);
    let is_plain = call.float("beta")? == 1.0 && call.float("alpha")? == 1.0 && !call.has("out_dtype");
    let is_alike = bias.dtype.is_float() && bias.dtype == x.dtype && x.dtype == weight.dtype;
    // In a linear layer, the bias is added before a half type is rounded.
    if is_plain && is_alike && x.rank() == 2 && weight.rank() == 2 && bias.shape() == &weight.shape()[1..] {
        device::check_autocast(call.py, x.dtype)?;
        return Ok(x.linear(&weight.transpose(0, 1)?, Some(&bias))?.into());
    }
    added(call, product(call, 1, [2, 2])?)
}
