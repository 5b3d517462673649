use singlet::nn::{Linear, Module};
use singlet::{Result, Tensor, optim::Optimizer};

fn step(loss: &Tensor, critic: &Linear, optimizer: &mut impl Optimizer) -> Result<()> {
    let mut gradients = loss.backward()?.only(critic.parameters())?;
    if let Some(gradient) = gradients.get(&critic.weight) {
        gradients.set(&critic.weight, &gradient.clamp(-0.1, 0.1)?)?;
    }
    gradients.require_finite(loss)?;
    gradients.clip_norm(1.0)?;
    optimizer.step(&gradients)
}
