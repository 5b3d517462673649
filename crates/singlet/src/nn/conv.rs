use super::linear::fan_in_uniform;
use super::{Module, Visitor, require};
use crate::{ConvOptions, Device, Result, Tensor, Variable};

/// A convolution along `N` axes: see [`Conv1d`] and [`Conv2d`].
#[derive(Clone, Debug)]
pub struct Conv<const N: usize> {
    /// `[outputs, inputs / groups]`, followed by the kernel's sizes.
    pub weight: Variable,
    /// `[outputs]`.
    pub bias: Option<Variable>,
    options: ConvOptions<N>,
}

/// A convolution over `[batch, channels, length]`.
pub type Conv1d = Conv<1>;

/// A convolution over `[batch, channels, height, width]`, which may be [channels-last](Tensor::channels_last).
pub type Conv2d = Conv<2>;

impl<const N: usize> Conv<N> {
    /// A layer from `inputs` channels to `outputs`, with a bias.
    pub fn new(
        inputs: usize,
        outputs: usize,
        kernel: [usize; N],
        options: ConvOptions<N>,
        device: &Device,
    ) -> Result<Self> {
        let layer = Self::without_bias(inputs, outputs, kernel, options, device)?;
        let fan_in = layer.weight.value().shape()[1..].iter().product();
        Ok(Self { bias: Some(fan_in_uniform(&[outputs], fan_in, device)?), ..layer })
    }

    /// A layer with no bias, as before a batch norm.
    pub fn without_bias(
        inputs: usize,
        outputs: usize,
        kernel: [usize; N],
        options: ConvOptions<N>,
        device: &Device,
    ) -> Result<Self> {
        let groups = options.groups;
        require("Conv", groups > 0 && inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups), || {
            format!("{inputs} input and {outputs} output channels do not split into {groups} groups")
        })?;
        let shape = [&[outputs, inputs / groups], &kernel[..]].concat();
        let fan_in = Tensor::checked_len("Conv", &shape[1..])?;
        Ok(Self::from_weights(fan_in_uniform(&shape, fan_in, device)?, None, options))
    }

    /// A layer over existing variables.
    pub fn from_weights(weight: Variable, bias: Option<Variable>, options: ConvOptions<N>) -> Self {
        Self { weight, bias, options }
    }
}

impl Conv1d {
    /// See [`Tensor::conv1d`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.conv1d(&self.weight.value(), self.bias.as_ref().map(Variable::value).as_ref(), self.options)
    }
}

impl Conv2d {
    /// See [`Tensor::conv2d`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.conv2d(&self.weight.value(), self.bias.as_ref().map(Variable::value).as_ref(), self.options)
    }
}

impl<const N: usize> Module for Conv<N> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
        visitor.module("bias", &self.bias);
    }
}
