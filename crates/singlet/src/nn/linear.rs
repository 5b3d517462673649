use super::adapter::{Adapter, AdapterSlot};
use super::{Module, Visitor};
use crate::{Device, Result, Tensor, Variable};

/// `x @ weight^T + bias`, and the term of its adapter if [`Lora`](super::Lora) has given it one.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Variable,
    /// `[outputs]`.
    pub bias: Option<Variable>,
    adapter: AdapterSlot,
}

impl Linear {
    /// A layer with a bias.
    pub fn new(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        Ok(Self::from_weights(
            fan_in_uniform(&[outputs, inputs], inputs, device)?,
            Some(fan_in_uniform(&[outputs], inputs, device)?),
        ))
    }

    /// A layer with no bias.
    pub fn without_bias(inputs: usize, outputs: usize, device: &Device) -> Result<Self> {
        Ok(Self::from_weights(fan_in_uniform(&[outputs, inputs], inputs, device)?, None))
    }

    /// A layer over existing variables, which may be shared with another.
    pub fn from_weights(weight: Variable, bias: Option<Variable>) -> Self {
        Self { weight, bias, adapter: AdapterSlot::default() }
    }

    /// Maps `[.., inputs]` to `[.., outputs]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = x.linear(&self.weight.value(), self.bias.as_ref().map(Variable::value).as_ref())?;
        match self.adapter.get() {
            Some(adapter) => y.add(adapter.forward(x)?),
            None => Ok(y),
        }
    }
}

impl Module for Linear {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
        visitor.module("bias", &self.bias);
        for (name, parameter) in self.adapter.get().iter().flat_map(Adapter::parameters) {
            visitor.parameter(name, parameter);
        }
        visitor.linear(&self.weight, &self.adapter);
    }
}

/// PyTorch's default for a layer in which each output has `fan_in` inputs.
pub(super) fn fan_in_uniform(shape: &[usize], fan_in: usize, device: &Device) -> Result<Variable> {
    let bound = if fan_in == 0 { 0.0 } else { 1.0 / (fan_in as f64).sqrt() };
    Ok(Variable::new(Tensor::uniform(shape, -bound, bound, device)?))
}
