//! The long short-term memory.
//!
//! A sequence is one entry on the tape. Only the recurrent product and the gates go step by step, both ways; the input's
//! projection and the weights' gradients are each one product over all the steps. The planner makes one kernel of each
//! step: forwards its four gates are four products side by side, and backwards their gradients four parts of one result.

use super::unary::wide;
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
        let sequence = Sequence { steps, is_reversed: options.is_reversed };
        // One result for the tape: each step's output, and then the final cell.
        let trail = sequence.run(&projected, &layer.recurrent, &state, is_running.as_ref())?;

        let outputs = trail.sliced(0, 0, steps, 1);
        let outputs = is_running.map_or(Ok(outputs.clone()), |is_running| is_running.select(outputs, 0.0))?;
        let last = LstmState { hidden: trail.row(sequence.time_of(steps - 1)), cell: trail.row(steps) };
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
        Tensor::checked_len("lstm_cell", &[2, batch, width])?;
        let projected = layer.projected(self)?.reshaped(&[1, batch, 4 * width]);
        let trail = Sequence { steps: 1, is_reversed: false }.run(&projected, &layer.recurrent, &state, None)?;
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
    fn row(&self, index: usize) -> Tensor {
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
        let factors = if autocast::is_enabled() { dtype } else { wide(dtype) };
        let mut biases = biases().map(|bias| bias.cast(wide(dtype)));
        let bias = biases.next().map(|first| biases.try_fold(first, |sum, bias| sum.add(bias))).transpose()?;
        let zeros = x.constant(0.0, wide(dtype)).broadcast(&[batch, width]);
        let (hidden, cell) = state.map_or((&zeros, &zeros), |state| (&state.hidden, &state.cell));
        let state = LstmState { hidden: hidden.cast(wide(dtype)), cell: cell.cast(wide(dtype)) };
        Ok((Self { dtype, input: weights.input.cast(factors), recurrent: weights.hidden.cast(factors), bias }, state))
    }

    /// The input's and the biases' part in the gates.
    fn projected(&self, rows: &Tensor) -> Result<Tensor> {
        Tensor::product(&rows.cast(self.input.dtype()), &self.input.transposed(), self.bias.as_ref(), wide(self.dtype))
    }

    fn rounded(&self, outputs: &Tensor) -> Tensor {
        outputs.cast(self.dtype)
    }

    fn finished(&self, state: &LstmState) -> LstmState {
        LstmState { hidden: self.rounded(&state.hidden), cell: state.cell.cast(Policy::Full.apply(self.dtype)) }
    }
}

/// What the backward pass needs of one step, each `[batch, hidden]`.
struct Step {
    input: Tensor,
    forget: Tensor,
    candidate: Tensor,
    output: Tensor,
    cell_before: Tensor,
    cell: Tensor,
}

impl Step {
    /// `projected` is the input's and the biases' part in the gates.
    fn new(projected: &Tensor, recurrent: &Tensor, before: &LstmState) -> Result<Self> {
        let (width, hidden) = (recurrent.shape()[1], before.hidden.cast(recurrent.dtype()));
        let sum = |gate: usize| {
            let weights = recurrent.sliced(0, gate * width, width, 1).transposed();
            Tensor::multiply(&hidden, &weights).add(projected.sliced(1, gate * width, width, 1))
        };
        let (input, forget, candidate, output) =
            (sum(0)?.sigmoid()?, sum(1)?.sigmoid()?, sum(2)?.tanh()?, sum(3)?.sigmoid()?);
        let cell = forget.mul(&before.cell)?.add(input.mul(&candidate)?)?;
        Ok(Self { input, forget, candidate, output, cell_before: before.cell.clone(), cell })
    }

    fn state(&self) -> Result<LstmState> {
        Ok(LstmState { hidden: self.output.mul(self.cell.tanh()?)?, cell: self.cell.clone() })
    }

    fn into_saved(self) -> [Tensor; 6] {
        [self.input, self.forget, self.candidate, self.output, self.cell_before, self.cell]
    }

    fn from_saved(saved: &[Tensor; 6]) -> Self {
        let [input, forget, candidate, output, cell_before, cell] = saved.clone();
        Self { input, forget, candidate, output, cell_before, cell }
    }

