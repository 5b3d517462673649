//! Normalisations. They compute in f32 or f64 whatever the dtype, since squares outgrow f16.

use singlet_ir::Dims;

use super::moments::Moments;
use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{Result, Tensor};

impl Tensor {
    /// `(x - mean) / sqrt(var + eps) * weight + bias` over the trailing axes, whose shape is `normalized_shape`.
    pub fn layer_norm(
        &self,
        normalized_shape: &[usize],
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        let _origin = Origin::forward("layer_norm");
        let axes = self.trailing_axes("layer_norm", normalized_shape, [weight, bias])?;
        self.under(Policy::Full).in_floats(|x| x.standardized(axes, eps, true)?.affine(weight, bias))
    }

    /// `x / sqrt(mean(x^2) + eps) * weight` over the trailing axes, whose shape is `normalized_shape`.
    pub fn rms_norm(&self, normalized_shape: &[usize], weight: Option<&Tensor>, eps: f64) -> Result<Tensor> {
        let _origin = Origin::forward("rms_norm");
        let axes = self.trailing_axes("rms_norm", normalized_shape, [weight, None])?;
        self.under(Policy::Full).in_floats(|x| x.standardized(axes, eps, false)?.affine(weight, None))
    }

    /// Normalises each sample of `[batch, channels, ..]` over each of `groups` blocks of consecutive channels and all the
    /// later axes, then applies a `weight` and a `bias` of `[channels]`.
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        let _origin = Origin::forward("group_norm");
        let channel_shape = self.channel_shape("group_norm", &[weight, bias])?;
        let channels = self.shape()[1];
        if groups == 0 || !channels.is_multiple_of(groups) {
            let reason = format!("{channels} channels do not split into {groups} groups");
            return Err(Tensor::refuse("group_norm", &[self], reason));
        }
        let [weight, bias] = [weight, bias].map(|parameter| parameter.map(|values| values.reshaped(&channel_shape)));
        self.under(Policy::Full).in_floats(|x| {
            let grouped = x.split_axis(1, groups.min(channels.max(1)));
            let y = grouped.standardized((2..grouped.rank()).collect(), eps, true)?;
            y.reshaped(x.shape()).affine(weight.as_ref(), bias.as_ref())
        })
    }

    /// Checks `[batch, channels, ..]` and parameters of `[channels]`, and returns the shape in which those broadcast.
    pub(super) fn channel_shape(&self, op: &'static str, parameters: &[Option<&Tensor>]) -> Result<Dims> {
        self.require_float(op)?;
        let &[_, channels, ..] = self.shape() else {
            return Err(Tensor::refuse(op, &[self], "it needs the axes [batch, channels, ..]"));
        };
        self.require_parameters(op, &[channels], parameters)?;
        Ok((0..self.rank()).map(|axis| if axis == 1 { channels } else { 1 }).collect())
    }

    fn trailing_axes(&self, op: &'static str, shape: &[usize], parameters: [Option<&Tensor>; 2]) -> Result<Dims> {
        self.require_float(op)?;
        if shape.is_empty() || !self.shape().ends_with(shape) {
            return Err(Tensor::refuse(
                op,
                &[self],
                format!("{shape:?} is not the shape of one or more trailing axes"),
            ));
        }
        self.require_parameters(op, shape, &parameters)?;
        Ok((self.rank() - shape.len()..self.rank()).collect())
    }

    fn require_parameters(&self, op: &'static str, shape: &[usize], parameters: &[Option<&Tensor>]) -> Result<()> {
        parameters.iter().flatten().try_for_each(|&parameter| {
            if parameter.shape() != shape {
                return Err(Tensor::refuse(op, &[self, parameter], parameter.wrong_shape("a parameter", shape)));
            }
            Tensor::require_same_device(op, &[self, parameter])
        })
    }

    /// Scales to a mean square of 1 over `axes`, after subtracting the mean if `is_centred`.
    fn standardized(&self, axes: Dims, eps: f64, is_centred: bool) -> Result<Tensor> {
        let x = self.detach();
        let (deviation, squares) = if is_centred {
            let Moments { mean, squares } = x.moments(&axes)?;
            (x.sub(mean)?, squares)
        } else {
            (x.clone(), x.square()?.total(&axes))
        };
        let scale = squares.div(self.count(&axes) as f64)?.add(eps)?.rsqrt()?;
        let y = deviation.mul(&scale)?;
        Ok(y.clone().with_gradient(self, [&y, &scale], move |g, [y, scale]| {
            let across = g.sub(y.mul(g.mul(y)?.average(&axes)?)?)?;
            if is_centred { across.sub(g.average(&axes)?)? } else { across }.mul(scale)
        }))
    }

    fn affine(self, weight: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
        let scaled = weight.map_or(Ok(self.clone()), |weight| self.mul(weight))?;
        bias.map_or(Ok(scaled.clone()), |bias| scaled.add(bias))
    }
}
