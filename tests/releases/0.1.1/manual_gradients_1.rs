use singlet::{Device, Tensor, nn::Linear};

fn main() -> singlet::Result<()> {
    let device = Device::best()?;
    let critic = Linear::new(4, 1, &device)?;
    let x = Tensor::normal(&[8, 4], 0.0, 1.0, &device)?.requires_grad()?;

    let slopes = critic.forward(&x)?.tanh()?.sum(.., false)?.grad(&x)?;
    let penalty = slopes.square()?.sum(1, false)?.sqrt()?.sub(1.0)?.square()?.mean(.., false)?;
    assert!(penalty.backward()?.get(&critic.weight).is_some());
    Ok(())
}
