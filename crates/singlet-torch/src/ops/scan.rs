//! Ops that run along one axis: running totals, and sorting.

use singlet::Tensor;
use singlet::untracked::scan;

use super::reduction::{accumulated, product_bounds};
use super::{General, Output, Single, Table, outputs, with_an_axis};
use crate::call::Call;
use crate::error::Result;
use crate::math::elementary::positions;
use crate::value::Value;

pub const SINGLE: Table<Single> = &[("cumsum", cumsum), ("cumprod", cumprod), ("_logcumsumexp", logcumsumexp)];

pub const GENERAL: Table<General> = &[
    ("cummax", |call| running_extremum(call, true)),
    ("cummin", |call| running_extremum(call, false)),
    ("sort", |call| ordered(call, |x, dim| Ok(x.sort(dim, call.flag("descending")?)?))),
    ("topk", |call| ordered(call, |x, dim| Ok(x.topk(call.size("k")?, dim, call.flag("largest")?)?))),
];

/// The input with at least one axis, and the one that `dim` names.
fn along(call: &Call, x: &Value) -> Result<(Value, usize)> {
    Ok((x.rearranged(with_an_axis(x)?), call.axis("dim", x.rank())?))
}

fn cumsum(call: &Call) -> Result<Value> {
    let x = accumulated(call)?;
    let (lines, axis) = along(call, &x)?;
    let bounds = x.bounds.summed(lines.shape()[axis]);
    Value::arithmetic([&x], x.dtype, bounds, |[x]| x.cumsum(axis as isize))
}

fn cumprod(call: &Call) -> Result<Value> {
    let x = accumulated(call)?;
    let (lines, axis) = along(call, &x)?;
    Value::arithmetic([&x], x.dtype, product_bounds(x.bounds, lines.shape()[axis]), |[x]| x.cumprod(axis as isize))
}

fn logcumsumexp(call: &Call) -> Result<Value> {
    let x = call.floats(0)?.ordered(None);
    let (lines, axis) = along(call, &x)?;
    let ones = Tensor::ones(lines.shape(), lines.widened().dtype(), x.device())?;
    // Each sum is kept apart from its largest term, so that a large term rounds the result only once.
    let [peaks, sums] = scan([lines.widened(), ones], axis, |[earlier, its_sum], [later, own_sum]| {
        let peak = earlier.maximum(&later)?;
        let share = |term: &Tensor| term.eq(&peak)?.select(1.0, term.sub(&peak)?.exp()?);
        Ok([peak.clone(), its_sum.mul(share(&earlier)?)?.add(own_sum.mul(share(&later)?)?)?])
    })?;
    Ok(x.like(peaks.add(sums.log()?)?.reshape(x.shape())?))
}

/// The last of equal elements wins, and so does the last NaN.
fn running_extremum(call: &Call, is_maximum: bool) -> Result<Vec<Output>> {
    let x = call.value(0)?;
    let (lines, axis) = along(call, &x)?;
    let positions = positions(&lines, axis)?.expand(lines.shape())?;
    let [values, positions] = scan([lines.tensor.clone(), positions], axis, |[best, at], [next, next_at]| {
        let wins = if is_maximum { next.ge(&best)? } else { next.le(&best)? }.logical_or(next.isnan()?)?;
        Ok([wins.select(next, best)?, wins.select(next_at, at)?])
    })?;
    outputs([
        x.rearranged(values.reshape(x.shape())?),
        Value::positions(positions.reshape(x.shape())?, lines.shape()[axis]),
    ])
}

fn ordered(call: &Call, sort: impl Fn(&Tensor, isize) -> Result<(Tensor, Tensor)>) -> Result<Vec<Output>> {
    let x = call.value(0)?;
    let (lines, axis) = along(call, &x)?;
    let (values, positions) = sort(&x, axis as isize)?;
    outputs([x.rearranged(values), Value::positions(positions, lines.shape()[axis])])
}
