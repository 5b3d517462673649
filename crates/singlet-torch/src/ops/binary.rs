//! Pointwise functions of several operands, which broadcast.

use singlet::{Operand, Tensor};

use super::{Single, Table, float_op, in_floats, strided_like};
use crate::bounds::Bounds;
use crate::call::Call;
use crate::dtype::Dtype;
use crate::error::{Result, decline, require};
use crate::math::elementary;
use crate::value::{Value, result_dtype, tensors_in};

type Binary = fn(&Tensor, Tensor) -> singlet::Result<Tensor>;

pub const SINGLE: Table<Single> = &[
    ("add", |call| add(&call.value(0)?, &call.value(1)?, call.float_or("alpha", 1.0)?)),
    ("sub", |call| sub(&call.value(0)?, &call.value(1)?, call.float_or("alpha", 1.0)?)),
    ("rsub", |call| sub(&call.value(1)?, &call.value(0)?, call.float_or("alpha", 1.0)?)),
    ("mul", |call| mul(&call.value(0)?, &call.value(1)?)),
    ("div", div),
    ("floor_divide", |call| quotient(call, |a, b, _| a.floor_divide(b))),
    ("remainder", |call| rest(call, |a, b, _| a.remainder(b))),
    ("fmod", |call| rest(call, truncated_remainder)),
    ("pow", pow),
    ("logaddexp", |call| in_floats([&call.floats(0)?, &call.value(1)?], |[a, b]| a.logaddexp(b))),
    ("hypot", |call| in_floats([&call.floats(0)?, &call.value(1)?], |[a, b]| elementary::hypot(&a, &b))),
    ("copysign", |call| float_op(call, |[a, b]| a.with_sign_of(&b))),
    ("atan2", |call| float_op(call, |[y, x]| y.atan2(x))),
    ("maximum clamp_min", |call| extreme(&call.value(0)?, &call.value(1)?, true)),
    ("minimum clamp_max", |call| extreme(&call.value(0)?, &call.value(1)?, false)),
    ("clamp", |call| clamp(&call.value(0)?, call.optional(1)?, call.optional(2)?)),
    ("eq", |call| compare(call, |a, b| a.eq(b))),
    ("ne", |call| compare(call, |a, b| a.ne(b))),
    ("lt", |call| compare(call, |a, b| a.lt(b))),
    ("le", |call| compare(call, |a, b| a.le(b))),
    ("gt", |call| compare(call, |a, b| a.gt(b))),
    ("ge", |call| compare(call, |a, b| a.ge(b))),
    ("logical_and", |call| connective(call, |a, b| a.logical_and(b))),
    ("logical_or", |call| connective(call, |a, b| a.logical_or(b))),
    ("logical_xor", |call| connective(call, |a, b| a.logical_xor(b))),
    ("where", where_),
    ("masked_fill", |call| masked_fill(&call.value(0)?, &call.value(1)?, &call.value(2)?)),
    ("addcmul", |call| scaled_term(call, |a, b| a.mul(b))),
    ("addcdiv", |call| scaled_term(call, |a, b| a.div(b))),
    ("lerp", lerp),
];

pub fn scaled(x: Tensor, factor: f64) -> singlet::Result<Tensor> {
    if factor == 1.0 { Ok(x) } else { x.mul(elementary::constant(&x, factor)?) }
}

/// `a + alpha * b`.
pub fn add(a: &Value, b: &Value, alpha: f64) -> Result<Value> {
    let dtype = result_dtype(&[a, b])?;
    require(dtype.is_float() || alpha.fract() == 0.0)?;
    // Step counts thus stay on the host.
    if let (Some(x), Some(y), 0, 0, Dtype::F32 | Dtype::I64) = (a.number, b.number, a.rank(), b.rank(), dtype) {
        return Value::full(&[], x + alpha * y, dtype);
    }
    let bounds = a.bounds.plus(b.bounds.times(Bounds::exactly(alpha)));
    let sum = |[a, b]: [Tensor; 2]| if alpha == -1.0 { a.sub(b) } else { a.add(scaled(b, alpha)?) };
    Ok(strided_like(Value::arithmetic([a, b], dtype, bounds, sum)?, &[a, b]))
}

