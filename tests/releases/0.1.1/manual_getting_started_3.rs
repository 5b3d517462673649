use singlet::nn::{Linear, Module};
use singlet::{Device, Result};

fn main() -> Result<()> {
    let device = Device::best()?;
    let model = Linear::new(4, 2, &device)?;
    let average = model.deep_copy()?;
    // After each step:
    for (averaged, weight) in average.parameters().iter().zip(model.parameters()) {
        averaged.assign(&(averaged.value() * 0.99 + (weight.value() * 0.01)?)?)?;
    }

    let keys = model.load_state_partial(&Linear::without_bias(4, 2, &device)?.state())?;
    assert!(keys.missing == ["bias"] && keys.unexpected.is_empty());
    Ok(())
}
