//! What LSTMs and GRUs share: their weights, and the stacking of layers and directions.

use super::linear::fan_in_uniform;
use super::{Dropout, Module, Visitor, require};
use crate::{Device, Result, Tensor, Variable};

/// The optional parts of an [`Lstm`](super::Lstm) or a [`Gru`](super::Gru).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RecurrentOptions {
    layers: usize,
    is_bidirectional: bool,
    is_batch_first: bool,
    has_bias: bool,
    dropout: f64,
}

impl Default for RecurrentOptions {
    fn default() -> Self {
        Self { layers: 1, is_bidirectional: false, is_batch_first: false, has_bias: true, dropout: 0.0 }
    }
}

impl RecurrentOptions {
    /// One layer with biases, which runs forwards over `[steps, batch, inputs]`.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many layers are stacked, each reading the outputs of the one before.
    pub fn layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// Whether each layer also runs backwards, with weights of its own. The forward half of an output comes first.
    pub fn bidirectional(self, is_bidirectional: bool) -> Self {
        Self { is_bidirectional, ..self }
    }

    /// Whether inputs and outputs are `[batch, steps, ..]`. States keep their order.
    pub fn batch_first(self, is_batch_first: bool) -> Self {
        Self { is_batch_first, ..self }
    }

    /// Whether the gates have biases.
    pub fn bias(self, has_bias: bool) -> Self {
        Self { has_bias, ..self }
    }

    /// The probability of dropout between layers, in training.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    fn directions(self) -> usize {
        1 + usize::from(self.is_bidirectional)
    }
}

/// The weights of one direction of one layer. The rows of each are those of every gate, in turn.
#[derive(Clone, Debug)]
pub(super) struct Cell {
    pub input: Variable,
    pub hidden: Variable,
    pub input_bias: Option<Variable>,
    pub hidden_bias: Option<Variable>,
}

impl Cell {
    pub fn new(gates: usize, inputs: usize, hidden: usize, has_bias: bool, device: &Device) -> Result<Self> {
        let rows = gates.saturating_mul(hidden);
        let draw = |shape: &[usize]| fan_in_uniform(shape, hidden, device);
        let bias = || has_bias.then(|| draw(&[rows])).transpose();
        Ok(Self {
            input: draw(&[rows, inputs])?,
            hidden: draw(&[rows, hidden])?,
            input_bias: bias()?,
            hidden_bias: bias()?,
        })
    }

    pub fn visit(&self, suffix: &str, visitor: &mut Visitor) {
        let weights = [Some(&self.input), Some(&self.hidden), self.input_bias.as_ref(), self.hidden_bias.as_ref()];
        for (name, variable) in ["weight_ih", "weight_hh", "bias_ih", "bias_hh"].into_iter().zip(weights) {
            variable.into_iter().for_each(|variable| visitor.parameter(&format!("{name}{suffix}"), variable));
        }
    }
}

/// Layers of cells. A state has `PARTS` tensors, each of `[layers * directions, batch, hidden]`.
#[derive(Clone, Debug)]
pub(super) struct Stack<const PARTS: usize> {
    name: &'static str,
    /// In the order of a state's first axis.
    cells: Vec<Cell>,
    hidden: usize,
    options: RecurrentOptions,
    dropout: Dropout,
}

/// One cell's run over a sequence.
pub(super) struct Pass<'a, const PARTS: usize> {
    pub cell: &'a Cell,
    /// `[steps, batch, inputs]`.
    pub inputs: &'a Tensor,
    /// Each part is `[batch, hidden]`.
    pub state: Option<[Tensor; PARTS]>,
    pub is_reversed: bool,
}

impl<const PARTS: usize> Stack<PARTS> {
    pub fn new(
        name: &'static str,
        gates: usize,
        [inputs, hidden]: [usize; 2],
        options: RecurrentOptions,
        device: &Device,
    ) -> Result<Self> {
        require(name, options.layers > 0 && hidden > 0, || "the layers and the hidden size must be 1 or more".into())?;
        require(name, options.layers > 1 || options.dropout == 0.0, || {
            "its dropout goes between layers, so it needs two or more".into()
        })?;
        let (directions, dropout) = (options.directions(), Dropout::new(options.dropout)?);
        let cells = (0..Tensor::checked_len(name, &[options.layers, directions])?).map(|index| {
            let inputs = if index < directions { inputs } else { directions * hidden };
            Cell::new(gates, inputs, hidden, options.has_bias, device)
        });
        Ok(Self { name, cells: cells.collect::<Result<_>>()?, hidden, options, dropout })
    }

    /// The last layer's outputs and every cell's final state, given how one cell makes its own.
    pub fn forward(
        &self,
        x: &Tensor,
        state: Option<[&Tensor; PARTS]>,
        run: impl Fn(Pass<PARTS>) -> Result<(Tensor, [Tensor; PARTS])>,
    ) -> Result<(Tensor, [Tensor; PARTS])> {
        if x.rank() != 3 {
            let axes = if self.options.is_batch_first { "[batch, steps, inputs]" } else { "[steps, batch, inputs]" };
            return Err(Tensor::refuse(self.name, &[x], format!("it needs the axes {axes}")));
        }
        let swap = |x: Tensor| if self.options.is_batch_first { x.transpose(0, 1) } else { Ok(x) };
        let mut inputs = swap(x.clone())?;
        let shape = [self.cells.len(), inputs.shape()[1], self.hidden];
        if let Some(part) = state.into_iter().flatten().find(|part| part.shape() != shape) {
            return Err(Tensor::refuse(self.name, &[x, part], part.wrong_shape("the state", &shape)));
        }

        let mut finals = Vec::with_capacity(self.cells.len());
        for layer in self.cells.chunks(self.options.directions()) {
            if !finals.is_empty() {
                inputs = self.dropout.forward(&inputs)?;
            }
            let mut outputs = Vec::new();
            for (cell, is_reversed) in layer.iter().zip([false, true]) {
                let own = |part: &Tensor| part.sliced(0, finals.len(), 1, 1).without_axes(&[0]);
                let state = state.map(|parts| parts.map(own));
                let (output, last) = run(Pass { cell, inputs: &inputs, state, is_reversed })?;
                outputs.push(output);
                finals.push(last);
            }
            inputs = Tensor::cat(&outputs, 2)?;
        }
        let stacked = |part: usize| Tensor::stack(&finals.iter().map(|last| &last[part]).collect::<Vec<_>>(), 0);
        let state = (0..PARTS).map(stacked).collect::<Result<Vec<_>>>()?;
        Ok((swap(inputs)?, state.try_into().expect("there is a tensor for each part")))
    }
}

impl<const PARTS: usize> Module for Stack<PARTS> {
    fn visit(&self, visitor: &mut Visitor) {
        for (number, layer) in self.cells.chunks(self.options.directions()).enumerate() {
            for (cell, direction) in layer.iter().zip(["", "_reverse"]) {
                cell.visit(&format!("_l{number}{direction}"), visitor);
            }
        }
        self.dropout.visit(visitor);
    }
}