fn sub(a: &Value, b: &Value, alpha: f64) -> Result<Value> {
    require(a.dtype != Dtype::Bool && b.dtype != Dtype::Bool)?;
    add(a, b, -alpha)
}

pub fn mul(a: &Value, b: &Value) -> Result<Value> {
    let product = Value::arithmetic([a, b], result_dtype(&[a, b])?, a.bounds.times(b.bounds), |[a, b]| a.mul(b))?;
    Ok(strided_like(product, &[a, b]))
}

fn div(call: &Call) -> Result<Value> {
    match call.text("rounding_mode")?.as_str() {
        "" => float_op(call, |[a, b]| a.div(b)),
        "floor" => quotient(call, |a, b, _| a.floor_divide(b)),
        "trunc" => quotient(call, |a, b, divisor| match a.dtype().is_float() {
            true => a.div(b)?.trunc(),
            false => a.sub(truncated_remainder(a, b.clone(), divisor)?)?.floor_divide(b),
        }),
        _ => decline("the rounding mode is unknown"),
    }
}

/// A division, which gets its divisor twice: as a tensor, and as a number where that spares the device a check for 0.
type Division = fn(&Tensor, Operand, &Tensor) -> singlet::Result<Tensor>;

fn divide(call: &Call, function: Division, bounds: fn(Bounds, Bounds) -> Bounds) -> Result<Value> {
    let (a, b) = (call.value(0)?, call.value(1)?);
    let dtype = result_dtype(&[&a, &b])?;
    require(dtype != Dtype::Bool && (dtype.is_float() || b.number != Some(0.0)))?;
    let [dividend, divisor] = tensors_in([&a, &b], dtype.widened())?;
    let known = b.number.filter(|_| dtype.is_integer() && b.rank() == 0);
    let operand = known.map_or_else(|| Operand::from(&divisor), |number| (number as i32).into());
    let result = Value::new(function(&dividend, operand, &divisor)?.cast(dtype.stored()?), dtype);
    Ok(strided_like(result.within(bounds(a.bounds, b.bounds)), &[&a, &b]))
}

fn quotient(call: &Call, function: Division) -> Result<Value> {
    divide(call, function, |a, b| match b.low >= 1.0 {
        true => a.combine(b, |a, b| (a / b).floor()).union(a.combine(b, |a, b| (a / b).trunc())),
        false => Bounds::new(-a.magnitude(), a.magnitude()),
    })
}

fn rest(call: &Call, function: Division) -> Result<Value> {
    divide(call, function, |a, b| {
        let most = b.magnitude() - 1.0;
        Bounds::new(if a.low >= 0.0 && b.low >= 0.0 { 0.0 } else { -most }, most)
    })
}

fn truncated_remainder(a: &Tensor, b: Operand, divisor: &Tensor) -> singlet::Result<Tensor> {
    if a.dtype().is_float() {
        return a.fmod(divisor);
    }
    let floored = a.remainder(b)?;
    floored.ne(0)?.logical_and(a.lt(0)?.ne(divisor.lt(0)?)?)?.select(floored.sub(divisor)?, &floored)
}

fn pow(call: &Call) -> Result<Value> {
    let (base, exponent) = (call.value(0)?, call.value(1)?);
    let (dtype, number) = (result_dtype(&[&base, &exponent])?, exponent.number.filter(|_| exponent.is_weak));
    if dtype.is_float() {
        return in_floats([&base, &exponent], |[x, y]| match number {
            Some(0.5) => x.sqrt(),
            Some(-0.5) => x.rsqrt(),
            Some(-1.0) => x.reciprocal(),
            Some(-2.0) => x.square()?.reciprocal(),
            Some(number) => x.pow(number),
            None => x.pow(y),
        });
    }
    let Bounds { low, high } = exponent.bounds;
    require(dtype != Dtype::Bool && low >= 0.0 && high < 64.0)?;
    let most =
        base.bounds.magnitude().max(1.0).powf(high).min(if base.bounds.is_known() { f64::MAX } else { f64::INFINITY });
    let bounds = Bounds::new(if base.bounds.low >= 0.0 { 0.0 } else { -most }, most);
    let power = |[x, y]: [Tensor; 2]| elementary::whole_power(&x, &y, high as u32);
    Ok(strided_like(Value::arithmetic([&base, &exponent], dtype, bounds, power)?, &[&base, &exponent]))
}

