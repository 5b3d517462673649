use super::{Module, Visitor};
use crate::{Device, Result, Tensor, Variable};

/// A table of vectors, looked up by index.
#[derive(Clone, Debug)]
pub struct Embedding {
    /// `[rows, width]`.
    pub weight: Variable,
    padding_index: Option<usize>,
}

impl Embedding {
    /// A table drawn from the standard normal distribution.
    pub fn new(rows: usize, width: usize, device: &Device) -> Result<Self> {
        Ok(Self::from_weights(Variable::new(Tensor::normal(&[rows, width], 0.0, 1.0, device)?), None))
    }

    /// As [`new`](Self::new), with one row that starts at zero and gets no gradient.
    pub fn with_padding(rows: usize, width: usize, padding_index: usize, device: &Device) -> Result<Self> {
        let table = Tensor::normal(&[rows, width], 0.0, 1.0, device)?;
        let table = table.slice_update(0, padding_index, &table.zeros_shaped(&[1, width]))?;
        Ok(Self::from_weights(Variable::new(table), Some(padding_index)))
    }

    /// A table over an existing variable. The row `padding_index` gets no gradient from it.
    pub fn from_weights(weight: Variable, padding_index: Option<usize>) -> Self {
        Self { weight, padding_index }
    }

    /// Maps integers of any shape to that shape followed by the width.
    pub fn forward(&self, index: &Tensor) -> Result<Tensor> {
        self.weight.value().embedding(index, self.padding_index.map(|row| isize::try_from(row).unwrap_or(isize::MAX)))
    }
}

impl Module for Embedding {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
    }
}
