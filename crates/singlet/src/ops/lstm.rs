//! The long short-term memory.
//!
//! A sequence is one entry on the tape. Only the recurrent product and the gates go step by step, both ways; the input's
//! projection and the weights' gradients are each one product over all the steps.

use super::unary::wide;
use crate::autocast::{self, Policy};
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
        let sequence = Sequence { steps, is_reversed: options.is_reversed, is_masked: is_running.is_some() };
        let is_running = is_running.unwrap_or_else(|| self.constant(1.0, DType::Bool).broadcast(&[steps, 1, 1]));
        let trail = sequence.run(&projected, &layer.recurrent, &state, &is_running)?;

        let outputs = trail.sliced(0, 1, steps, 1);
        let outputs = if sequence.is_masked { is_running.select(outputs, 0.0)? } else { outputs };
        let last =
            LstmState { hidden: trail.row(sequence.row_after(steps)), cell: trail.row(sequence.row_after(steps + 1)) };
        Ok((layer.rounded(&outputs), layer.finished(&last)))
    }

    /// One step of an LSTM on `[batch, inputs]`, from `state` or from zeros: for a decoder, whose next input depends on
    /// its last output.
    pub fn lstm_cell(&self, weights: &LstmWeights, state: Option<&LstmState>) -> Result<LstmState> {
        if self.rank() != 2 {
            return Err(Tensor::refuse("lstm_cell", &[self], "it needs the axes [batch, inputs]"));
        }
        let (layer, state) = Layer::new("lstm_cell", self, weights, state)?;
        let sums = gate_sums(&layer.projected(self)?, &state.hidden, &layer.recurrent)?;
        let gates = Gates::of(&sums.detach())?;
        let new = gates.advance(&state.cell.detach())?;

        let cell = new
            .cell
            .with_gradient(&state.cell, [&gates.0], |g, [gates]| g.mul(Gates(gates.clone()).get(FORGET)))
            .with_gradient(&sums, [&gates.0, &state.cell], |g, [gates, before]| {
                Gates(gates.clone()).sums_gradient(before, g, &g.zeros_shaped(g.shape()))
            });
        let hidden = new
            .hidden
            .with_gradient(&cell, [&gates.0, &cell], |g, [gates, cell]| {
                Gates(gates.clone()).cell_gradient(&cell.tanh()?, g)
            })
            .with_gradient(&sums, [&gates.0, &cell], |g, [gates, cell]| {
                let zeros = g.zeros_shaped(g.shape());
                Gates(gates.clone()).sums_gradient(&zeros, &zeros, &g.mul(cell.tanh()?)?)
            });
        Ok(layer.finished(&LstmState { hidden, cell }))
    }

    /// `[steps, batch, 1]` truth values: whether each row of this sequence has each step.
    pub(crate) fn steps_within(&self, op: &'static str, lengths: &Tensor) -> Result<Tensor> {
        let (steps, batch) = (self.shape()[0], self.shape()[1]);
        Tensor::require_same_device(op, &[self, lengths])?;
        if lengths.shape() != [batch] || lengths.dtype() != DType::I32 {
            return Err(Tensor::refuse(op, &[self, lengths], "the lengths are one integer for each row"));
        }
        let lengths = lengths.reshaped(&[1, batch, 1]);
        let error = crate::Error::Value { op, reason: format!("a length is not from 0 to {steps}") };
        self.positions(0)?.lt(&lengths)?.failing_if(&lengths.lt(0)?.logical_or(lengths.gt(steps as i32)?)?, error)
    }

    /// One slice along the first axis, without that axis.
    fn row(&self, index: usize) -> Tensor {
        self.sliced(0, index, 1, 1).without_axes(&[0])
    }

    /// This untracked tensor with `values` in place of [`row`](Self::row) `index`.
    fn with_row(&self, index: usize, values: &Tensor) -> Tensor {
        let values = values.reshaped(&[&[1], &self.shape()[1..]].concat());
        self.overwrite(|layout| layout.slice(0, index, 1, 1), &values)
    }

    /// Room for `count` tensors like this one, each of which must be written by [`with_row`](Self::with_row).
    fn rows_for(&self, count: usize) -> Tensor {
        let shape = [&[count], self.shape()].concat();
        if self.is_empty() { self.zeros_shaped(&shape) } else { self.blank(&shape, &Vec::from_iter(0..shape.len())) }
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
                let reason =
                    format!("for {inputs} inputs and a hidden size of {width}, the {name} has the shape {shape:?}");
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

/// What the gates' activations take, as `[batch, 4 * hidden]`.
fn gate_sums(projected: &Tensor, hidden: &Tensor, recurrent: &Tensor) -> Result<Tensor> {
    Tensor::product(&hidden.cast(recurrent.dtype()), &recurrent.transposed(), Some(projected), projected.dtype())
}

const INPUT: usize = 0;
const FORGET: usize = 1;
const CANDIDATE: usize = 2;
const OUTPUT: usize = 3;

/// One step's activated gates, `[batch, 4, hidden]`. All four go through one kernel, which tells them apart by position.
struct Gates(Tensor);

impl Gates {
    fn of(sums: &Tensor) -> Result<Self> {
        let sums = sums.split_axis(1, 4);
        Ok(Self(sums.positions(1)?.eq(CANDIDATE as i32)?.select(sums.tanh()?, sums.sigmoid()?)?))
    }

    fn get(&self, gate: usize) -> Tensor {
        self.0.sliced(1, gate, 1, 1).without_axes(&[1])
    }

    fn advance(&self, cell: &Tensor) -> Result<LstmState> {
        let cell = self.get(FORGET).mul(cell)?.add(self.get(INPUT).mul(self.get(CANDIDATE))?)?;
        Ok(LstmState { hidden: self.get(OUTPUT).mul(cell.tanh()?)?, cell })
    }

    /// What the new cell gets of the new hidden state's gradient.
    fn cell_gradient(&self, cell_tanh: &Tensor, to_hidden: &Tensor) -> Result<Tensor> {
        to_hidden.mul(self.get(OUTPUT))?.mul(cell_tanh.square()?.subtracted_from(1.0)?)
    }

    /// The gradient of the [`gate_sums`], from those of the new cell and of the output gate.
    fn sums_gradient(&self, cell_before: &Tensor, to_cell: &Tensor, to_output: &Tensor) -> Result<Tensor> {
        let is = |gate: usize| self.0.positions(1)?.eq(gate as i32);
        let across = |values: &Tensor| values.unsqueeze(1);
        let partner = is(FORGET)?.select(across(cell_before)?, across(&self.get(INPUT))?)?;
        let partner = is(INPUT)?.select(across(&self.get(CANDIDATE))?, partner)?;
        let to_gates = is(OUTPUT)?.select(across(to_output)?, partner.mul(across(to_cell)?)?)?;
        // The slope of tanh is (1 - y) * (1 + y), and that of the sigmoid (1 - y) * y.
        let slope = self.0.subtracted_from(1.0)?.mul(self.0.add(is(CANDIDATE)?)?)?;
        slope.mul(to_gates)?.flatten(1, 2)
    }
}

/// The recurrence. States are kept in *trails* of `steps + 2` rows: the state after time `t` is row `t + 1`, and the
/// first state is at the end that the run starts from. The hidden trail has the final cell at its other end.
#[derive(Clone, Copy)]
struct Sequence {
    steps: usize,
    is_reversed: bool,
    is_masked: bool,
}

impl Sequence {
    /// The row of a trail that holds the state after so many steps of the run.
    fn row_after(self, steps: usize) -> usize {
        if self.is_reversed { self.steps + 1 - steps } else { steps }
    }

    /// `new` for the rows that have the step at `time`, and `old` for the others.
    fn masked(self, is_running: &Tensor, time: usize, new: Tensor, old: &Tensor) -> Result<Tensor> {
        if self.is_masked { is_running.row(time).select(new, old) } else { Ok(new) }
    }

    /// The tracked hidden trail.
    fn run(self, projected: &Tensor, recurrent: &Tensor, first: &LstmState, is_running: &Tensor) -> Result<Tensor> {
        let (inputs, weight) = (projected.detach(), recurrent.detach());
        let (mut hidden, mut cell) = (first.hidden.detach(), first.cell.detach());
        let mut hiddens = hidden.rows_for(self.steps + 2).with_row(self.row_after(0), &hidden);
        let mut cells = cell.rows_for(self.steps + 2).with_row(self.row_after(0), &cell);
        let mut all_gates = inputs.row(0).split_axis(1, 4).rows_for(self.steps);
        for row in (1..=self.steps).map(|step| self.row_after(step)) {
            let time = row - 1;
            // Each value is written to its trail before its next use, so that one kernel computes it and does that too.
            let gates = Gates::of(&gate_sums(&inputs.row(time), &hidden, &weight)?)?;
            all_gates = all_gates.with_row(time, &gates.0);
            let new = gates.advance(&cell)?;
            cell = self.masked(is_running, time, new.cell, &cell)?;
            cells = cells.with_row(row, &cell);
            hidden = self.masked(is_running, time, new.hidden, &hidden)?;
            hiddens = hiddens.with_row(row, &hidden);
        }
        let [hiddens, cells] = [hiddens, cells].map(|trail| trail.with_row(self.row_after(self.steps + 1), &cell));

        let origins = self.origins(projected, recurrent, first, &hiddens);
        Ok(hiddens.with_gradient(&origins, [&all_gates, &cells, recurrent, is_running], move |g, saved| {
            self.run_back(g, saved)
        }))
    }

    /// A stand-in for all that the run starts from, so that one pass backwards serves them all. Its gradient has a row
    /// for each step's gate sums, and a last row that begins with the gradients of the first hidden state and cell.
    fn origins(self, projected: &Tensor, recurrent: &Tensor, first: &LstmState, hiddens: &Tensor) -> Tensor {
        let (steps, batch, width) = (self.steps, hiddens.shape()[1], hiddens.shape()[2]);
        let before_each_step =
            hiddens.sliced(0, if self.is_reversed { 2 } else { 0 }, steps, 1).cast(recurrent.dtype());
        projected
            .zeros_shaped(&[steps + 1, batch, 4 * width])
            .with_gradient(projected, [], move |g, []| Ok(g.sliced(0, 0, steps, 1)))
            .with_gradient(recurrent, [&before_each_step], move |g, [before]| {
                let to_sums = g.sliced(0, 0, steps, 1).cast(before.dtype()).flatten(0, 1)?;
                Ok(Tensor::multiply(&to_sums.transposed(), &before.flatten(0, 1)?))
            })
            .with_gradient(&first.hidden, [], move |g, []| Ok(g.row(steps).sliced(1, 0, width, 1)))
            .with_gradient(&first.cell, [], move |g, []| Ok(g.row(steps).sliced(1, width, width, 1)))
    }

    /// The gradient of the [`origins`](Self::origins), from that of the hidden trail.
    fn run_back(self, g: &Tensor, [all_gates, cells, recurrent, is_running]: &[Tensor; 4]) -> Result<Tensor> {
        let mut to_hidden = g.row(self.row_after(self.steps));
        let mut to_cell = g.row(self.row_after(self.steps + 1));
        let zero = g.constant(0.0, g.dtype());
        let mut to_origins = all_gates.row(0).flatten(1, 2)?.rows_for(self.steps + 1);
        for step in (1..=self.steps).rev() {
            let (row, row_before) = (self.row_after(step), self.row_after(step - 1));
            let (time, cell_tanh) = (row - 1, cells.row(row).tanh()?);
            let gates = Gates(all_gates.row(time));
            let to_output = to_hidden.mul(&cell_tanh)?;
            let to_new_cell = to_cell.add(gates.cell_gradient(&cell_tanh, &to_hidden)?)?;
            let to_sums = gates.sums_gradient(&cells.row(row_before), &to_new_cell, &to_output)?;
            let to_sums = self.masked(is_running, time, to_sums, &zero)?;
            to_origins = to_origins.with_row(time, &to_sums);

            to_cell = self.masked(is_running, time, to_new_cell.mul(gates.get(FORGET))?, &to_cell)?;
            let through_gates = Tensor::multiply(&to_sums.cast(recurrent.dtype()), recurrent);
            to_hidden = self.masked(is_running, time, through_gates, &to_hidden)?.add(g.row(row_before))?;
        }
        let unused = g.zeros_shaped(&[g.shape()[1], 2 * g.shape()[2]]);
        Ok(to_origins.with_row(self.steps, &Tensor::cat(&[to_hidden, to_cell, unused], 1)?))
    }
}
