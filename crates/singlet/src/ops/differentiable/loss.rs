//! The gradient of a loss over classes is `g` times a slope, of which only the probabilities move with the scores.

use singlet_ir::Scalar;
use singlet_ir::composite::{ClassLoss, Gradient};

use super::{Saved, unpack};
use crate::ops::Backward;
use crate::{Reduction, Result, Tensor};

pub fn gradient(loss: ClassLoss, g: &Tensor, saved: Saved, scalars: &[Option<Scalar>]) -> Result<Tensor> {
    let ([scores, classes], [count]) = unpack(saved);
    let one = g.constant(1.0, g.dtype());
    let mut slope = Backward::new(Gradient(loss), saved, scalars).apply(&one.broadcast(g.shape())).remove(0);
    let is_counted = classes.ne(scalars[0].expect("a loss has a class to ignore").value as i32)?;
    if loss.takes_logits {
        let share = count.map_or(Ok(one.clone()), |count| one.div(count))?;
        let moving = scores.softmax(loss.axis as isize)?.mul(is_counted.select(share, 0.0)?)?;
        slope = slope.with_gradient(&moving, [], |g, []| Ok(g.clone()));
    }
    let g = if loss.reduction == Reduction::None { g.unsqueeze(loss.axis as isize)? } else { g.clone() };
    slope.mul(is_counted.select(g, 0.0)?)
}
