use super::module::Mode;
use super::norm::filled;
use super::{Module, Visitor};
use crate::{BatchNormOptions, Device, Result, RunningStatistics, Tensor, Variable};

/// Normalisation of each channel of `[batch, channels, ..]`: PyTorch's `BatchNorm1d`, `2d` and `3d`.
///
/// In training it uses the batch's statistics and updates its running ones, which it uses in
/// [evaluation](Module::set_training).
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// `[channels]`, starting at 1.
    pub weight: Variable,
    /// `[channels]`, starting at 0.
    pub bias: Variable,
    /// `[channels]`, starting at 0.
    pub running_mean: Variable,
    /// `[channels]`, starting at 1.
    pub running_var: Variable,
    num_batches_tracked: Variable,
    options: BatchNormOptions,
    mode: Mode,
}

impl BatchNorm {
    /// A layer with a momentum of 0.1 and an epsilon of 1e-5.
    pub fn new(channels: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            weight: filled(channels, 1.0, device)?,
            bias: filled(channels, 0.0, device)?,
            running_mean: filled(channels, 0.0, device)?,
            running_var: filled(channels, 1.0, device)?,
            num_batches_tracked: Variable::new(Tensor::from_slice(&[0], &[], device)?),
            options: BatchNormOptions::new(),
            mode: Mode::default(),
        })
    }

    /// A batch's share in the new running statistics.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { options: self.options.momentum(momentum), ..self }
    }

    /// What is added to the variance.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { options: self.options.eps(eps), ..self }
    }

    /// See [`Tensor::batch_norm`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let is_training = self.mode.is_training();
        let running = RunningStatistics { mean: self.running_mean.value(), variance: self.running_var.value() };
        let options = self.options.clone().running(running).training(is_training);
        let (y, running) = x.batch_norm(Some(&self.weight.value()), Some(&self.bias.value()), options)?;
        if let Some(running) = running.filter(|_| is_training) {
            self.running_mean.assign(&running.mean)?;
            self.running_var.assign(&running.variance)?;
            self.num_batches_tracked.assign(&self.num_batches_tracked.value().add(1)?)?;
        }
        Ok(y)
    }
}

impl Module for BatchNorm {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
        visitor.parameter("bias", &self.bias);
        visitor.buffer("running_mean", &self.running_mean);
        visitor.buffer("running_var", &self.running_var);
        visitor.buffer("num_batches_tracked", &self.num_batches_tracked);
        visitor.mode(&self.mode);
    }
}
