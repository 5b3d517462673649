use singlet::optim::{LossScaler, Optimizer};
use singlet::{Result, Tensor};

/// Returns whether the step was taken.
fn step(loss: &Tensor, optimizer: &mut impl Optimizer, scaler: &mut LossScaler) -> Result<bool> {
    let mut gradients = scaler.backward(loss)?;
    let vitals = gradients.require_finite(loss)?;
    optimizer.step(&gradients)?;
    scaler.update(&vitals)
}
