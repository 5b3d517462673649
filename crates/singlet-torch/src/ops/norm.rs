//! Layer, RMS, group and batch norm. Their statistics stay in f32 where the input is of a half type.

use singlet::untracked::{self, Norm};
use singlet::{BatchNormOptions, RunningStatistics, Tensor};

use super::shape::image_order;
use super::{General, Output, Table, outputs, wanted};
use crate::call::Call;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::value::Value;

pub const GENERAL: Table<General> = &[
    ("native_layer_norm", layer),
    ("native_layer_norm_backward", |call| backward(call, Norm::Layer(call.ints("normalized_shape")?.len()))),
    ("_fused_rms_norm", rms),
    ("_fused_rms_norm_backward", |call| backward(call, Norm::Rms(call.ints("normalized_shape")?.len()))),
    ("native_group_norm", group),
    ("native_group_norm_backward", |call| backward(call, Norm::Group(call.size("group")?))),
    ("native_batch_norm _native_batch_norm_legit", batch),
    ("native_batch_norm_backward", batch_backward),
];

/// A weight, a bias or a statistic, in the dtype that the norm computes in. Beside a half type it may be f32.
fn parameter(call: &Call, name: &str, x: &Value) -> Result<Option<Tensor>> {
    let Some(parameter) = call.optional(name)? else { return Ok(None) };
    require(parameter.dtype.widened() == x.dtype.widened())?;
    Ok(Some(parameter.widened()))
}

/// The result and its statistics, the reciprocal of the standard deviation last.
fn normalized(call: &Call, x: &Value, kind: Norm, eps: f64) -> Result<(Value, Vec<Tensor>)> {
    let (weight, bias) = (parameter(call, "weight", x)?, parameter(call, "bias", x)?);
    let mut results = untracked::norm(x, kind, weight.as_ref(), bias.as_ref(), eps)?.into_iter();
    let y = x.like(results.next().expect("a norm has a result"));
    Ok((y, results.rev().collect()))
}

fn over_trailing_axes(call: &Call, kind: fn(usize) -> Norm, eps: f64) -> Result<Vec<Output>> {
    let (x, shape) = (call.floats("input")?.ordered(None), call.sizes("normalized_shape")?);
    require(!shape.is_empty() && x.shape().ends_with(&shape))?;
    let (y, statistics) = normalized(call, &x, kind(shape.len()), eps)?;
    outputs([y].into_iter().chain(statistics.into_iter().map(Value::from)))
}

fn layer(call: &Call) -> Result<Vec<Output>> {
    over_trailing_axes(call, Norm::Layer, call.float("eps")?)
}

fn rms(call: &Call) -> Result<Vec<Output>> {
    let default = if call.describe(0)?.dtype == Dtype::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    over_trailing_axes(call, Norm::Rms, call.float_or("eps", default)?)
}

fn group(call: &Call) -> Result<Vec<Output>> {
    let (x, groups) = (call.floats("input")?, call.size("group")?);
    let (y, statistics) = normalized(call, &x, Norm::Group(groups), call.float("eps")?)?;
    let statistics = statistics.iter().map(|statistic| Ok(statistic.reshape([x.shape()[0], groups])?.into()));
    outputs([Ok(y.ordered(image_order(&x)))].into_iter().chain(statistics).collect::<Result<Vec<Value>>>()?)
}

/// The gradients in the dtypes of the input and the weight.
fn gradients(call: &Call, x: &Value, [to_x, to_weight, to_bias]: [Tensor; 3]) -> Result<Vec<Output>> {
    let dtype = if call.has("weight") { call.describe("weight")?.dtype } else { x.dtype };
    wanted(call, [x.like(to_x), Value::from(to_weight).to(dtype)?, Value::from(to_bias).to(dtype)?])
}

fn backward(call: &Call, kind: Norm) -> Result<Vec<Output>> {
    let (g, x) = (call.floats(0)?, call.floats("input")?);
    let (mean, weight) = (call.optional("mean")?, parameter(call, "weight", &x)?);
    let all = untracked::norm_backward(
        &g.widened(),
        &x,
        kind,
        &call.floats("rstd")?.tensor,
        mean.as_deref(),
        weight.as_ref(),
    )?;
    let order = image_order(&x).filter(|_| matches!(kind, Norm::Group(_)));
    gradients(call, &x.ordered(order), all)
}

fn running(call: &Call, x: &Value) -> Result<Option<RunningStatistics>> {
    let (mean, variance) = (parameter(call, "running_mean", x)?, parameter(call, "running_var", x)?);
    require(mean.is_some() == variance.is_some())?;
    Ok(mean.zip(variance).map(|(mean, variance)| RunningStatistics { mean, variance }))
}

fn batch(call: &Call) -> Result<Vec<Output>> {
    let (x, is_training) = (call.floats("input")?, call.flag("training")?);
    let options =
        BatchNormOptions::new().training(is_training).momentum(call.float("momentum")?).eps(call.float("eps")?);
    let options = running(call, &x)?.into_iter().fold(options, BatchNormOptions::running);
    let (weight, bias) = (parameter(call, "weight", &x)?, parameter(call, "bias", &x)?);
    let ([y, mean, rstd], updated) = untracked::batch_norm(&x, weight.as_ref(), bias.as_ref(), options)?;
    if let Some(RunningStatistics { mean, variance }) = updated.filter(|_| is_training) {
        call.write("running_mean", &mean.into())?;
        call.write("running_var", &variance.into())?;
    }
    // Outside training, the backward op goes by the running statistics.
    let saved = |statistic: Tensor| if is_training { Ok(statistic.into()) } else { Value::full(&[0], 0.0, x.dtype) };
    outputs([x.like(y).ordered(image_order(&x)), saved(mean)?, saved(rstd)?])
}

fn batch_backward(call: &Call) -> Result<Vec<Output>> {
    let (g, x, is_training) = (call.floats(0)?, call.floats("input")?, call.flag("train")?);
    let [mean, rstd] = match running(call, &x)? {
        Some(RunningStatistics { mean, variance }) if !is_training => {
            [mean, variance.add(call.float("eps")?)?.rsqrt()?]
        }
        _ => [call.floats("save_mean")?.widened(), call.floats("save_invstd")?.widened()],
    };
    let weight = parameter(call, "weight", &x)?;
    let all = untracked::batch_norm_backward(&g.widened(), &x, [&mean, &rstd], weight.as_ref(), is_training)?;
    let order = image_order(&x);
    gradients(call, &x.ordered(order), all)
}
