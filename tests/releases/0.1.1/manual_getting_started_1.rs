use singlet::{Device, Tensor};

fn main() -> singlet::Result<()> {
    let device = Device::best()?;
    let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2], &device)?;
    let y = x.matmul(&x)?.add(1.0)?.sum(-1, false)?;
    assert_eq!(y.to_vec::<f32>()?, [19.0, 39.0]);
    assert!(x.reshape([3]).is_err());
    Ok(())
}
