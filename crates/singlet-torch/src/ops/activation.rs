//! Activation functions and softmax, with the backward ops that autograd calls for them.

use singlet::Tensor;
use singlet::untracked::{self, Activation};

use super::binary::clamp;
use super::{Single, Table, float_op, in_floats};
use crate::call::Call;
use crate::dtype::Dtype;
use crate::error::{Result, decline, require};
use crate::value::Value;

pub const SINGLE: Table<Single> = &[
    ("relu", relu),
    ("threshold_backward", threshold_backward),
    ("hardtanh", hardtanh),
    ("hardtanh_backward", |call| {
        let (low, high) = (call.float("min_val")?, call.float("max_val")?);
        float_op(call, |[g, x]| x.le(low)?.logical_or(x.ge(high)?)?.select(0.0, g))
    }),
    ("leaky_relu", |call| {
        let slope = call.float("negative_slope")?;
        in_floats([&call.floats(0)?], |[x]| x.leaky_relu(slope))
    }),
    ("leaky_relu_backward", |call| {
        let slope = call.float("negative_slope")?;
        require(slope >= 0.0 || !call.flag("self_is_result")?)?;
        float_op(call, |[g, x]| x.gt(0.0)?.select(&g, g.mul(slope)?))
    }),
    ("gelu", |call| {
        let x = call.floats(0)?;
        Ok(x.like(if is_tanh_form(call)? { x.gelu_tanh()? } else { x.gelu()? }))
    }),
    ("gelu_backward", |call| backward(call, if is_tanh_form(call)? { Activation::GeluTanh } else { Activation::Gelu })),
    ("silu", |call| call.floats(0).and_then(|x| Ok(x.like(x.silu()?)))),
    ("silu_backward", |call| backward(call, Activation::Silu)),
    ("softplus", |call| {
        let x = call.floats(0)?;
        Ok(x.like(x.softplus(call.float("beta")?, call.float("threshold")?)?))
    }),
    ("hardsigmoid", |call| in_floats([&call.floats(0)?], |[x]| hard_gate(&x)?.div(6.0))),
    ("hardsigmoid_backward", |call| float_op(call, |[g, x]| x.abs()?.lt(3.0)?.select(g.div(6.0)?, 0.0))),
    ("hardswish", |call| in_floats([&call.floats(0)?], |[x]| x.mul(hard_gate(&x)?)?.div(6.0))),
    ("hardswish_backward", |call| {
        float_op(call, |[g, x]| x.le(-3.0)?.select(0.0, x.lt(3.0)?.select(g.mul(x.div(3.0)?.add(0.5)?)?, &g)?))
    }),
    ("tanh_backward", |call| float_op(call, |[g, y]| g.mul(y.square()?.neg()?.add(1.0)?))),
    ("sigmoid_backward", |call| float_op(call, |[g, y]| g.mul(y.neg()?.add(1.0)?)?.mul(y))),
    ("_softmax", |call| softmax(call, Tensor::softmax)),
    ("_log_softmax", |call| softmax(call, Tensor::log_softmax)),
    ("_softmax_backward_data", |call| softmax_backward(call, false)),
    ("_log_softmax_backward_data", |call| softmax_backward(call, true)),
];

fn relu(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    require(x.dtype != Dtype::Bool)?;
    if x.dtype.is_float() { Ok(x.like(x.relu()?)) } else { clamp(&x, Some(Value::weak(0.0, Dtype::I64)?), None) }
}

fn backward(call: &Call, activation: Activation) -> Result<Value> {
    let (g, x) = (call.floats(0)?, call.floats(1)?);
    Ok(g.like(untracked::activation_backward(&g, &x, activation)?))
}

fn threshold_backward(call: &Call) -> Result<Value> {
    let (g, x) = (call.floats(0)?, call.floats(1)?);
    Ok(x.like(x.le(call.float("threshold")?)?.select(0.0, &g)?))
}

fn hardtanh(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    require(x.dtype != Dtype::Bool)?;
    clamp(&x, Some(call.value(1)?.to(x.dtype)?), Some(call.value(2)?.to(x.dtype)?))
}

fn is_tanh_form(call: &Call) -> Result<bool> {
    match call.text("approximate")?.as_str() {
        "none" => Ok(false),
        "tanh" => Ok(true),
        _ => decline("the approximation is unknown"),
    }
}

fn hard_gate(x: &Tensor) -> singlet::Result<Tensor> {
    x.add(3.0)?.maximum(0.0)?.minimum(6.0)
}

fn softmax(call: &Call, function: fn(&Tensor, isize) -> singlet::Result<Tensor>) -> Result<Value> {
    let x = call.floats(0)?;
    let input = if call.flag("half_to_float")? { x.widened() } else { x.tensor };
    Ok(function(&input, call.int("dim")?)?.into())
}

fn softmax_backward(call: &Call, is_log: bool) -> Result<Value> {
    let (g, y) = (call.floats(0)?, call.floats(1)?);
    let dtype = Dtype::from_object(call.object("input_dtype")?)?;
    Value::from(untracked::softmax_backward(&g.widened(), &y, call.int("dim")?, is_log)?).to(dtype)
}
