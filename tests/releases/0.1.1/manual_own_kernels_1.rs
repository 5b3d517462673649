use singlet::{CustomKernel, DType, Device, Tensor, Variable};

const SOFTSIGN: &str = "
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) {
        y[id.x] = x[id.x] / (1.0 + abs(x[id.x]));
    }
}";

fn main() -> singlet::Result<()> {
    let softsign = CustomKernel::new("softsign", SOFTSIGN, &[])?
        .backward(|gradient, inputs, _result| Ok(vec![Some(gradient.div(inputs[0].abs()?.add(1.0)?.square()?)?)]))
        .on_cpu(|inputs| inputs[0].div(inputs[0].abs()?.add(1.0)?));

    let x = Variable::new(Tensor::from_slice(&[-3.0_f32, 1.0], &[2], &Device::best()?)?);
    let y = softsign.apply(&[&x.value()], &[2], DType::F32, None)?;
    let gradients = y.sum(.., false)?.backward()?;
    assert_eq!(gradients.get(&x).unwrap().to_vec::<f32>()?, [0.0625, 0.25]);
    Ok(())
}
