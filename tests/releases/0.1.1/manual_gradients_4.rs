use singlet::nn::{Linear, Module};
use singlet::optim::{CustomOptimizer, Optimizer, Step, UpdateRule};
use singlet::{Device, Result, Tensor};

struct Lion;

impl UpdateRule for Lion {
    const STATE: &[&str] = &["exp_avg"];
    const IS_ELEMENTWISE: bool = true;

    fn update(&self, weights: &Tensor, gradient: &Tensor, state: &mut [Tensor], step: Step) -> Result<Tensor> {
        let direction = (&state[0] * 0.9 + gradient.mul(0.1)?)?.sign()?;
        state[0] = (&state[0] * 0.99 + gradient.mul(0.01)?)?;
        weights.sub(direction.add(weights.mul(step.weight_decay)?)?.mul(step.learning_rate)?)
    }
}

fn main() -> Result<()> {
    let device = Device::best()?;
    let model = Linear::new(4, 1, &device)?;
    let mut optimizer = CustomOptimizer::new(model.parameters(), Lion).learning_rate(1e-4);
    let loss = model.forward(&Tensor::normal(&[8, 4], 0.0, 1.0, &device)?)?.square()?.mean(.., false)?;
    optimizer.step(&loss.backward()?)
}
