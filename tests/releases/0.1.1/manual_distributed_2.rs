use singlet::distributed::DataParallel;
use singlet::optim::{LossScaler, Optimizer};
use singlet::{Result, Tensor};

fn step(loss: &Tensor, optimizer: &mut DataParallel, scaler: &mut LossScaler) -> Result<bool> {
    let (loss, mut gradients) = optimizer.average(loss, scaler.backward(loss)?)?;
    let vitals = gradients.require_finite(&loss)?;
    gradients.clip_norm(1.0)?;
    optimizer.step(&gradients)?;
    scaler.update(&vitals)
}
