//! Pointwise functions of one tensor.

use std::f64::consts::{LOG2_E, LOG10_E};

use singlet::Tensor;

use super::{Single, Table, float_op, in_floats, strided_like};
use crate::bounds::Bounds;
use crate::call::Call;
use crate::dtype::Dtype;
use crate::error::{Result, decline, require};
use crate::math::{elementary, special};
use crate::value::Value;

pub const SINGLE: Table<Single> = &[
    ("exp", |call| float_op(call, |[x]| x.exp())),
    ("exp2", |call| float_op(call, |[x]| elementary::constant(&x, 2.0)?.pow(x))),
    ("expm1", |call| float_op(call, |[x]| x.expm1())),
    ("log", |call| float_op(call, |[x]| x.log())),
    ("log2", |call| float_op(call, |[x]| elementary::logarithm(&x, 2.0, LOG2_E))),
    ("log10", |call| float_op(call, |[x]| elementary::logarithm(&x, 10.0, LOG10_E))),
    ("log1p", |call| float_op(call, |[x]| x.log1p())),
    ("sqrt", |call| float_op(call, |[x]| x.sqrt())),
    ("rsqrt", |call| float_op(call, |[x]| x.rsqrt())),
    ("reciprocal", reciprocal),
    ("sin", |call| float_op(call, |[x]| x.sin())),
    ("cos", |call| float_op(call, |[x]| x.cos())),
    ("tan", |call| float_op(call, |[x]| x.tan())),
    ("asin", |call| float_op(call, |[x]| x.asin())),
    ("acos", |call| float_op(call, |[x]| x.acos())),
    ("atan", |call| float_op(call, |[x]| x.atan())),
    ("sinh", |call| float_op(call, |[x]| x.sinh())),
    ("cosh", |call| float_op(call, |[x]| x.cosh())),
    ("tanh", |call| float_op(call, |[x]| x.tanh())),
    ("asinh", |call| float_op(call, |[x]| x.asinh())),
    ("acosh", |call| float_op(call, |[x]| x.acosh())),
    ("atanh", |call| float_op(call, |[x]| x.atanh())),
    ("sigmoid", |call| float_op(call, |[x]| x.sigmoid())),
    ("erf", |call| float_op(call, |[x]| x.erf())),
    ("erfc", |call| approximated(call, special::erfc)),
    ("erfinv", |call| approximated(call, special::erfinv)),
    ("lgamma", |call| approximated(call, special::lgamma)),
    ("digamma", |call| approximated(call, special::digamma)),
    ("floor", |call| rounded(call, Tensor::floor)),
    ("ceil", |call| rounded(call, Tensor::ceil)),
    ("trunc", |call| rounded(call, Tensor::trunc)),
    ("round", round),
    ("frac", |call| in_floats([&call.floats(0)?], |[x]| x.sub(x.trunc()?))),
    ("neg", |call| signed(call, |bounds| Bounds::new(-bounds.high, -bounds.low), Tensor::neg)),
    ("abs", |call| signed(call, |bounds| Bounds::new(0.0, bounds.magnitude()), Tensor::abs)),
    ("sign sgn", |call| signed(call, |_| Bounds::new(-1.0, 1.0), Tensor::sign)),
    ("isnan", |call| test(call, Tensor::isnan)),
    ("signbit", |call| test(call, Tensor::signbit)),
    ("logical_not", |call| test(call, Tensor::logical_not)),
];

fn reciprocal(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    match x.number {
        // `GradScaler` inverts its scale in f64, which the host can do for a card that has none.
        Some(number) if x.dtype == Dtype::F64 => Value::full(x.shape(), number.recip(), x.dtype),
        _ => in_floats([&x], |[x]| x.reciprocal()),
    }
}

/// A function that rests on an approximation fitted to f32.
fn approximated(call: &Call, function: fn(&Tensor) -> singlet::Result<Tensor>) -> Result<Value> {
    let x = call.value(0)?;
    if x.dtype == Dtype::F64 {
        return decline("Singlet has this function only to the precision of f32");
    }
    in_floats([&x], |[x]| function(&x))
}

fn rounded(call: &Call, function: impl Fn(&Tensor) -> singlet::Result<Tensor>) -> Result<Value> {
    let x = call.value(0)?;
    require(x.dtype != Dtype::Bool)?;
    if x.dtype.is_float() { in_floats([&x], |[x]| function(&x)) } else { Ok(x) }
}

fn round(call: &Call) -> Result<Value> {
    let decimals = call.float_or("decimals", 0.0)?;
    require(decimals == 0.0 || call.describe(0)?.dtype.is_float())?;
    let scale = 10_f64.powf(decimals.abs());
    rounded(call, |x| match decimals {
        0.0 => x.round(),
        ..0.0 => x.div(scale)?.round()?.mul(scale),
        _ => x.mul(scale)?.round()?.div(scale),
    })
}

fn signed(
    call: &Call,
    bounds: fn(Bounds) -> Bounds,
    function: fn(&Tensor) -> singlet::Result<Tensor>,
) -> Result<Value> {
    let x = call.value(0)?;
    require(x.dtype != Dtype::Bool)?;
    let result = Value::arithmetic([&x], x.dtype, bounds(x.bounds), |[x]| function(&x))?;
    Ok(strided_like(result, &[&x]))
}

fn test(call: &Call, function: fn(&Tensor) -> singlet::Result<Tensor>) -> Result<Value> {
    let x = call.value(0)?;
    Ok(strided_like(function(&x)?.into(), &[&x]))
}
