//! Normalisations. They compute in f32 or f64 whatever the dtype, since squares outgrow f16.

use singlet_ir::Scalar;
use singlet_ir::composite::{Gradient, Norm, Outputs};

use super::Backward;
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
        self.require_trailing("layer_norm", normalized_shape)?;
        self.normalized(Norm::Layer(normalized_shape.len()), weight, bias, eps)
    }

    /// `x / sqrt(mean(x^2) + eps) * weight` over the trailing axes, whose shape is `normalized_shape`.
    pub fn rms_norm(&self, normalized_shape: &[usize], weight: Option<&Tensor>, eps: f64) -> Result<Tensor> {
        self.require_trailing("rms_norm", normalized_shape)?;
        self.normalized(Norm::Rms(normalized_shape.len()), weight, None, eps)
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
        self.normalized(Norm::Group(groups), weight, bias, eps)
    }

    fn normalized(&self, kind: Norm, weight: Option<&Tensor>, bias: Option<&Tensor>, eps: f64) -> Result<Tensor> {
        let _origin = Origin::forward(name_of(kind));
        let kind = self.check_norm(kind, &[weight, bias])?;
        self.under(Policy::Full).in_floats(|x| {
            let mut outputs = Tensor::call(kind, &[Some(x), weight, bias], &[Some(Scalar::new(eps, x.dtype()))]);
            let y = outputs.remove(0);
            let saved = [Some(x), outputs.first(), outputs.get(1), weight];
            Ok(Backward::new(Gradient(kind), &saved, &[]).attach(y, &[Some(x), weight, bias]))
        })
    }

    /// Returns `kind`, with one group in place of several if there are no channels.
    fn check_norm(&self, kind: Norm, parameters: &[Option<&Tensor>]) -> Result<Norm> {
        let op = name_of(kind);
        self.require_float(op)?;
        match kind {
            Norm::Layer(axes) | Norm::Rms(axes) => {
                let first = self
                    .rank()
                    .checked_sub(axes)
                    .ok_or_else(|| Tensor::refuse(op, &[self], format!("it needs {axes} axes")))?;
                self.require_parameters(op, &self.shape()[first..], parameters).map(|()| kind)
            }
            Norm::Group(groups) => {
                let channels = self.channels(op, parameters)?;
                if groups == 0 || !channels.is_multiple_of(groups) {
                    return Err(Tensor::refuse(
                        op,
                        &[self],
                        format!("{channels} channels do not split into {groups} groups"),
                    ));
                }
                Ok(Norm::Group(groups.min(channels.max(1))))
            }
        }
    }

    /// Checks `[batch, channels, ..]` and parameters of `[channels]`, and returns that number.
    pub(super) fn channels(&self, op: &'static str, parameters: &[Option<&Tensor>]) -> Result<usize> {
        self.require_float(op)?;
        let &[_, channels, ..] = self.shape() else {
            return Err(Tensor::refuse(op, &[self], "it needs the axes [batch, channels, ..]"));
        };
        self.require_parameters(op, &[channels], parameters).map(|()| channels)
    }

    fn require_trailing(&self, op: &'static str, shape: &[usize]) -> Result<()> {
        self.require_float(op)?;
        if shape.is_empty() || !self.shape().ends_with(shape) {
            return Err(Tensor::refuse(
                op,
                &[self],
                format!("{shape:?} is not the shape of one or more trailing axes"),
            ));
        }
        Ok(())
    }

    fn require_parameters(&self, op: &'static str, shape: &[usize], parameters: &[Option<&Tensor>]) -> Result<()> {
        parameters.iter().flatten().try_for_each(|&parameter| {
            if parameter.shape() != shape {
                return Err(Tensor::refuse(op, &[self, parameter], parameter.wrong_shape("a parameter", shape)));
            }
            Tensor::require_same_device(op, &[self, parameter])
        })
    }
}

fn name_of(kind: Norm) -> &'static str {
    match kind {
        Norm::Layer(_) => "layer_norm",
        Norm::Rms(_) => "rms_norm",
        Norm::Group(_) => "group_norm",
    }
}

/// The result, the reciprocal of the standard deviation and, but for an RMS norm, the mean. See [`Norm`] for their shapes.
pub fn norm(
    x: &Tensor,
    kind: Norm,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f64,
) -> Result<Outputs<Tensor>> {
    let (kind, x) = (x.check_norm(kind, &[weight, bias])?, x.detach().widened());
    Ok(Tensor::call(kind, &[Some(&x), weight, bias], &[Some(Scalar::new(eps, x.dtype()))]))
}

/// The gradients of `x`, the weight and the bias. The statistics may come in any shape.
pub fn norm_backward(
    g: &Tensor,
    x: &Tensor,
    kind: Norm,
    rstd: &Tensor,
    mean: Option<&Tensor>,
    weight: Option<&Tensor>,
) -> Result<[Tensor; 3]> {
    const OP: &str = "norm_backward";
    let (kind, x) = (x.check_norm(kind, &[weight])?, x.detach().widened());
    let mut shape = x.shape().to_vec();
    match kind {
        Norm::Layer(axes) | Norm::Rms(axes) => shape[x.rank() - axes..].fill(1),
        Norm::Group(groups) => _ = shape.splice(1.., [groups].into_iter().chain(vec![1; x.rank() - 1])),
    }
    let shaped = |statistic: &Tensor| statistic.detach().cast(x.dtype()).reshape(&shape[..]);
    let (rstd, mean) = (shaped(rstd)?, mean.map(shaped).transpose()?);
    Backward::new(Gradient(kind), &[Some(&x), Some(&rstd), mean.as_ref(), weight], &[]).apply_checked(OP, g, x.shape())
}
