//! Attention with its whole matrix of scores, so its memory grows with the square of the length.

use singlet_ir::composite::{Attention, Outputs, Softmax};
use singlet_ir::{Reduction, Scalar};

use super::{Saved, through, unpack};
use crate::{Result, Tensor};

pub fn gradients(
    attention: &Attention,
    g: &Tensor,
    saved: Saved,
    scalars: &[Option<Scalar>],
) -> Result<Outputs<Tensor>> {
    let ([_, _, _, queries, keys, values], [bias, mask]) = unpack(saved);
    let (scale, dropout) = (scalars[0], &scalars[1..]);
    let (dtype, last) = (values.dtype().widened(), attention.shape.len() - 1);
    let inputs: Vec<&Tensor> = [queries, keys, values].into_iter().chain(bias).collect();
    through("attention", g, &inputs, |inputs| {
        let (queries, keys, values) = (&inputs[0], &inputs[1], &inputs[2]);
        let mut scores = Tensor::product(queries, &keys.transposed(), None, dtype)?;
        if let Some(scale) = scale {
            scores = scores.mul(scale.value)?;
        }
        if let Some(bias) = inputs.get(3) {
            scores = scores.add(bias.cast(dtype))?;
        }
        if let Some(mask) = mask {
            scores = mask.select(scores, f64::NEG_INFINITY)?;
        }
        if attention.is_causal {
            scores = scores.positions(last)?.le(scores.positions(last - 1)?)?.select(scores, f64::NEG_INFINITY)?;
        }
        let mut weights = weights_of(&scores, last)?;
        if dropout[0].is_some() {
            weights = weights.dropped(dropout);
        }
        Tensor::product(&weights.cast(values.dtype()), values, None, dtype)
    })
}

/// A softmax in which a row of only `-inf` gives zeros.
fn weights_of(scores: &Tensor, axis: usize) -> Result<Tensor> {
    let peak = scores.reduce(Reduction::Max, &[axis]);
    let exponentials = scores.detach().sub(peak.eq(f64::NEG_INFINITY)?.select(0.0, &peak)?)?.exp()?;
    let weights = exponentials.div(exponentials.total(&[axis]).maximum(1.0)?)?;
    Ok(weights.tracked_as_softmax_of(scores, Softmax { axes: [axis].into_iter().collect(), is_log: false }))
}
