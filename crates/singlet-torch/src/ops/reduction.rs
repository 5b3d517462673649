//! Reductions.

use singlet::Tensor;

use super::{General, Output, Single, Table, outputs, with_an_axis};
use crate::bounds::Bounds;
use crate::call::Call;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::value::Value;

pub const SINGLE: Table<Single> = &[
    ("sum", sum),
    ("mean", mean),
    ("prod", prod),
    ("amax max", |call| extremum(call, true)),
    ("amin min", |call| extremum(call, false)),
    ("argmax", |call| position(call, true)),
    ("argmin", |call| position(call, false)),
    ("any", |call| logical(call, true)),
    ("all", |call| logical(call, false)),
    ("var", |call| variance(call, |variance| Ok(variance.clone()))),
    ("std", |call| variance(call, Tensor::sqrt)),
    ("linalg_vector_norm norm", norm),
];

pub const GENERAL: Table<General> = &[
    ("max", |call| extremum_and_position(call, true)),
    ("min", |call| extremum_and_position(call, false)),
    ("aminmax", |call| outputs([extremum(call, false)?, extremum(call, true)?])),
    ("var_mean", |call| outputs([variance(call, |variance| Ok(variance.clone()))?, mean(call)?])),
    ("std_mean", |call| outputs([variance(call, Tensor::sqrt)?, mean(call)?])),
];

/// What the `dim` and `keepdim` arguments say.
struct Axes {
    dims: Vec<isize>,
    keep: bool,
    /// The number of elements that are combined into one.
    count: usize,
}

impl Axes {
    fn of(call: &Call, x: &Tensor) -> Result<Self> {
        let mut dims = call.ints("dim")?;
        if dims.is_empty() {
            dims = (0..x.rank() as isize).collect();
        }
        let sized = with_an_axis(x)?;
        let count =
            dims.iter().try_fold(1_usize, |count, &dim| sized.size(dim).map(|size| count.saturating_mul(size)))?;
        Ok(Self { dims, keep: call.flag("keepdim")?, count })
    }

    fn sum(&self, x: &Tensor) -> singlet::Result<Tensor> {
        x.sum(&self.dims[..], self.keep)
    }

    fn extremum(&self, x: &Tensor, is_maximum: bool) -> singlet::Result<Tensor> {
        if is_maximum { x.amax(&self.dims[..], self.keep) } else { x.amin(&self.dims[..], self.keep) }
    }
}

/// The input of a sum or a product in the dtype of its result, which for any integers is int64.
pub fn accumulated(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    x.to(call.dtype()?.unwrap_or(if x.dtype.is_float() { x.dtype } else { Dtype::I64 }))
}

/// Those of a product of up to `count` elements.
pub fn product_bounds(bounds: Bounds, count: usize) -> Bounds {
    let most = bounds.magnitude().max(1.0).powf(count as f64);
    Bounds::new(if bounds.low >= 0.0 { 0.0 } else { -most }, most)
}

fn sum(call: &Call) -> Result<Value> {
    let x = accumulated(call)?;
    let axes = Axes::of(call, &x)?;
    Value::arithmetic([&x], x.dtype, x.bounds.summed(axes.count), |[x]| axes.sum(&x))
}

/// The input in the dtype that was asked for, which must be a floating-point one.
fn float_input(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    let x = x.to(call.dtype()?.unwrap_or(x.dtype))?;
    require(x.dtype.is_float()).map(|()| x.ordered(None))
}

fn mean(call: &Call) -> Result<Value> {
    let x = float_input(call)?;
    let axes = Axes::of(call, &x)?;
    Ok(x.mean(&axes.dims[..], axes.keep)?.into())
}

fn prod(call: &Call) -> Result<Value> {
    let x = accumulated(call)?;
    let axes = Axes::of(call, &x)?;
    Value::arithmetic([&x], x.dtype, product_bounds(x.bounds, axes.count), |[x]| x.prod(&axes.dims[..], axes.keep))
}

fn extremum(call: &Call, is_maximum: bool) -> Result<Value> {
    let x = call.value(0)?;
    Ok(x.rearranged(Axes::of(call, &x)?.extremum(&x, is_maximum)?))
}

fn position(call: &Call, is_maximum: bool) -> Result<Value> {
    let x = call.value(0)?;
    let Axes { dims, keep, count } = Axes::of(call, &x)?;
    Ok(Value::positions(if is_maximum { x.argmax(&dims[..], keep)? } else { x.argmin(&dims[..], keep)? }, count))
}

fn extremum_and_position(call: &Call, is_maximum: bool) -> Result<Vec<Output>> {
    outputs([extremum(call, is_maximum)?, position(call, is_maximum)?])
}

fn logical(call: &Call, is_any: bool) -> Result<Value> {
    let x = call.value(0)?;
    let (truths, axes) = (x.to(Dtype::Bool)?.tensor, Axes::of(call, &x)?);
    let result = match axes.count {
        // Unlike other reductions, these take an empty list of axes at its word.
        _ if call.has("dim") && call.ints("dim")?.is_empty() => truths,
        0 => axes.sum(&truths)?.eq(i32::from(is_any))?,
        _ => axes.extremum(&truths, is_any)?,
    };
    Value::from(result).to(if x.dtype == Dtype::U8 { Dtype::U8 } else { Dtype::Bool })
}

fn variance(call: &Call, finish: fn(&Tensor) -> singlet::Result<Tensor>) -> Result<Value> {
    let x = call.floats(0)?.ordered(None);
    let Axes { dims, keep, count } = Axes::of(call, &x)?;
    let freedom = (count as f64 - call.float_or("correction", 1.0)?).max(0.0);
    Ok(x.like(finish(&x.widened().var(&dims[..], 0, keep)?.mul(count as f64 / freedom)?)?))
}

fn norm(call: &Call) -> Result<Value> {
    require(call.describe(0)?.dtype.is_float())?;
    let x = float_input(call)?;
    let (axes, wide) = (Axes::of(call, &x)?, x.widened());
    Ok(x.like(match call.float_or(1, 2.0)? {
        2.0 => axes.sum(&wide.square()?)?.sqrt()?,
        1.0 => axes.sum(&wide.abs()?)?,
        0.0 => axes.sum(&wide.ne(0.0)?)?,
        order if order.is_infinite() => axes.extremum(&wide.abs()?, order > 0.0)?,
        order => {
            require(order > 0.0 || axes.count > 0)?;
            axes.sum(&wide.abs()?.pow(order)?)?.pow(order.recip())?
        }
    }))
}
