//! The recurrence of an LSTM, step by step on the tape.
//!
//! The projected inputs were not saved, but the gates were, and their slopes follow from their values. So the sums under
//! the gates are recorded only to carry gradients, and are never computed.

use singlet_ir::composite::{Lstm, Outputs};

use super::{Saved, through, unpack};
use crate::{Result, Tensor};

/// Where the four gates begin among a step's slots in the history.
const GATES: usize = 2;
/// The gate that is a tanh, where the others are sigmoids.
const CANDIDATE: usize = 2;

pub fn gradients(lstm: Lstm, g: &Tensor, saved: Saved, projected: &Tensor) -> Result<Outputs<Tensor>> {
    let ([history, weight, hidden, cell], [is_running]) = unpack(saved);
    through("lstm", g, &[projected, weight, hidden, cell], |inputs| {
        let (projected, weight) = (&inputs[0], inputs[1].transposed());
        let (mut hidden, mut cell) = (inputs[2].clone(), inputs[3].clone());
        let (width, mut trail) = (hidden.shape()[1], Vec::new());
        for time in (0..lstm.steps).map(|step| lstm.time_of(step)) {
            let masked = |new: Tensor, old: &Tensor| match is_running {
                Some(is_running) => is_running.row(time).select(new, old),
                None => Ok(new),
            };
            let recurrent = Tensor::product(&hidden.cast(weight.dtype()), &weight, None, cell.dtype())?;
            let sums = recurrent.add(projected.row(time))?;
            let gate = |index: usize| -> Result<Tensor> {
                // Whatever lies in the padding of a row must not reach a gradient, even as 0 times NaN.
                let y = masked(history.row(time).row(GATES + index), &cell.constant(0.0, cell.dtype()))?;
                Ok(y.clone().with_gradient(&sums.sliced(1, index * width, width, 1), [&y], move |g, [y]| {
                    let square = y.square()?;
                    g.mul(if index == CANDIDATE { square.subtracted_from(1.0)? } else { y.sub(square)? })
                }))
            };
            let (input, forget, candidate, output) = (gate(0)?, gate(1)?, gate(CANDIDATE)?, gate(3)?);
            let new_cell = forget.mul(&cell)?.add(input.mul(candidate)?)?;
            hidden = masked(output.mul(new_cell.tanh()?)?, &hidden)?;
            cell = masked(new_cell, &cell)?;
            trail.push(hidden.clone());
        }
        if lstm.is_reversed {
            trail.reverse();
        }
        trail.push(cell);
        Tensor::stack(&trail, 0)
    })
}
