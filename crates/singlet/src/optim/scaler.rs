use serde::{Deserialize, Serialize};

use crate::{Error, Gradients, Result, Tensor, Vitals};

/// The scale is a power of two, so that scaling and unscaling round nothing. These are its exponents.
const FIRST: i32 = 16;
const LEAST: i32 = -10;
const GREATEST: i32 = 24;

/// Dynamic loss scaling, for training in f16, whose small gradients would otherwise be rounded to zero.
///
/// The scale starts at 65,536, halves whenever a gradient overflows, and doubles after 2,000 steps on which none did.
/// It serialises, to go in a checkpoint.
///
/// ```
/// use singlet::nn::{Linear, Module};
/// use singlet::optim::{Adam, LossScaler, Optimizer};
/// use singlet::{DType, Device, Tensor, autocast};
///
/// let model = Linear::new(2, 2, &Device::cpu())?;
/// let x = Tensor::ones(&[1, 2], DType::F32, &Device::cpu())?;
/// let (mut optimizer, mut scaler) = (Adam::new(model.parameters()), LossScaler::new());
/// loop {
///     let loss = autocast(DType::F16, || model.forward(&x)?.add(9.0)?.pow(2.0)?.sum(.., false))?;
///     let mut gradients = scaler.backward(&loss)?;
///     let vitals = gradients.require_finite(&loss)?;
///     optimizer.step(&gradients)?;
///     if scaler.update(&vitals)? {
///         break;
///     }
/// }
/// assert_eq!(scaler.scale(), 2048.0);
/// # Ok::<(), singlet::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct LossScaler {
    exponent: i32,
    growth_interval: u64,
    steps_since_change: u64,
}

impl Default for LossScaler {
    fn default() -> Self {
        Self { exponent: FIRST, growth_interval: 2000, steps_since_change: 0 }
    }
}

impl LossScaler {
    /// A scaler with PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many steps in a row must be taken before the scale doubles.
    pub fn growth_interval(self, steps: u64) -> Self {
        Self { growth_interval: steps, ..self }
    }

    /// What the next loss will be multiplied by.
    pub fn scale(&self) -> f64 {
        2.0_f64.powi(self.exponent())
    }

    /// The gradients of `loss`, worked out at the present scale. They read, clip and accumulate as unscaled ones.
    pub fn backward(&self, loss: &Tensor) -> Result<Gradients> {
        let mut gradients = loss.widened().mul(self.scale())?.backward()?;
        gradients.scale(self.scale().recip())?;
        Ok(gradients)
    }

    /// Adjusts the scale after an optimizer's step, and says whether that step was taken. If it was not, a gradient
    /// overflowed, and the batch can be repeated at the lower scale. This waits for the device.
    ///
    /// It is an error if no scale can help: the loss itself is not finite, or the scale is already at its least.
    pub fn update(&mut self, vitals: &Vitals) -> Result<bool> {
        if vitals.are_finite()? {
            self.steps_since_change = self.steps_since_change.saturating_add(1);
            if self.steps_since_change >= self.growth_interval {
                self.shift(1);
            }
            return Ok(true);
        }
        let loss = vitals.loss()?;
        let cause = if !loss.is_finite() {
            format!("the loss itself is {loss}, so the forward pass overflowed or the weights have diverged")
        } else if self.exponent() == LEAST {
            format!("the gradients are not finite even with the loss scaled by {}", self.scale())
        } else {
            self.shift(-1);
            return Ok(false);
        };
        let help = "help: f16 ends at 65504; train in bf16 or f32, or lower the learning rate";
        Err(Error::Value { op: "loss scaling", reason: format!("no scale helps: {cause}\n{help}") })
    }

    /// Clamped, since it may have come from a file.
    fn exponent(&self) -> i32 {
        self.exponent.clamp(LEAST, GREATEST)
    }

    fn shift(&mut self, by: i32) {
        (self.exponent, self.steps_since_change) = ((self.exponent() + by).min(GREATEST), 0);
    }
}
