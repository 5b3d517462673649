//! Convolution over one to three axes, plain or transposed.

use singlet::untracked::GeneralConvolution;

use super::shape::image_order;
use super::{General, Output, Single, Table, wanted};
use crate::call::Call;
use crate::device;
use crate::error::{Result, require};
use crate::geometry::channels_last_order;
use crate::value::Value;

pub const SINGLE: Table<Single> = &[("convolution _convolution", forward)];
pub const GENERAL: Table<General> = &[("convolution_backward", backward)];

/// The input, the weight and the options.
fn operands(call: &Call) -> Result<(Value, Value, GeneralConvolution)> {
    let (x, weight) = (call.floats("input")?, call.floats("weight")?);
    require(x.rank() > 2 && weight.dtype == x.dtype)?;
    let [stride, padding, dilation] = ["stride", "padding", "dilation"].map(|name| call.sizes_for(name, x.rank() - 2));
    Ok((
        x,
        weight,
        GeneralConvolution { stride: stride?, padding: padding?, dilation: dilation?, groups: call.size("groups")? },
    ))
}

/// A result is channels-last if the input or the weight is.
fn result_order(x: &Value, weight: &Value) -> Option<Vec<usize>> {
    image_order(x).or(image_order(weight)).map(|_| channels_last_order(x.rank()))
}

fn forward(call: &Call) -> Result<Value> {
    let ((x, weight, convolution), bias) = (operands(call)?, call.optional("bias")?);
    require(bias.as_ref().is_none_or(|bias| bias.dtype == x.dtype))?;
    device::check_autocast(call.py, x.dtype)?;
    let y = if call.flag("transposed")? {
        let y = convolution.transposed(&x, &weight, &call.sizes_for("output_padding", x.rank() - 2)?)?;
        GeneralConvolution::biased(y, bias.as_deref())?
    } else {
        convolution.apply(&x, &weight, bias.as_deref())?
    };
    Ok(Value::from(y).ordered(result_order(&x, &weight)))
}

fn backward(call: &Call) -> Result<Vec<Output>> {
    let (g, (x, weight, convolution)) = (call.floats(0)?, operands(call)?);
    require(g.dtype == x.dtype)?;
    let [to_input, to_weight] = match call.flag("transposed")? {
        true => convolution.transposed_gradients(&g, &x, &weight, &call.sizes_for("output_padding", x.rank() - 2)?)?,
        false => convolution.gradients(&g, &x, &weight)?,
    };
    let others: Vec<isize> = [0].into_iter().chain(2..x.rank() as isize).collect();
    let to_input = Value::from(to_input).ordered(result_order(&x, &weight));
    wanted(call, [to_input, weight.like(to_weight), g.sum(&others[..], false)?.into()])
}
