//! The long short-term memory.
//!
//! A sequence is one composite, and one entry on the tape. The input's projection is one product over all the steps.

use singlet_ir::composite::{Gradient, Lstm};

use super::Backward;
use crate::autocast::{self, Policy};
use crate::origin::Origin;
use crate::{DType, Result, Tensor};

/// The weights of one direction of one LSTM layer. Their rows are the input, forget, cell and output gates, in turn.
#[derive(Clone, Debug)]
pub struct LstmWeights {
    /// `[4 * hidden, inputs]`: PyTorch's `weight_ih`.
    pub input: Tensor,
    /// `[4 * hidden, hidden]`: PyTorch's `weight_hh`.
    pub hidden: Tensor,
    /// `[4 * hidden]`.
    pub input_bias: Option<Tensor>,
    /// `[4 * hidden]`.
    pub hidden_bias: Option<Tensor>,
}

/// What an LSTM carries from step to step.
#[derive(Clone, Debug)]
pub struct LstmState {
    /// `[batch, hidden]`: the step's output.
    pub hidden: Tensor,
    /// `[batch, hidden]`. Autocast leaves it in f32.
    pub cell: Tensor,
}

/// The optional parts of [`Tensor::lstm`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LstmOptions {
    state: Option<LstmState>,
    lengths: Option<Tensor>,
    is_reversed: bool,
}

impl LstmOptions {
    /// From a state of zeros, forwards, through every step of every row.
    pub fn new() -> Self {
        Self::default()
    }

    /// The state before the first step.
    pub fn state(self, state: &LstmState) -> Self {
        Self { state: Some(state.clone()), ..self }
    }

    /// `[batch]` integers: how many steps each row has. The steps after those give zeros and leave the state as it is.
    pub fn lengths(self, lengths: &Tensor) -> Self {
        Self { lengths: Some(lengths.clone()), ..self }
    }

    /// Whether to run from each row's last step to its first. The outputs stay in the order of the inputs.
    pub fn reversed(self, is_reversed: bool) -> Self {
        Self { is_reversed, ..self }
    }
}

impl Tensor {
    /// Runs one direction of one LSTM layer over `[steps, batch, inputs]`. Returns the output of every step, as
    /// `[steps, batch, hidden]`, and the final state.
    pub fn lstm(&self, weights: &LstmWeights, options: LstmOptions) -> Result<(Tensor, LstmState)> {
        const OP: &str = "lstm";
        let _origin = Origin::forward(OP);
        let &[steps, batch, inputs] = self.shape() else {
            return Err(Tensor::refuse(OP, &[self], "it needs the axes [steps, batch, inputs]"));
        };
        let (layer, state) = Layer::new(OP, self, weights, options.state.as_ref())?;
        let width = state.hidden.shape()[1];
        Tensor::checked_len(OP, &[steps + 2, batch, 4, width])?;
        let is_running = options.lengths.map(|lengths| self.steps_within(OP, &lengths)).transpose()?;
        if steps == 0 {
            return Ok((layer.rounded(&self.zeros_shaped(&[0, batch, width])), layer.finished(&state)));
        }

        let projected = layer.projected(&self.reshaped(&[steps * batch, inputs]))?.reshaped(&[steps, batch, 4 * width]);
        let trail = layer.run(OP, &projected, &state, is_running.as_ref(), options.is_reversed)?;

        let outputs = trail.sliced(0, 0, steps, 1);
        let outputs = is_running.map_or(Ok(outputs.clone()), |is_running| is_running.select(outputs, 0.0))?;
        let last =
            LstmState { hidden: trail.row(if options.is_reversed { 0 } else { steps - 1 }), cell: trail.row(steps) };
        Ok((layer.rounded(&outputs), layer.finished(&last)))
    }

    /// One step of an LSTM on `[batch, inputs]`, from `state` or from zeros: for a decoder, whose next input depends on
    /// its last output.
    pub fn lstm_cell(&self, weights: &LstmWeights, state: Option<&LstmState>) -> Result<LstmState> {
        if self.rank() != 2 {
            return Err(Tensor::refuse("lstm_cell", &[self], "it needs the axes [batch, inputs]"));
        }
        let (layer, state) = Layer::new("lstm_cell", self, weights, state)?;
        let (batch, width) = (state.cell.shape()[0], state.cell.shape()[1]);
        let projected = layer.projected(self)?.reshaped(&[1, batch, 4 * width]);
        let trail = layer.run("lstm_cell", &projected, &state, None, false)?;
        Ok(layer.finished(&LstmState { hidden: trail.row(0), cell: trail.row(1) }))
    }

