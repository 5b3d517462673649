//! A physics-informed network. It learns how a damped spring swings from the equation of motion alone, with no data:
//! `u'' + 2 d u' + w^2 u = 0`, where `u(0) = 1` and `u'(0) = 0`.
//!
//! `cargo run -p singlet --example pinn`

use singlet::nn::{Linear, Module};
use singlet::optim::{Adam, Optimizer};
use singlet::{Device, Result, Tensor, manual_seed};

/// `d` and `w`.
const DAMPING: f64 = 1.5;
const FREQUENCY: f64 = 10.0;
const STEPS: usize = 3000;

/// The position at each time of `[times, 1]`. The factor of `f` starts flat at 0, so the initial conditions hold.
fn position(layers: &[Linear], t: &Tensor) -> Result<Tensor> {
    let hidden = layers[0].forward(&t.mul(8.0)?.sub(4.0)?)?.tanh()?;
    let f = layers[2].forward(&layers[1].forward(&hidden)?.tanh()?)?;
    t.mul(FREQUENCY / 2.0)?.tanh()?.square()?.mul(f)?.add(1.0)
}

fn exact(t: f64) -> f64 {
    let swing = (FREQUENCY * FREQUENCY - DAMPING * DAMPING).sqrt();
    (-DAMPING * t).exp() * ((swing * t).cos() + DAMPING / swing * (swing * t).sin())
}

/// `count` times from 0 to 1.
fn times(count: usize, device: &Device) -> Result<Tensor> {
    Tensor::arange(count, device)?.div((count - 1) as f64)?.unsqueeze(1)
}

fn main() -> Result<()> {
    let device = Device::best()?;
    manual_seed(0);
    let layers = vec![Linear::new(1, 32, &device)?, Linear::new(32, 32, &device)?, Linear::new(32, 1, &device)?];
    let mut optimizer = Adam::new(layers.parameters());

    let t = times(64, &device)?.requires_grad()?;
    for step in 0..STEPS {
        // Each position depends on its own time alone, so the gradient of their sum holds each one's derivative.
        let u = position(&layers, &t)?;
        let velocity = u.sum(.., false)?.grad(&t)?;
        let acceleration = velocity.sum(.., false)?.grad(&t)?;
        let residual = acceleration.add(velocity.mul(2.0 * DAMPING)?)?.div(FREQUENCY * FREQUENCY)?.add(&u)?;
        let loss = residual.square()?.mean(.., false)?;

        optimizer.set_learning_rate(0.01 * (1.0 - step as f64 / STEPS as f64));
        optimizer.step(&loss.backward()?)?;
        if step % 500 == 0 {
            println!("step {step:4}: the mean squared residual is {:.2e}", loss.item::<f32>()?);
        }
    }

    println!("\n   t  learned    exact");
    let (t, mut worst) = (times(21, &device)?, 0.0_f64);
    for (t, u) in t.to_vec::<f64>()?.into_iter().zip(position(&layers, &t)?.to_vec::<f64>()?) {
        let indent = (25.0 * (u + 1.0)).clamp(0.0, 60.0) as usize;
        println!("{t:4.2} {u:8.4} {:8.4} {:indent$}*", exact(t), "");
        worst = worst.max((u - exact(t)).abs());
    }
    println!("The largest error is {worst:.1e}.");
    Ok(())
}
