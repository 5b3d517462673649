//! Logic. An element of any dtype is true unless it is 0.

use singlet_ir::Pointwise;

use crate::{DType, Operand, Result, Tensor};

impl Tensor {
    /// Whether both are true.
    pub fn logical_and(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.connective("logical_and", Pointwise::Minimum, other.into())
    }

    /// Whether either is true.
    pub fn logical_or(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.connective("logical_or", Pointwise::Maximum, other.into())
    }

    /// Whether just one of the two is true.
    pub fn logical_xor(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.connective("logical_xor", Pointwise::Ne, other.into())
    }

    /// Whether each element is false.
    pub fn logical_not(&self) -> Result<Tensor> {
        self.eq(false)
    }

    fn connective(&self, op: &'static str, function: Pointwise, other: Operand) -> Result<Tensor> {
        let (a, b, dtype) = self.paired(op, other, |_| DType::Bool)?;
        Ok(Tensor::map(function, &[&a, &b], dtype))
    }
}
