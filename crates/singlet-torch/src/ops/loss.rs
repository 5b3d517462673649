//! The commonest losses. The others are decompositions.

use singlet::Tensor;

use super::indexing::indices;
use super::{General, Output, Single, Table, in_floats, outputs};
use crate::bounds::Bounds;
use crate::call::Call;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::math::elementary::positions;
use crate::value::Value;

pub const SINGLE: Table<Single> =
    &[("nll_loss_backward nll_loss2d_backward", nll_backward), ("mse_loss", mse), ("mse_loss_backward", mse_backward)];

pub const GENERAL: Table<General> = &[("nll_loss_forward nll_loss2d_forward", nll)];

/// PyTorch's numbers for a loss's `reduction`.
const NONE: isize = 0;
const MEAN: isize = 1;

/// The targets of a loss over classes, with an axis of size 1 where the scores have their classes.
struct Targets {
    axis: usize,
    /// With 0 in the place of those that are ignored.
    classes: Tensor,
    is_counted: Tensor,
    weights: Tensor,
}

impl Targets {
    fn of(call: &Call, scores: &Value) -> Result<Self> {
        let (target, ignored) = (call.value("target")?, Value::full(&[], call.float("ignore_index")?, Dtype::I64)?);
        require(scores.rank() > 0 && matches!(target.dtype, Dtype::I64 | Dtype::U8))?;
        let axis = 1.min(scores.rank() - 1);
        let (count, mut shape) = (scores.shape()[axis], scores.shape().to_vec());
        shape[axis] = 1;
        require(
            target.shape() == [&shape[..axis], &shape[axis + 1..]].concat() || (axis == 0 && target.shape() == [1]),
        )?;

        let given = target.reshape(shape)?;
        let is_counted = given.ne(&ignored)?;
        let classes = Value::from(is_counted.select(&given, 0)?).within(target.bounds.union(Bounds::exactly(0.0)));
        let classes = indices(&classes, count)?;
        let wide = scores.widened().dtype();
        let weights = match call.optional("weight")? {
            Some(weight) => {
                require(weight.shape() == [count] && weight.dtype == scores.dtype)?;
                let chosen = weight.gather(0, &classes.reshape([classes.len()])?)?.reshape(classes.shape())?;
                is_counted.select(chosen.cast(wide), 0.0)?
            }
            None => is_counted.cast(wide),
        };
        Ok(Self { axis, classes, is_counted, weights })
    }
}

fn nll(call: &Call) -> Result<Vec<Output>> {
    let scores = call.floats("self")?.ordered(None);
    let Targets { axis, classes, is_counted, weights } = Targets::of(call, &scores)?;
    let chosen = scores.gather(axis as isize, &classes)?.cast(weights.dtype());
    let (losses, total_weight) = (is_counted.select(chosen.mul(&weights)?.neg()?, 0.0)?, weights.sum(.., false)?);
    let (loss, total_weight) = match call.int("reduction")? {
        NONE if axis == 0 => (losses.squeeze(0)?, total_weight),
        NONE => (losses.squeeze(1)?, Tensor::zeros(&[], weights.dtype(), scores.device())?),
        MEAN => (losses.sum(.., false)?.div(&total_weight)?, total_weight),
        _ => (losses.sum(.., false)?, total_weight),
    };
    outputs([scores.like(loss), scores.like(total_weight)])
}

fn nll_backward(call: &Call) -> Result<Value> {
    let (g, scores) = (call.floats(0)?.widened(), call.floats("self")?.ordered(None));
    let Targets { axis, classes, is_counted, weights } = Targets::of(call, &scores)?;
    let g = match call.int("reduction")? {
        NONE => g.reshape(classes.shape())?,
        MEAN => g.div(call.floats("total_weight")?.widened())?,
        _ => g,
    };
    let slopes = is_counted.select(g.mul(weights)?.neg()?, 0.0)?;
    Ok(scores.like(positions(&scores, axis)?.eq(classes)?.select(slopes, 0.0)?))
}

fn mse(call: &Call) -> Result<Value> {
    let reduction = call.int("reduction")?;
    in_floats([&call.floats(0)?, &call.value(1)?], |[x, target]| {
        let squares = x.sub(target)?.square()?;
        match reduction {
            NONE => Ok(squares),
            MEAN => squares.mean(.., false),
            _ => squares.sum(.., false),
        }
    })
}

fn mse_backward(call: &Call) -> Result<Value> {
    let (g, x, target) = (call.floats(0)?, call.floats(1)?, call.value(2)?);
    let factor = if call.int("reduction")? == MEAN { 2.0 / x.len() as f64 } else { 2.0 };
    in_floats([&x, &target, &g], |[x, target, g]| x.sub(target)?.mul(factor)?.mul(g))
}
