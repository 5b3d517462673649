use super::recurrent::{Cell, Stack};
use super::{Module, RecurrentOptions, Visitor};
use crate::{Device, LstmOptions, LstmState, LstmWeights, Result, Tensor, Variable};

/// A long short-term memory over whole sequences.
///
/// ```
/// use singlet::nn::{Lstm, RecurrentOptions};
/// use singlet::{Device, Tensor};
///
/// let device = Device::cpu();
/// let lstm = Lstm::new(8, 16, RecurrentOptions::new().bidirectional(true).batch_first(true), &device)?;
/// let (x, lengths) = (Tensor::normal(&[3, 5, 8], 0.0, 1.0, &device)?, Tensor::from_slice(&[5, 2, 4], &[3], &device)?);
/// let (outputs, state) = lstm.forward(&x, None, Some(&lengths))?;
/// assert_eq!((outputs.shape(), state.hidden.shape()), (&[3, 5, 32][..], &[2, 3, 16][..]));
/// # Ok::<(), singlet::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lstm(Stack<2>);

/// One step of a long short-term memory: for a decoder, whose next input depends on its last output.
#[derive(Clone, Debug)]
pub struct LstmCell(Cell);

impl Lstm {
    /// A network from `inputs` features to `hidden` in each direction.
    pub fn new(inputs: usize, hidden: usize, options: RecurrentOptions, device: &Device) -> Result<Self> {
        Stack::new("Lstm", 4, [inputs, hidden], options, device).map(Self)
    }

    /// Maps `[steps, batch, inputs]` to `[steps, batch, directions * hidden]` and the final state.
    ///
    /// Both parts of a state are `[layers * directions, batch, hidden]`, and start at zero if none is given. With
    /// `lengths`, which are `[batch]` integers, each row stops at its own end and gives zeros after it, as a packed
    /// sequence does in PyTorch.
    pub fn forward(
        &self,
        x: &Tensor,
        state: Option<&LstmState>,
        lengths: Option<&Tensor>,
    ) -> Result<(Tensor, LstmState)> {
        let (outputs, [hidden, cell]) = self.0.forward(x, state.map(|state| [&state.hidden, &state.cell]), |pass| {
            let options = lengths.into_iter().fold(LstmOptions::new().reversed(pass.is_reversed), LstmOptions::lengths);
            let state = pass.state.map(|[hidden, cell]| LstmState { hidden, cell });
            let (outputs, last) =
                pass.inputs.lstm(&weights(pass.cell), state.iter().fold(options, LstmOptions::state))?;
            Ok((outputs, [last.hidden, last.cell]))
        })?;
        Ok((outputs, LstmState { hidden, cell }))
    }
}

impl Module for Lstm {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.visit(visitor);
    }
}

impl LstmCell {
    /// A cell from `inputs` features to `hidden`, with biases.
    pub fn new(inputs: usize, hidden: usize, device: &Device) -> Result<Self> {
        Cell::new(4, inputs, hidden, true, device).map(Self)
    }

    /// See [`Tensor::lstm_cell`].
    pub fn forward(&self, x: &Tensor, state: Option<&LstmState>) -> Result<LstmState> {
        x.lstm_cell(&weights(&self.0), state)
    }
}

impl Module for LstmCell {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.visit("", visitor);
    }
}

fn weights(cell: &Cell) -> LstmWeights {
    LstmWeights {
        input: cell.input.value(),
        hidden: cell.hidden.value(),
        input_bias: cell.input_bias.as_ref().map(Variable::value),
        hidden_bias: cell.hidden_bias.as_ref().map(Variable::value),
    }
}
