use singlet_ir::Scalar;
use singlet_ir::composite::{BatchNorm, Gradient};

use super::Backward;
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
        let _origin = Origin::forward(OP);
        let (composite, x) = (BatchNorm { is_training: options.is_training }, self.widened());
        let ([y, mean, rstd], running) = normalize(self, &x, [weight, bias], options)?;
        let backward = Backward::new(Gradient(composite), &[Some(&x), Some(&mean), Some(&rstd), weight], &[]);
        Ok((backward.attach(y, &[Some(&x), weight, bias]).cast(Policy::Full.apply(self.dtype())), running))
    }
}

const OP: &str = "batch_norm";

/// The result, the mean and the reciprocal of the standard deviation that it used, and the running statistics.
pub fn batch_norm(
    x: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    options: BatchNormOptions,
) -> Result<([Tensor; 3], Option<RunningStatistics>)> {
    normalize(x, &x.detach().widened(), [weight, bias], options)
}

/// The gradients of `x`, the weight and the bias, from the mean and the reciprocal that [`batch_norm`] gave.
pub fn batch_norm_backward(
    g: &Tensor,
    x: &Tensor,
    statistics: [&Tensor; 2],
    weight: Option<&Tensor>,
    is_training: bool,
) -> Result<[Tensor; 3]> {
    const OP: &str = "batch_norm_backward";
    let [mean, rstd] = statistics.map(Some);
    x.channels(OP, &[mean, rstd, weight])?;
    let x = x.detach().widened();
    Backward::new(Gradient(BatchNorm { is_training }), &[Some(&x), mean, rstd, weight], &[]).apply_checked(
        OP,
        g,
        x.shape(),
    )
}

/// `wide` is `x` in f32 or f64.
fn normalize(
    x: &Tensor,
    wide: &Tensor,
    [weight, bias]: [Option<&Tensor>; 2],
    options: BatchNormOptions,
) -> Result<([Tensor; 3], Option<RunningStatistics>)> {
    let BatchNormOptions { running, is_training, momentum, eps } = options;
    let old = [running.as_ref().map(|old| &old.mean), running.as_ref().map(|old| &old.variance)];
    x.channels(OP, &[weight, bias, old[0], old[1]])?;
    let count = x.shape()[0] * x.shape()[2..].iter().product::<usize>();
    if is_training && count == 1 {
        return Err(Tensor::refuse(OP, &[x], "training needs more than one value in each channel"));
    }
    if !is_training && running.is_none() {
        return Err(Tensor::refuse(OP, &[x], "outside training it needs running statistics"));
    }

    // An empty batch says nothing of the statistics.
    let [old_mean, old_variance] = if is_training && count == 0 { [None; 2] } else { old };
    let shares = [1.0 - momentum, momentum, momentum * count as f64 / (count as f64 - 1.0)];
    let scalars = [eps, shares[0], shares[1], shares[2]].map(|number| Some(Scalar::new(number, wide.dtype())));
    let inputs = [Some(wide), weight, bias, old_mean, old_variance];
    let mut outputs = Tensor::call(BatchNorm { is_training }, &inputs, &scalars).into_iter();
    let results = std::array::from_fn(|_| outputs.next().expect("a batch norm has three results"));
    let updated = outputs.next().zip(outputs.next()).map(|(mean, variance)| RunningStatistics { mean, variance });
    Ok((results, updated.or(running)))
}
