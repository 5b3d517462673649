//! Fits a tiny network that ends in tanh, under bf16, with three activations and inputs of one and two axes.
//!
//! `cargo run -p singlet --example tanh_bf16`

use singlet::nn::{Linear, Module};
use singlet::optim::{Adam, Optimizer};
use singlet::{DType, Device, Reduction, Result, Tensor, autocast};

type Activation = fn(&Tensor) -> Result<Tensor>;

fn main() -> Result<()> {
    let device = Device::best()?;
    let variants: [(&str, Activation, &[usize]); 5] = [
        ("relu", Tensor::relu, &[1, 1]),
        ("2 sigmoid(2x) - 1", |x| x.mul(2.0)?.sigmoid()?.mul(2.0)?.sub(1.0), &[1, 1]),
        ("tanh", Tensor::tanh, &[1]),
        ("tanh", Tensor::tanh, &[1, 1]),
        ("tanh", Tensor::tanh, &[64, 1]),
    ];
    for (name, activation, shape) in variants {
        let layers = vec![Linear::new(1, 200, &device)?, Linear::new(200, 1, &device)?];
        let mut optimizer = Adam::new(layers.parameters()).learning_rate(0.01);
        let x = Tensor::uniform(shape, -1.0, 1.0, &device)?;
        let target = x.mul(0.5)?;

        let mut losses = Vec::new();
        for _ in 0..200 {
            let loss = autocast(DType::BF16, || {
                let hidden = activation(&layers[0].forward(&x)?)?;
                layers[1].forward(&hidden)?.tanh()?.mse_loss(&target, Reduction::Mean)
            })?;
            optimizer.step(&loss.backward()?)?;
            losses.push(loss.item::<f32>()?);
        }
        println!("{name} on {shape:?}: the loss went from {:.2e} to {:.2e}", losses[0], losses[199]);
    }
    println!("{}", device.report());
    Ok(())
}
