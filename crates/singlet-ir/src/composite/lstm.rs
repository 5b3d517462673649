//! The recurrence of a long short-term memory.
//!
//! Only the recurrent product and the gates go step by step, both ways; the weight's gradient is one product over all the
//! steps. The planner makes one kernel of each step: forwards its four gates are four products side by side, and
//! backwards their gradients are four parts of one result.

use smallvec::smallvec;

use super::{Definition, Gradient, Operands, Output, Outputs, required, unpack};
use crate::{Layout, Target, View};

/// What the history holds of each step if there is to be a backward pass: the hidden state, the cell and the four gates.
const SAVED: usize = 6;

/// Inputs: the input's and the biases' part in the gates, as `[steps, batch, 4 * hidden]`; the recurrent weight; the
/// first hidden state and the first cell, as `[batch, hidden]`; and optionally truth values of `[steps, batch, 1]` that
/// say which rows have each step.
///
/// Output: the *history*, `[steps + 1, slots, batch, hidden]`. Slot 0 holds the hidden state after each time, and then
/// the final cell. The other slots are for the gradient.
///
/// That takes the gradient of slot 0, the history, and the inputs from the weight on. It gives the gradients of the
/// first four inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lstm {
    /// One or more.
    pub steps: usize,
    /// Whether it runs from the last time to the first.
    pub is_reversed: bool,
    /// Whether the history has the slots that the gradient needs.
    pub saves_gates: bool,
}

impl Lstm {
    /// Which input the run takes after so many steps. Its own inverse.
    pub fn time_of(self, step: usize) -> usize {
        if self.is_reversed { self.steps - 1 - step } else { step }
    }

    /// The shape of the history.
    pub fn history_shape(self, batch: usize, hidden: usize) -> [usize; 4] {
        [self.steps + 1, if self.saves_gates { SAVED } else { 1 }, batch, hidden]
    }
}

/// `new` for the rows that have the step at `time`, and `old` for the others.
fn masked(is_running: Option<&View>, time: usize, new: View, old: &View) -> View {
    is_running.into_iter().fold(new, |new, is_running| is_running.row(time).select(new, old))
}

fn place_in(history: &View, time: usize, slot: usize) -> Layout {
    history.row(time).row(slot).layout
}

impl Definition for Lstm {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [_, _, hidden] = required(inputs);
        smallvec![Output::row_major(hidden.dtype(), &self.history_shape(hidden.shape()[0], hidden.shape()[1]))]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([projected, weight, hidden, cell], [is_running]) = unpack(inputs);
        let (mut hidden, mut cell, width) = (hidden.clone(), cell.clone(), hidden.shape()[1]);
        let shape = self.history_shape(hidden.shape()[0], width);
        let mut history = View::blank(&shape, &[0, 1, 2, 3], hidden.dtype());
        for step in 0..self.steps {
            let (time, factor) = (self.time_of(step), hidden.cast(weight.dtype()));
            let sum = |gate: usize| {
                let own = gate * width..(gate + 1) * width;
                factor.matmul(&weight.sliced(0, own.clone()).transposed()) + projected.row(time).sliced(1, own)
            };
            let (input, forget, candidate, output) =
                (sum(0).sigmoid(), sum(1).sigmoid(), sum(2).tanh(), sum(3).sigmoid());
            let new_cell = &forget * &cell + &input * &candidate;
            let new_hidden = &output * new_cell.tanh();
            cell = masked(is_running, time, new_cell, &cell);
            hidden = masked(is_running, time, new_hidden, &hidden);

            let saved = [&hidden, &cell, &input, &forget, &candidate, &output].into_iter().take(shape[1]);
            let mut parts: Vec<_> =
                saved.enumerate().map(|(slot, value)| (place_in(&history, time, slot), value)).collect();
            parts.extend((step + 1 == self.steps).then(|| (place_in(&history, self.steps, 0), &cell)));
            history = history.overwrite_each(&parts);
        }
        smallvec![history]
    }
}

impl Definition for Gradient<Lstm> {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [g, _, weight, hidden] = required(inputs);
        smallvec![
            Output::row_major(weight.dtype(), &[self.0.steps, hidden.shape()[0], weight.shape()[0]]),
            Output::row_major(g.dtype(), weight.shape()),
            Output::row_major(g.dtype(), hidden.shape()),
            Output::row_major(g.dtype(), hidden.shape()),
        ]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let (([g, history, weight, first_hidden, first_cell], [is_running]), Self(lstm)) = (unpack(inputs), self);
        let through_sigmoid = |g: View, y: &View| g * (y - y.square());
        let through_tanh = |g: View, y: &View| g * (1.0 - y.square());
        let zero = View::constant(0.0, g.dtype());

        // The gradients of the state after the step.
        let (mut to_hidden, mut to_cell) = (g.row(lstm.time_of(lstm.steps - 1)), g.row(lstm.steps));
        let mut all_sums = Vec::new();
        for step in (0..lstm.steps).rev() {
            let (time, time_before) = (lstm.time_of(step), step.checked_sub(1).map(|before| lstm.time_of(before)));
            let [_, cell, input, forget, candidate, output] = std::array::from_fn(|slot| history.row(time).row(slot));
            let cell_before = time_before.map_or_else(|| first_cell.clone(), |time| history.row(time).row(1));
            let cell_tanh = cell.tanh();
            let to_new_cell = &to_cell + through_tanh(&to_hidden * &output, &cell_tanh);
            to_cell = masked(is_running, time, &to_new_cell * &forget, &to_cell);
            let to_sums = [
                through_sigmoid(&to_new_cell * &candidate, &input),
                through_sigmoid(&to_new_cell * cell_before, &forget),
                through_tanh(to_new_cell * input, &candidate),
                through_sigmoid(&to_hidden * cell_tanh, &output),
            ];
            let to_sums = to_sums.map(|to_sum| masked(is_running, time, to_sum, &zero).cast(weight.dtype()));
            let to_sums = View::cat(&to_sums, 1, &[0, 1]);
            to_hidden = masked(is_running, time, to_sums.matmul(weight), &to_hidden);
            if let Some(time) = time_before {
                to_hidden = to_hidden + g.row(time);
            }
            all_sums.push(to_sums.with_axis(0));
        }

        let (first, hiddens) = (first_hidden.with_axis(0), history.sliced(1, 0..1).without_axis(1));
        let before_each = if lstm.is_reversed {
            [hiddens.sliced(0, 1..lstm.steps), first]
        } else {
            all_sums.reverse();
            [first, hiddens.sliced(0, 0..lstm.steps - 1)]
        };
        let to_sums = View::cat(&all_sums, 0, &[0, 1, 2]);
        let before_each = View::cat(&before_each, 0, &[0, 1, 2]).cast(weight.dtype());
        let to_weight = to_sums.merged(0..2).transposed().matmul(&before_each.merged(0..2));
        smallvec![to_sums, to_weight, to_hidden, to_cell]
    }
}
