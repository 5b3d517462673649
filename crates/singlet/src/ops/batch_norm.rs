use singlet_ir::Dims;

use super::moments::Moments;
use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{Result, Tensor};

/// The mean and the variance of each channel, as [`Tensor::batch_norm`] keeps them from batch to batch.
#[derive(Clone, Debug)]
pub struct RunningStatistics {
    /// `[channels]`.
    pub mean: Tensor,
    /// `[channels]`.
    pub variance: Tensor,
}

/// The optional parts of [`Tensor::batch_norm`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BatchNormOptions {
    running: Option<RunningStatistics>,
    is_training: bool,
    momentum: f64,
    eps: f64,
}

impl Default for BatchNormOptions {
    fn default() -> Self {
        Self { running: None, is_training: true, momentum: 0.1, eps: 1e-5 }
    }
}

impl BatchNormOptions {
    /// Training, with no running statistics, a momentum of 0.1 and an epsilon of 1e-5.
    pub fn new() -> Self {
        Self::default()
    }

    /// The statistics so far. They get no gradient.
    pub fn running(self, running: RunningStatistics) -> Self {
        Self { running: Some(running), ..self }
    }

    /// Whether to normalise with the batch's own statistics and update the running ones, or to use the running ones.
    pub fn training(self, is_training: bool) -> Self {
        Self { is_training, ..self }
    }

    /// The batch's share in the new running statistics.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// What is added to the variance.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }
}

impl Tensor {
    /// Normalises each channel of `[batch, channels, ..]` over all the other axes, then applies a `weight` and a `bias`
    /// of `[channels]`. Also returns the new running statistics, if there were old ones; they take the unbiased variance.
    pub fn batch_norm(
        &self,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        options: BatchNormOptions,
    ) -> Result<(Tensor, Option<RunningStatistics>)> {
        const OP: &str = "batch_norm";
        let _origin = Origin::forward(OP);
        let BatchNormOptions { running, is_training, momentum, eps } = options;
        let old = [running.as_ref().map(|old| &old.mean), running.as_ref().map(|old| &old.variance)];
        let channel_shape = self.channel_shape(OP, &[weight, bias, old[0], old[1]])?;
        let axes: Dims = (0..self.rank()).filter(|&axis| axis != 1).collect();
        let count = self.count(&axes);

        // Every path from the input starts at `x`, so that the parts of its gradient add up before they are rounded.
        let x = self.widened();
        let per_channel = |values: &Tensor| values.cast(x.dtype()).reshaped(&channel_shape);
        let (mean, variance) = match &running {
            _ if is_training && count == 1 => {
                return Err(Tensor::refuse(OP, &[self], "training needs more than one value in each channel"));
            }
            _ if is_training && count == 0 => (x.zeros_shaped(&channel_shape), x.zeros_shaped(&channel_shape)),
            _ if is_training => {
                let Moments { mean, squares } = x.moments(&axes)?;
                (mean, squares.div(count as f64)?)
            }
            Some(old) => (per_channel(&old.mean.detach()), per_channel(&old.variance.detach())),
            None => return Err(Tensor::refuse(OP, &[self], "outside training it needs running statistics")),
        };
        let scale = variance.add(eps)?.rsqrt()?;
        let scale = weight.map_or(Ok(scale.clone()), |weight| scale.mul(per_channel(weight)))?;
        let y = x.normalized(&mean, &scale, bias.map(per_channel).as_ref())?;

        let blend = |old: &Tensor, batch: &Tensor, share: f64| -> Result<Tensor> {
            let batch = batch.detach().reshaped(old.shape()).mul(share)?;
            Ok(old.detach().widened().mul(1.0 - momentum)?.add(batch)?.cast(old.dtype()))
        };
        let running = match running {
            Some(old) if is_training && count > 0 => Some(RunningStatistics {
                mean: blend(&old.mean, &mean, momentum)?,
                variance: blend(&old.variance, &variance, momentum * count as f64 / (count - 1) as f64)?,
            }),
            unchanged => unchanged,
        };
        Ok((y.cast(Policy::Full.apply(self.dtype())), running))
    }

    /// `(self - mean) * scale + bias`. Nothing of this tensor's size is saved but itself, and the gradient is summed
    /// over each channel twice, not once for each of the three.
    fn normalized(&self, mean: &Tensor, scale: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        // The mean and the bias both only shift the result, so their gradients pass through one stand-in.
        let shift = self.zeros_shaped(mean.shape()).with_gradient(mean, [scale], |g, [scale]| g.mul(scale)?.neg());
        let shift = bias.into_iter().fold(shift, |shift, bias| shift.with_gradient(bias, [], |g, []| Ok(g.clone())));
        let y = self.detach().sub(mean.detach())?.mul(scale.detach())?;
        Ok(bias
            .map_or(Ok(y.clone()), |bias| y.add(bias.detach()))?
            .with_gradient(self, [scale], |g, [scale]| g.mul(scale))
            .with_gradient(scale, [self, mean], |g, [x, mean]| x.sub(mean)?.mul(g))
            .with_gradient(&shift, [], |g, []| Ok(g.clone())))
    }
}
