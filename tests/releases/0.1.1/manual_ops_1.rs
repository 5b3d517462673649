use singlet::{Device, Tensor, testing::check_gradients};

fn main() -> singlet::Result<()> {
    let x = Tensor::from_slice(&[-1.0, 0.5, 2.0], &[3], &Device::cpu())?;
    check_gradients(|inputs| inputs[0].silu()?.cumsum(0), &[x])
}
