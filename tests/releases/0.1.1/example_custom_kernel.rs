//! Fits a curve with an op of one's own: a WGSL kernel, with its gradient and a version for the CPU.

use singlet::optim::{Adam, Optimizer};
use singlet::{CustomKernel, DType, Device, Reduction, Result, Tensor, Variable};

/// Horner's rule. The number of coefficients is the length of their binding.
const POLYNOMIAL: &str = "
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> coefficients: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) {
        var sum = 0.0;
        for (var i = arrayLength(&coefficients); i > 0u; i--) {
            sum = sum * x[id.x] + coefficients[i - 1u];
        }
        y[id.x] = sum;
    }
}";

/// `[points, count]`: the first powers of each point.
fn powers(x: &Tensor, count: usize) -> Result<Tensor> {
    x.unsqueeze(1)?.pow(Tensor::arange(count, x.device())?)
}

fn main() -> Result<()> {
    let polynomial = CustomKernel::new("polynomial", POLYNOMIAL, &[])?
        .backward(|gradient, inputs, _| Ok(vec![None, Some(gradient.matmul(&powers(&inputs[0], inputs[1].len())?)?)]))
        .on_cpu(|inputs| powers(&inputs[0], inputs[1].len())?.matmul(&inputs[1]));

    let device = Device::best()?;
    let x = Tensor::uniform(&[256], -1.0, 1.0, &device)?;
    let coefficients = Variable::new(Tensor::zeros(&[4], DType::F32, &device)?);
    let mut optimizer = Adam::new([coefficients.clone()]).learning_rate(0.05);
    for _ in 0..300 {
        let y = polynomial.apply(&[&x, &coefficients.value()], x.shape(), DType::F32, None)?;
        optimizer.step(&y.mse_loss(&x.exp()?, Reduction::Mean)?.backward()?)?;
    }
    println!("exp is near the polynomial with the coefficients {}", coefficients.value());
    Ok(())
}