fn extreme(a: &Value, b: &Value, is_maximum: bool) -> Result<Value> {
    let dtype = result_dtype(&[a, b])?;
    let [x, y] = tensors_in([a, b], dtype)?;
    let result = if is_maximum { x.maximum(y)? } else { x.minimum(y)? };
    let bounds = a.bounds.combine(b.bounds, if is_maximum { f64::max } else { f64::min });
    Ok(strided_like(Value::new(result, dtype).within(bounds), &[a, b]))
}

pub fn clamp(x: &Value, low: Option<Value>, high: Option<Value>) -> Result<Value> {
    require(low.is_some() || high.is_some())?;
    let raised = low.map_or(Ok(x.clone()), |low| extreme(x, &low, true))?;
    high.map_or(Ok(raised.clone()), |high| extreme(&raised, &high, false))
}

fn compare(call: &Call, function: Binary) -> Result<Value> {
    let (a, b) = (call.value(0)?, call.value(1)?);
    let [x, y] = tensors_in([&a, &b], result_dtype(&[&a, &b])?)?;
    Ok(strided_like(function(&x, y)?.into(), &[&a, &b]))
}

fn connective(call: &Call, function: Binary) -> Result<Value> {
    let (a, b) = (call.value(0)?, call.value(1)?);
    let [x, y] = tensors_in([&a, &b], Dtype::Bool)?;
    Ok(strided_like(function(&x, y)?.into(), &[&a, &b]))
}

fn where_(call: &Call) -> Result<Value> {
    let (condition, a, b) = (call.value(0)?, call.value(1)?, call.value(2)?);
    let dtype = result_dtype(&[&a, &b])?;
    let [x, y] = tensors_in([&a, &b], dtype)?;
    let chosen = Value::new(condition.select(x, y)?, dtype).within(a.bounds.union(b.bounds));
    Ok(strided_like(chosen, &[&condition, &a, &b]))
}

pub fn masked_fill(x: &Value, mask: &Value, fill: &Value) -> Result<Value> {
    require(fill.rank() == 0)?;
    let fill = super::creation::fitted(fill, x.dtype)?;
    Ok(Value::new(mask.select(&fill, x)?, x.dtype).within(x.bounds.union(fill.bounds)))
}

fn scaled_term(call: &Call, function: Binary) -> Result<Value> {
    let (x, a, b, factor) = (call.value(0)?, call.value(1)?, call.value(2)?, call.value(3)?);
    require(result_dtype(&[&a, &b])?.is_float())?;
    let Some(factor) = factor.number else { return decline("the factor is a tensor") };
    in_floats([&x, &a, &b], |[x, a, b]| x.add(function(&scaled(a, factor)?, b)?))
}

fn lerp(call: &Call) -> Result<Value> {
    let (start, end, weight) = (call.floats(0)?, call.floats(1)?, call.value(2)?);
    require(start.dtype == end.dtype)?;
    // Starting from the nearer end gives each end exactly.
    in_floats([&start, &end, &weight], |[start, end, share]| {
        let distance = end.sub(&start)?;
        let from_start = || start.add(distance.mul(&share)?);
        let from_end = || end.add(distance.mul(share.sub(1.0)?)?);
        match weight.number {
            Some(number) if number.abs() < 0.5 => from_start(),
            Some(_) => from_end(),
            None => share.abs()?.lt(0.5)?.select(from_start()?, from_end()?),
        }
    })
}
