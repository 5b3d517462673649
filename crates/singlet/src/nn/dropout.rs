use super::module::Mode;
use super::{Module, Visitor, require};
use crate::{Result, Tensor};

/// [`Tensor::dropout`] in training, and nothing in [evaluation](Module::set_training).
#[derive(Clone, Debug, Default)]
pub struct Dropout {
    probability: f64,
    mode: Mode,
}

impl Dropout {
    /// A layer that zeroes each element with this probability.
    pub fn new(probability: f64) -> Result<Self> {
        require("Dropout", (0.0..=1.0).contains(&probability), || {
            format!("the probability {probability} is not from 0 to 1")
        })?;
        Ok(Self { probability, mode: Mode::default() })
    }

    /// The probability in force, which is 0 in evaluation: what to pass to an op that does its own dropout.
    pub fn probability(&self) -> f64 {
        if self.mode.is_training() { self.probability } else { 0.0 }
    }

    /// Keeps the shape and the mean.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.dropout(self.probability())
    }
}

impl Module for Dropout {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.mode(&self.mode);
    }
}
