use std::sync::{Arc, OnceLock};

use crate::tensor::Checks;
use crate::{Reading, Result, Tensor};

/// The loss and the gradient norm of one step, and so whether it was taken. See
/// [`Gradients::require_finite`](super::Gradients::require_finite).
///
/// The first question waits for the device, and reads both numbers at once. Ask it after the optimizer's step, so that
/// both passes and the update are planned as one.
#[derive(Clone, Debug)]
pub struct Vitals(Arc<Numbers>);

#[derive(Debug)]
struct Numbers {
    /// The loss and the norm.
    pair: Tensor,
    /// Holds back assignments unless both are finite.
    gate: Checks,
    reading: OnceLock<Reading>,
    read: OnceLock<[f64; 2]>,
}

impl Vitals {
    pub(super) fn new(loss: &Tensor, norm: &Tensor) -> Result<Self> {
        if loss.len() != 1 {
            return Err(Tensor::refuse("require_finite", &[loss], "a loss must have one element"));
        }
        let loss = loss.detach().reshaped(&[]).widened().to_device(norm.device())?;
        let pair = Tensor::arange(2, norm.device())?.eq(0)?.select(loss, norm)?;
        let gate = Checks::gate(&pair.isfinite()?.logical_not()?)?;
        Ok(Self(Arc::new(Numbers { pair, gate, reading: OnceLock::new(), read: OnceLock::new() })))
    }

    /// Sends for the numbers without waiting, so that the host can record the next step while this one runs.
    pub fn start_read(&self) -> Result<()> {
        self.reading().map(drop)
    }

    /// The loss.
    pub fn loss(&self) -> Result<f64> {
        Ok(self.read()?[0])
    }

    /// The norm of the gradients, unscaled and before clipping.
    pub fn norm(&self) -> Result<f64> {
        Ok(self.read()?[1])
    }

    /// Whether both are finite. If not, the step changed nothing, and does not count as one.
    pub fn are_finite(&self) -> Result<bool> {
        Ok(self.read()?.iter().all(|number| number.is_finite()))
    }

    pub(super) fn gate(&self) -> &Checks {
        &self.0.gate
    }

    /// The gate, and the checks that the two numbers rest on.
    pub(super) fn checks(&self) -> Checks {
        self.0.pair.checks().clone().and(&self.0.gate)
    }

    fn reading(&self) -> Result<&Reading> {
        if self.0.reading.get().is_none() {
            _ = self.0.reading.set(self.0.pair.start_read()?);
        }
        Ok(self.0.reading.get().expect("it was just set"))
    }

    fn read(&self) -> Result<[f64; 2]> {
        if let Some(&numbers) = self.0.read.get() {
            return Ok(numbers);
        }
        let numbers = self.reading()?.to_vec::<f64>()?;
        self.0.gate.end_step();
        Ok(*self.0.read.get_or_init(|| [numbers[0], numbers[1]]))
    }
}
