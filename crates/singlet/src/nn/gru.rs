use super::recurrent::{Pass, Stack};
use super::{Module, RecurrentOptions, Visitor};
use crate::autocast::Policy;
use crate::{Device, Result, Tensor, Variable};

/// A gated recurrent unit over whole sequences. Its weights' rows are the reset, update and candidate gates, in turn.
#[derive(Clone, Debug)]
pub struct Gru(Stack<1>);

impl Gru {
    /// A network from `inputs` features to `hidden` in each direction.
    pub fn new(inputs: usize, hidden: usize, options: RecurrentOptions, device: &Device) -> Result<Self> {
        Stack::new("Gru", 3, [inputs, hidden], options, device).map(Self)
    }

    /// As [`Lstm::forward`](super::Lstm::forward), with a state of one tensor. Autocast leaves the results in f32.
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>, lengths: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let (outputs, [state]) = self.0.forward(x, state.map(|state| [state]), |pass| run(pass, lengths))?;
        Ok((outputs, state))
    }
}

impl Module for Gru {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.visit(visitor);
    }
}

fn run(Pass { cell, inputs, state, is_reversed }: Pass<1>, lengths: Option<&Tensor>) -> Result<(Tensor, [Tensor; 1])> {
    let [input_bias, hidden_bias] =
        [&cell.input_bias, &cell.hidden_bias].map(|bias| bias.as_ref().map(Variable::value));
    let projected = inputs.linear(&cell.input.value(), input_bias.as_ref())?.under(Policy::Full);
    let recurrent = cell.hidden.value().under(Policy::Half);
    let (batch, width) = (inputs.shape()[1], recurrent.shape()[1]);
    let is_running = lengths.map(|lengths| inputs.steps_within("Gru", lengths)).transpose()?;
    let mut hidden = state.map_or_else(|| projected.zeros_shaped(&[batch, width]), |[state]| state);

    let mut steps: Vec<_> = rows(&projected).into_iter().enumerate().collect();
    if is_reversed {
        steps.reverse();
    }
    let mut outputs = vec![projected.zeros_shaped(&[0, batch, width]); steps.len().max(1)];
    for (time, projected) in steps {
        let x = projected.chunk(3, 1)?;
        let h = hidden.linear(&recurrent, hidden_bias.as_ref())?.chunk(3, 1)?;
        let (reset, update) = (x[0].add(&h[0])?.sigmoid()?, x[1].add(&h[1])?.sigmoid()?);
        let candidate = x[2].add(reset.mul(&h[2])?)?.tanh()?;
        let new = candidate.add(update.mul(hidden.sub(&candidate)?)?)?;
        hidden = match &is_running {
            Some(is_running) => is_running.sliced(0, time, 1, 1).without_axes(&[0]).select(new, hidden)?,
            None => new,
        };
        outputs[time] = hidden.unsqueeze(0)?;
    }
    let outputs = Tensor::cat(&outputs, 0)?;
    Ok((is_running.map_or(Ok(outputs.clone()), |is_running| is_running.select(outputs, 0.0))?, [hidden]))
}

/// The slices along the first axis. A slice's gradient is as large as what it was cut from, so they are cut by halving,
/// which keeps the backward pass from costing the square of their number.
fn rows(x: &Tensor) -> Vec<Tensor> {
    match x.shape()[0] {
        0 => Vec::new(),
        1 => vec![x.without_axes(&[0])],
        count => [rows(&x.sliced(0, 0, count / 2, 1)), rows(&x.sliced(0, count / 2, count.div_ceil(2), 1))].concat(),
    }
}
