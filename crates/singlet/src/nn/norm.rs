use super::{Module, Visitor, require};
use crate::{DType, Device, Result, Tensor, Variable};

/// Layer normalisation over the last axis.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    /// `[width]`, starting at 1.
    pub weight: Variable,
    /// `[width]`, starting at 0.
    pub bias: Option<Variable>,
    eps: f64,
}

/// Root-mean-square normalisation over the last axis.
#[derive(Clone, Debug)]
pub struct RmsNorm {
    /// `[width]`, starting at 1.
    pub weight: Variable,
    eps: f64,
}

/// Normalisation of each sample of `[batch, channels, ..]` over blocks of consecutive channels.
#[derive(Clone, Debug)]
pub struct GroupNorm {
    /// `[channels]`, starting at 1.
    pub weight: Variable,
    /// `[channels]`, starting at 0.
    pub bias: Variable,
    groups: usize,
    eps: f64,
}

pub(super) fn filled(width: usize, value: f64, device: &Device) -> Result<Variable> {
    Ok(Variable::new(Tensor::full(&[width], value, DType::F32, device)?.contiguous()))
}

impl LayerNorm {
    /// A layer that adds `eps` to the variance. PyTorch's default is 1e-5.
    pub fn new(width: usize, eps: f64, device: &Device) -> Result<Self> {
        Ok(Self::from_weights(filled(width, 1.0, device)?, Some(filled(width, 0.0, device)?), eps))
    }

    /// A layer over existing variables.
    pub fn from_weights(weight: Variable, bias: Option<Variable>, eps: f64) -> Self {
        Self { weight, bias, eps }
    }

    /// See [`Tensor::layer_norm`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let weight = self.weight.value();
        x.layer_norm(weight.shape(), Some(&weight), self.bias.as_ref().map(Variable::value).as_ref(), self.eps)
    }
}

impl Module for LayerNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
        visitor.module("bias", &self.bias);
    }
}

impl RmsNorm {
    /// A layer that adds `eps` to the mean square.
    pub fn new(width: usize, eps: f64, device: &Device) -> Result<Self> {
        Ok(Self::from_weights(filled(width, 1.0, device)?, eps))
    }

    /// A layer over an existing variable.
    pub fn from_weights(weight: Variable, eps: f64) -> Self {
        Self { weight, eps }
    }

    /// See [`Tensor::rms_norm`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let weight = self.weight.value();
        x.rms_norm(weight.shape(), Some(&weight), self.eps)
    }
}

impl Module for RmsNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
    }
}

impl GroupNorm {
    /// A layer that adds `eps` to the variance of each of `groups` blocks. PyTorch's default is 1e-5.
    pub fn new(groups: usize, channels: usize, eps: f64, device: &Device) -> Result<Self> {
        require("GroupNorm", groups > 0 && channels.is_multiple_of(groups), || {
            format!("{channels} channels do not split into {groups} groups")
        })?;
        Ok(Self { weight: filled(channels, 1.0, device)?, bias: filled(channels, 0.0, device)?, groups, eps })
    }

    /// See [`Tensor::group_norm`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.group_norm(self.groups, Some(&self.weight.value()), Some(&self.bias.value()), self.eps)
    }
}

impl Module for GroupNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
        visitor.parameter("bias", &self.bias);
    }
}
