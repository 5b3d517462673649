use singlet::{CustomFunction, Device, Tensor};

fn main() -> singlet::Result<()> {
    // Passes its input on, and reverses the gradient.
    let reversal = CustomFunction::new(
        "reversal",
        |inputs| Ok(inputs[0].clone()),
        |gradient, _inputs, _result| Ok(vec![Some(gradient.neg()?)]),
    );
    let x = Tensor::from_slice(&[3.0_f32], &[], &Device::best()?)?.requires_grad()?;
    assert_eq!(reversal.apply(&[&x])?.square()?.grad(&x)?.item::<f32>()?, -6.0);
    Ok(())
}
