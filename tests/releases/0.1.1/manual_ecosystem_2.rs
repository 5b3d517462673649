use singlet::ndarray::array;
use singlet::{Device, Tensor};

fn main() -> singlet::Result<()> {
    let x = Tensor::from_ndarray(&array![[1.0_f32, 2.0], [3.0, 4.0]], &Device::best()?)?;
    assert_eq!(x.sum(0, false)?.to_ndarray::<f32>()?, array![4.0, 6.0].into_dyn());
    Ok(())
}
