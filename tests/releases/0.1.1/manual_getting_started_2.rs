use singlet::nn::{Dropout, Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{Device, Result, Tensor, no_grad};

#[derive(Module)]
struct Mlp {
    hidden: Linear,
    dropout: Dropout,
    output: Linear,
}

impl Mlp {
    fn new(device: &Device) -> Result<Self> {
        let (hidden, output) = (Linear::new(2, 64, device)?, Linear::new(64, 2, device)?);
        Ok(Self { hidden, dropout: Dropout::new(0.1)?, output })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.output.forward(&self.dropout.forward(&self.hidden.forward(x)?.gelu()?)?)
    }
}

/// Points, and whether each lies inside the unit circle.
fn batch(device: &Device) -> Result<(Tensor, Tensor)> {
    let points = Tensor::uniform(&[256, 2], -1.25, 1.25, device)?;
    let inside = points.square()?.sum(-1, false)?.lt(1.0)?.cast(singlet::DType::I32);
    Ok((points, inside))
}

fn main() -> Result<()> {
    singlet::manual_seed(0);
    let device = Device::best()?;
    let model = Mlp::new(&device)?;
    let mut optimizer = AdamW::new(model.parameters()).learning_rate(1e-2);
    for _ in 0..200 {
        let (points, labels) = batch(&device)?;
        let loss = model.forward(&points)?.cross_entropy(&labels)?;
        optimizer.step(&loss.backward()?)?;
    }

    model.set_training(false);
    let (points, labels) = batch(&device)?;
    let hits = no_grad(|| model.forward(&points))?.argmax(-1, false)?.eq(&labels)?;
    assert!(hits.mean(.., false)?.item::<f32>()? > 0.9);
    Ok(())
}
