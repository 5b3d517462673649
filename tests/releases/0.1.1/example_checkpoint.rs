//! A hand-written loop that can be killed at any moment. Run it again, and it ends with the same loss, bit for bit.
//!
//! `cargo run -p singlet --example checkpoint -- run.singlet`

use std::path::PathBuf;

use singlet::nn::{Linear, Module};
use singlet::optim::{AdamW, LossScaler, Optimizer};
use singlet::{DType, Device, Reduction, Result, Tensor, autocast, checkpoint};

const STEPS: usize = 2000;

fn main() -> Result<()> {
    let path = PathBuf::from(std::env::args_os().nth(1).unwrap_or_else(|| "run.singlet".into()));
    let device = Device::best()?;
    let layers = vec![Linear::new(1, 64, &device)?, Linear::new(64, 1, &device)?];
    let mut optimizer = AdamW::new(layers.parameters()).learning_rate(3e-3);
    let (mut scaler, mut done) = (LossScaler::new(), 0);
    if path.exists() {
        let saved = checkpoint::Reader::open(&path)?;
        saved.restore(&layers, &mut optimizer)?;
        (scaler, done) = (saved.value("scaler")?, saved.value("steps")?);
        println!("resuming after step {done}");
    }

    while done < STEPS {
        let x = Tensor::uniform(&[256, 1], -3.0, 3.0, &device)?;
        let loss = autocast(DType::F16, || {
            layers[1].forward(&layers[0].forward(&x)?.tanh()?)?.mse_loss(&x.sin()?, Reduction::Mean)
        })?;
        let mut gradients = scaler.backward(&loss)?;
        let vitals = gradients.require_finite(&loss)?;
        optimizer.step(&gradients)?;
        if !scaler.update(&vitals)? {
            continue;
        }
        done += 1;
        if done % 200 == 0 {
            println!("step {done}: loss {}", vitals.loss()?);
            checkpoint::Writer::new(&layers, &optimizer)?
                .value("scaler", &scaler)?
                .value("steps", &done)?
                .save(&path)?;
        }
    }
    Ok(())
}