    /// `[steps, batch, 1]` truth values: whether each row of this sequence has each step.
    pub(crate) fn steps_within(&self, op: &'static str, lengths: &Tensor) -> Result<Tensor> {
        let (steps, batch) = (self.shape()[0], self.shape()[1]);
        Tensor::require_same_device(op, &[self, lengths])?;
        if lengths.shape() != [batch] || lengths.dtype() != DType::I32 {
            return Err(Tensor::refuse(
                op,
                &[self, lengths],
                format!("it needs one integer length for each row, as i32[{batch}]"),
            ));
        }
        let lengths = lengths.reshaped(&[1, batch, 1]);
        let error = crate::Error::Value { op, reason: format!("a length is not from 0 to {steps}") };
        self.positions(0)?.lt(&lengths)?.failing_if(&lengths.lt(0)?.logical_or(lengths.gt(steps as i32)?)?, error)
    }

    /// One slice along the first axis, without that axis.
    pub(super) fn row(&self, index: usize) -> Tensor {
        self.sliced(0, index, 1, 1).without_axes(&[0])
    }
}

/// Checked weights, in the dtype in which they are multiplied.
struct Layer {
    dtype: DType,
    input: Tensor,
    recurrent: Tensor,
    bias: Option<Tensor>,
}

impl Layer {
    /// Also returns the first state, in the dtype that is computed in.
    fn new(
        op: &'static str,
        x: &Tensor,
        weights: &LstmWeights,
        state: Option<&LstmState>,
    ) -> Result<(Self, LstmState)> {
        let (_, &[batch, inputs]) = x.shape().split_last_chunk().expect("the op checked the rank");
        let width = weights.hidden.shape().last().copied().unwrap_or(0);
        let biases = || weights.input_bias.iter().chain(&weights.hidden_bias);
        let expected = [("input weight", &weights.input, vec![4 * width, inputs])]
            .into_iter()
            .chain([("hidden weight", &weights.hidden, vec![4 * width, width])])
            .chain(biases().map(|bias| ("bias", bias, vec![4 * width])))
            .chain(
                state
                    .into_iter()
                    .flat_map(|state| [&state.hidden, &state.cell])
                    .map(|part| ("state", part, vec![batch, width])),
            );
        x.require_float(op)?;
        for (name, operand, shape) in expected {
            Tensor::require_same_device(op, &[x, operand])?;
            operand.require_float(op)?;
            if operand.shape() != shape {
                let wrong = operand.wrong_shape(&format!("the {name}"), &shape);
                let reason = format!("there are {inputs} inputs and a hidden size of {width}, so {wrong}");
                return Err(Tensor::refuse(op, &[x, operand], reason));
            }
        }
        Tensor::checked_len(op, &[batch, 4, width])?;

        let dtype = Policy::Half.apply(x.dtype().promote(weights.input.dtype()).promote(weights.hidden.dtype()));
        // Only autocast trades the state's precision for speed. Otherwise a half type is rounded once, at the end.
        let factors = if autocast::is_enabled() { dtype } else { dtype.widened() };
        let mut biases = biases().map(|bias| bias.cast(dtype.widened()));
        let bias = biases.next().map(|first| biases.try_fold(first, |sum, bias| sum.add(bias))).transpose()?;
        let zeros = x.constant(0.0, dtype.widened()).broadcast(&[batch, width]);
        let (hidden, cell) = state.map_or((&zeros, &zeros), |state| (&state.hidden, &state.cell));
        let state = LstmState { hidden: hidden.cast(dtype.widened()), cell: cell.cast(dtype.widened()) };
        Ok((Self { dtype, input: weights.input.cast(factors), recurrent: weights.hidden.cast(factors), bias }, state))
    }

    /// The input's and the biases' part in the gates.
    fn projected(&self, rows: &Tensor) -> Result<Tensor> {
        Tensor::product(
            &rows.cast(self.input.dtype()),
            &self.input.transposed(),
            self.bias.as_ref(),
            self.dtype.widened(),
        )
    }

