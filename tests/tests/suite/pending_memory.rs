//! Work that is recorded and not yet read must not hold on to more and more memory.

use singlet::nn::{Linear, Module};
use singlet::optim::{Optimizer, Sgd};
use singlet::{ByteSize, DType, Device, Result, Tensor, Variable};
use singlet_tests::{options, sample};

const MIB: u64 = 1 << 20;

/// A mebibyte of `value`.
fn batch(value: usize, device: &Device) -> Result<Tensor> {
    Tensor::from_slice(&vec![value as f32; 1 << 18], &[1 << 18], device)
}

#[test]
fn a_running_total_does_not_keep_its_batches() -> Result<()> {
    let device = options().open()?;
    let mut total = Tensor::zeros(&[], DType::F32, &device)?;
    for value in 0..200 {
        total = total.add(batch(value, &device)?.narrow(0, 0, 64)?.mean(.., false)?)?;
    }
    assert_eq!(total.item::<usize>()?, (0..200).sum::<usize>());
    assert!(device.report().peak_bytes <= 64 * MIB, "{}", device.report());
    Ok(())
}

#[test]
fn a_list_of_unread_results_stays_within_a_memory_limit() -> Result<()> {
    let device = options().memory_limit(ByteSize(12 * MIB)).open()?;
    let results = (0..40).map(|value| batch(value, &device)?.narrow(0, 0, 64)?.mean(.., false));
    assert_eq!(Tensor::stack(&results.collect::<Result<Vec<_>>>()?, 0)?.to_vec::<usize>()?, Vec::from_iter(0..40));
    Ok(())
}

#[test]
fn a_detached_metric_does_not_keep_what_each_step_computed() -> Result<()> {
    let device = options().memory_limit(ByteSize(4 * MIB)).open()?;
    let model = Linear::new(2, 16, &device)?;
    let mut optimizer = Sgd::new(model.parameters());
    // Nothing is uploaded in the loop, and each step's output takes 64 KiB.
    let x = sample(&[1024, 2], 1, &device);
    let mut finite = Tensor::zeros(&[], DType::I32, &device)?;
    for _ in 0..100 {
        let output = model.forward(&x)?;
        finite = finite.add(output.detach().isfinite()?.sum(.., false)?)?;
        optimizer.step(&output.square()?.mean(.., false)?.backward()?)?;
    }
    assert_eq!(finite.item::<usize>()?, 100 << 14);
    Ok(())
}

#[test]
fn the_gradient_of_thousands_of_slice_updates_takes_a_few_copies_of_the_array() -> Result<()> {
    // Enough for the backward pass to be flushed midway.
    const ROWS: usize = 9000;
    let device = options().memory_limit(ByteSize(64 * MIB)).open()?;
    let (source, weights) = (Variable::new(sample(&[ROWS, 64], 1, &device)), sample(&[ROWS, 64], 2, &device));
    let mut filled = Tensor::zeros(&[ROWS, 64], DType::F32, &device)?;
    for row in 0..ROWS {
        filled = filled.slice_update(0, row, &source.value().narrow(0, row, 1)?.mul(2.0)?)?;
    }
    let gradients = filled.mul(&weights)?.sum(.., false)?.backward()?;
    assert!(gradients.get(&source).unwrap().to_vec::<f32>()? == weights.mul(2.0)?.to_vec::<f32>()?);
    Ok(())
}

#[test]
fn the_gradients_of_updated_slices_can_be_read_one_by_one() -> Result<()> {
    const ROWS: usize = 300;
    let device = options().memory_limit(ByteSize(2 * MIB)).open()?;
    let rows: Vec<Variable> = (0..ROWS).map(|_| Variable::new(sample(&[1, 64], 1, &device))).collect();
    let (base, weights) = (Variable::new(sample(&[ROWS, 64], 2, &device)), sample(&[ROWS, 64], 3, &device));
    // The first row is left as it is, and the last is written twice.
    let mut filled = base.value();
    for (at, row) in rows.iter().enumerate() {
        filled = filled.slice_update(0, (at + 1).min(ROWS - 1), &row.value())?;
    }
    let gradients = filled.mul(&weights)?.sum(.., false)?.backward()?;
    let (weights, gradient) = (weights.to_vec::<f32>()?, |variable| gradients.get(variable).unwrap().to_vec::<f32>());
    assert_eq!(gradient(&rows[0])?, weights[64..128]);
    assert_eq!(gradient(&rows[ROWS - 2])?, [0.0; 64]);
    assert_eq!(gradient(&rows[ROWS - 1])?, weights[(ROWS - 1) * 64..]);
    assert_eq!(gradient(&base)?, [&weights[..64], &[0.0; (ROWS - 1) * 64]].concat());
    Ok(())
}
