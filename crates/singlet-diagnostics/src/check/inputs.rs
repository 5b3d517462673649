//! The tensors that a case gives to its op.

use singlet::Tensor;

use super::Stop;

/// An op's inputs, of which some may be absent.
#[derive(Clone, Copy)]
pub struct Inputs<'a>(pub &'a [Option<Tensor>]);

impl<'a> Inputs<'a> {
    pub fn get(self, index: usize) -> Result<&'a Tensor, Stop> {
        self.optional(index).ok_or_else(|| Stop::Failed(format!("the case has no input {index}")))
    }

    pub fn all(self) -> Result<Vec<&'a Tensor>, Stop> {
        (0..self.0.len()).map(|index| self.get(index)).collect()
    }

    pub fn optional(self, index: usize) -> Option<&'a Tensor> {
        self.0.get(index)?.as_ref()
    }
}