    /// The tracked `[steps + 1, batch, hidden]`: the hidden state after each time, and then the final cell.
    fn run(
        &self,
        op: &'static str,
        projected: &Tensor,
        first: &LstmState,
        is_running: Option<&Tensor>,
        is_reversed: bool,
    ) -> Result<Tensor> {
        let inputs = [Some(projected), Some(&self.recurrent), Some(&first.hidden), Some(&first.cell), is_running];
        let saves_gates = inputs.iter().flatten().any(|input| projected.tracks(input));
        let lstm = Lstm { steps: projected.shape()[0], is_reversed, saves_gates };
        Tensor::checked_len(op, &lstm.history_shape(first.cell.shape()[0], first.cell.shape()[1]))?;
        let [history] = Tensor::call_for(lstm, &inputs, &[]);
        let saved = [&[Some(&history)], &inputs[1..]].concat();
        Ok(Backward::new(Gradient(lstm), &saved, &[]).depending_on(projected).attach(trail_of(&history), &inputs[..4]))
    }

    fn rounded(&self, outputs: &Tensor) -> Tensor {
        outputs.cast(self.dtype)
    }

    fn finished(&self, state: &LstmState) -> LstmState {
        LstmState { hidden: self.rounded(&state.hidden), cell: state.cell.cast(Policy::Full.apply(self.dtype)) }
    }
}

fn trail_of(history: &Tensor) -> Tensor {
    history.sliced(1, 0, 1, 1).without_axes(&[1])
}

/// The recurrence alone, on `projected` inputs of `[steps, batch, 4 * hidden]`, with the recurrent `weight`. Gives
/// `[steps + 1, batch, hidden]`, which is the hidden state after each time and then the final cell, and a history for
/// [`lstm_backward`].
pub fn lstm(projected: &Tensor, weight: &Tensor, first: &LstmState, is_reversed: bool) -> Result<[Tensor; 2]> {
    let (lstm, [weight, hidden, cell]) = recurrence("lstm", projected.size(0)?, weight, first, is_reversed)?;
    Tensor::require_same_device("lstm", &[projected, &weight])?;
    projected.require_shape("lstm", "the projected inputs", &[lstm.steps, cell.shape()[0], weight.shape()[0]])?;
    let [history] =
        Tensor::call_for(lstm, &[&projected.detach().cast(cell.dtype()), &weight, &hidden, &cell].map(Some), &[]);
    Ok([trail_of(&history), history])
}

/// The gradients of the projected inputs, the weight, the first hidden state and the first cell.
pub fn lstm_backward(
    g: &Tensor,
    history: &Tensor,
    weight: &Tensor,
    first: &LstmState,
    is_reversed: bool,
) -> Result<[Tensor; 4]> {
    const OP: &str = "lstm_backward";
    let (lstm, [weight, hidden, cell]) =
        recurrence(OP, history.size(0)?.saturating_sub(1), weight, first, is_reversed)?;
    let shape @ [rows, _, batch, width] = lstm.history_shape(cell.shape()[0], cell.shape()[1]);
    history.require_shape(OP, "the history", &shape)?;
    let g = g.detach().cast(cell.dtype());
    Backward::new(Gradient(lstm), &[history, &weight, &hidden, &cell].map(Some), &[]).apply_checked(
        OP,
        &g,
        &[rows, batch, width],
    )
}

/// Checks a weight and a state, and gives the state in the dtype that is computed in.
fn recurrence(
    op: &'static str,
    steps: usize,
    weight: &Tensor,
    first: &LstmState,
    is_reversed: bool,
) -> Result<(Lstm, [Tensor; 3])> {
    let operands = [weight, &first.hidden, &first.cell];
    Tensor::require_same_device(op, &operands)?;
    weight.require_float(op)?;
    let (1.., &[batch, width]) = (steps, first.hidden.shape()) else {
        return Err(Tensor::refuse(op, &operands, "it needs a step, and a state of [batch, hidden]"));
    };
    weight.require_shape(op, "the weight", &[4 * width, width])?;
    first.cell.require_shape(op, "the cell", &[batch, width])?;
    let lstm = Lstm { steps, is_reversed, saves_gates: true };
    Tensor::checked_len(op, &lstm.history_shape(batch, width))?;
    let [hidden, cell] = [&first.hidden, &first.cell].map(|part| part.detach().cast(weight.dtype().widened()));
    Ok((lstm, [weight.detach(), hidden, cell]))
}
