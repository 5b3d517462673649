use singlet::nn::{Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{DType, Device, Tensor, autocast};

fn main() -> singlet::Result<()> {
    let device = Device::best()?;
    let model = Linear::new(2, 2, &device)?;
    let mut optimizer = AdamW::new(model.parameters()).learning_rate(0.1);
    let points = Tensor::from_slice(&[1.0_f32, 0.0, 0.0, 1.0], &[2, 2], &device)?;
    let labels = Tensor::from_slice(&[0, 1], &[2], &device)?;
    for _ in 0..20 {
        let loss = autocast(DType::BF16, || model.forward(&points)?.cross_entropy(&labels))?;
        optimizer.step(&loss.backward()?)?;
    }
    println!("{}", device.report());
    Ok(())
}
