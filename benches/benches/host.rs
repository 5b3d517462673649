//! What the host pays for each op, on tensors so small that the kernels cost next to nothing.

use criterion::Criterion;
use singlet::nn::{Linear, Module};
use singlet::optim::{Adam, Optimizer};
use singlet::{Device, Result, Tensor};

const OPS: usize = 100;

fn chain(x: &Tensor) -> Result<Tensor> {
    (0..OPS).try_fold(x.clone(), |x, _| x.tanh())
}

fn main() -> Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    let device = Device::best()?;
    let x = Tensor::from_slice(&[0.5_f32; 8], &[1, 8], &device)?;
    criterion.bench_function("record 100 ops", |bencher| bencher.iter(|| chain(&x).unwrap()));
    criterion.bench_function("record, run and read 100 ops", |bencher| {
        bencher.iter(|| chain(&x).and_then(|y| y.to_vec::<f32>()).unwrap());
    });

    let layer = Linear::new(8, 8, &device)?;
    let mut optimizer = Adam::new(layer.parameters());
    let mut step = || {
        let loss = layer.forward(&x)?.square()?.mean(.., false)?;
        optimizer.step(&loss.backward()?)?;
        loss.item::<f32>()
    };
    criterion.bench_function("train one layer", |bencher| bencher.iter(|| step().unwrap()));
    criterion.final_summary();
    Ok(())
}
