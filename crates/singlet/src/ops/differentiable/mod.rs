//! The composites' gradients once more, in tracked ops, for a gradient that is to be differentiated again.
//!
//! A gradient's own composite is opaque to the tape, and takes statistics of the forward pass as if they were constants.
//! Here those get their gradients. Each function uses only ops that have all their derivatives, so it has all its own.

mod activation;
mod attention;
pub mod conv;
mod loss;
mod lstm;
mod norm;
mod pool;

use singlet_ir::composite::{Gradient, Outputs, Softmax};
use singlet_ir::{Composite, Scalar};
use smallvec::smallvec;

use crate::{Result, Tensor};

/// A gradient's operands after `g`, as its composite lists them.
type Saved<'a> = &'a [Option<&'a Tensor>];

/// What `composite`, which is an op's gradient, gives on these operands, but tracked.
pub fn gradients(
    composite: &Composite,
    g: &Tensor,
    saved: Saved,
    stand_in: Option<&Tensor>,
    scalars: &[Option<Scalar>],
) -> Result<Outputs<Tensor>> {
    Ok(match composite {
        Composite::ActivationGradient(Gradient(kind)) => smallvec![activation::gradient(*kind, g, saved)?],
        Composite::AttentionGradient(Gradient(attention)) => attention::gradients(attention, g, saved, scalars)?,
        Composite::BatchNormGradient(Gradient(norm)) => norm::batch_gradients(*norm, g, saved)?,
        Composite::ClassLossGradient(Gradient(loss)) => smallvec![loss::gradient(*loss, g, saved, scalars)?],
        Composite::ConvolutionGradient(Gradient(convolution)) => {
            let ([x, weight], []) = unpack(saved);
            conv::gradients(*convolution, [g, x, weight]).into()
        }
        Composite::Dropout(_) => smallvec![g.dropped(scalars)],
        Composite::LstmGradient(Gradient(lstm)) => {
            lstm::gradients(*lstm, g, saved, stand_in.expect("an LSTM names its projected inputs"))?
        }
        Composite::NormGradient(Gradient(kind)) => norm::gradients(*kind, g, saved)?,
        Composite::PoolGradient(Gradient(pool)) => smallvec![pool::gradient(*pool, g, saved)],
        Composite::Scan(scan) => smallvec![g.scanned(*scan)],
        Composite::SoftmaxGradient(Gradient(softmax)) => smallvec![softmax_gradient(softmax, g, saved)?],
        _ => return Err(Tensor::refuse(composite.name(), &[g], "it cannot be differentiated again")),
    })
}

fn softmax_gradient(Softmax { axes, is_log }: &Softmax, g: &Tensor, saved: Saved) -> Result<Tensor> {
    let ([y], []) = unpack(saved);
    if *is_log { g.sub(y.exp()?.mul(g.total(axes))?) } else { g.sub(g.mul(y)?.total(axes))?.mul(y) }
}

/// The gradients of the `inputs` of a `forward` pass in tracked ops, whose result has the gradient `g`.
fn through(
    op: &'static str,
    g: &Tensor,
    inputs: &[&Tensor],
    forward: impl FnOnce(&[Tensor]) -> Result<Tensor>,
) -> Result<Outputs<Tensor>> {
    // The pass stops at the aliases, even where one input is another or was computed from it.
    let aliases: Vec<Tensor> = inputs.iter().map(|input| input.alias()).collect();
    let result = forward(&aliases)?;
    let gradients = result.pull_back(op, g.cast(result.dtype()), &Vec::from_iter(&aliases))?;
    let or_zeros =
        |(gradient, input): (Option<Tensor>, &Tensor)| gradient.unwrap_or_else(|| input.zeros_shaped(input.shape()));
    Ok(gradients.into_iter().zip(&aliases).map(or_zeros).collect())
}

/// The first `R` operands, which are required, and the `O` optional ones after them.
fn unpack<'a, const R: usize, const O: usize>(saved: Saved<'a>) -> ([&'a Tensor; R], [Option<&'a Tensor>; O]) {
    let operand = |index: usize| saved.get(index).copied().flatten();
    let required = std::array::from_fn(|index| operand(index).expect("the op saves every required operand"));
    (required, std::array::from_fn(|index| operand(R + index)))
}