    /// From the gradient of the state after the step, those of the four gates' sums and of the cell before it.
    fn gradients(&self, after: &LstmState) -> Result<([Tensor; 4], Tensor)> {
        let through_sigmoid = |g: Tensor, y: &Tensor| g.mul(y.sub(y.square()?)?);
        let through_tanh = |g: Tensor, y: &Tensor| g.mul(y.square()?.subtracted_from(1.0)?);
        let cell_tanh = self.cell.tanh()?;
        let to_cell = after.cell.add(through_tanh(after.hidden.mul(&self.output)?, &cell_tanh)?)?;
        let to_cell_before = to_cell.mul(&self.forget)?;
        let to_sums = [
            through_sigmoid(to_cell.mul(&self.candidate)?, &self.input)?,
            through_sigmoid(to_cell.mul(&self.cell_before)?, &self.forget)?,
            through_tanh(to_cell.mul(&self.input)?, &self.candidate)?,
            through_sigmoid(after.hidden.mul(&cell_tanh)?, &self.output)?,
        ];
        Ok((to_sums, to_cell_before))
    }
}

/// The recurrence.
#[derive(Clone, Copy)]
struct Sequence {
    steps: usize,
    is_reversed: bool,
}

/// `new` for the rows that have the step at `time`, and `old` for the others.
fn masked(is_running: Option<&Tensor>, time: usize, new: Tensor, old: &Tensor) -> Result<Tensor> {
    is_running.map_or(Ok(new.clone()), |is_running| is_running.row(time).select(new, old))
}

impl Sequence {
    /// Which input the run takes after so many steps. Its own inverse.
    fn time_of(self, step: usize) -> usize {
        if self.is_reversed { self.steps - 1 - step } else { step }
    }

    /// The tracked `[steps + 1, batch, hidden]`: the hidden state after each time, and then the final cell.
    fn run(
        self,
        projected: &Tensor,
        recurrent: &Tensor,
        first: &LstmState,
        is_running: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (inputs, weight) = (projected.detach(), recurrent.detach());
        let mut state = LstmState { hidden: first.hidden.detach(), cell: first.cell.detach() };
        let (mut hiddens, mut steps) = (Vec::new(), Vec::new());
        for time in (0..self.steps).map(|step| self.time_of(step)) {
            let step = Step::new(&inputs.row(time), &weight, &state)?;
            let new = step.state()?;
            let cell = masked(is_running, time, new.cell, &state.cell)?;
            state = LstmState { hidden: masked(is_running, time, new.hidden, &state.hidden)?, cell };
            hiddens.push(state.hidden.clone());
            steps.extend(step.into_saved());
        }
        let rows = (0..self.steps).map(|time| &hiddens[self.time_of(time)]).chain([&state.cell]);
        let trail = Tensor::stack(&rows.collect::<Vec<_>>(), 0)?;

        let saved = [weight, first.hidden.clone(), trail.clone()].into_iter().chain(steps).chain(is_running.cloned());
        let inputs = [projected, recurrent, &first.hidden, &first.cell];
        Ok(trail.with_gradients(&inputs, saved.collect(), move |g, saved| self.run_back(g, saved)))
    }

    /// The gradients of the projected inputs, the recurrent weight, the first hidden state and the first cell.
    fn run_back(self, g: &Tensor, saved: &[Tensor]) -> Result<Vec<Tensor>> {
        let ([weight, first_hidden, trail], rest) = saved.split_first_chunk().expect("`run` saved these");
        let (steps, is_running) = rest.as_chunks();
        let (is_running, zero) = (is_running.first(), g.constant(0.0, g.dtype()));
        let mut after = LstmState { hidden: g.row(self.time_of(self.steps - 1)), cell: g.row(self.steps) };
        let mut all_sums = Vec::new();
        for (step, saved) in steps.iter().enumerate().rev() {
            let time = self.time_of(step);
            let (to_sums, to_cell) = Step::from_saved(saved).gradients(&after)?;
            let cell = masked(is_running, time, to_cell, &after.cell)?;
            let to_sums =
                to_sums.into_iter().map(|to_sum| Ok(masked(is_running, time, to_sum, &zero)?.cast(weight.dtype())));
            let to_sums = Tensor::cat(&to_sums.collect::<Result<Vec<_>>>()?, 1)?;
            let hidden = masked(is_running, time, Tensor::multiply(&to_sums, weight), &after.hidden)?;
            let hidden =
                step.checked_sub(1).map_or(Ok(hidden.clone()), |before| hidden.add(g.row(self.time_of(before))))?;
            after = LstmState { hidden, cell };
            all_sums.push(to_sums);
        }
        if !self.is_reversed {
            all_sums.reverse();
        }
        let to_sums = Tensor::stack(&all_sums, 0)?;

        let (first, others) =
            (first_hidden.unsqueeze(0)?, trail.sliced(0, usize::from(self.is_reversed), self.steps - 1, 1));
        let before_each =
            Tensor::cat(&if self.is_reversed { [others, first] } else { [first, others] }, 0)?.cast(weight.dtype());
        let to_weight = Tensor::multiply(&to_sums.flatten(0, 1)?.transposed(), &before_each.flatten(0, 1)?);
        Ok(vec![to_sums, to_weight, after.hidden, after.cell])
    }
}
