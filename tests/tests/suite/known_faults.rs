//! Kinds of fault that users of other libraries have reported, each with its right answer.

use singlet::nn::{Linear, Module};
use singlet::optim::{Adam, Optimizer, Sgd};
use singlet::{AttentionOptions, DType, Fallback, LimitSet, Result, Tensor, Variable, f16};
use singlet_tests::{assert_near, device, options, sample};

fn vector(values: &[f32]) -> Tensor {
    Tensor::from_slice(values, &[values.len()], &device()).unwrap()
}

fn ones(shape: &[usize]) -> Tensor {
    // Uploaded, since a constant would take no memory and test nothing.
    Tensor::from_slice(&vec![1.0_f32; shape.iter().product()], shape, &device()).unwrap()
}

fn value_and_gradient(at: &[f32], function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<[Vec<f32>; 2]> {
    let x = Variable::new(vector(at));
    let y = function(&x.value())?;
    Ok([y.to_vec()?, y.sum(.., false)?.backward()?.get(&x).unwrap().to_vec()?])
}

#[test]
fn tanh_saturates() -> Result<()> {
    assert_eq!(value_and_gradient(&[44.0, 100.0], Tensor::tanh)?, [[1.0, 1.0], [0.0, 0.0]]);
    Ok(())
}

#[test]
fn gelu_saturates() -> Result<()> {
    for gelu in [Tensor::gelu_tanh, Tensor::gelu] {
        assert_eq!(value_and_gradient(&[-15.0, 20.0, 1e30], gelu)?, [[0.0, 20.0, 1e30], [0.0, 1.0, 1.0]]);
    }
    assert_eq!(value_and_gradient(&[-14.0], Tensor::gelu_tanh)?, [[0.0], [0.0]]);
    Ok(())
}

#[test]
fn a_negative_base_has_whole_powers() -> Result<()> {
    let base = vector(&[-2.0]);
    assert_eq!([base.pow(2)?.item::<f32>()?, base.pow(3)?.item()?], [4.0, -8.0]);
    assert_eq!(base.pow(vector(&[2.0, 3.0]))?.to_vec::<f32>()?, [4.0, -8.0]);
    Ok(())
}

#[test]
fn nan_is_seen_and_kept() -> Result<()> {
    assert_eq!(vector(&[f32::NAN, f32::INFINITY, 1.0]).isfinite()?.to_vec::<bool>()?, [false, false, true]);
    assert!(vector(&[f32::NAN]).relu()?.item::<f32>()?.is_nan());
    Ok(())
}

#[test]
fn f16_rounds_to_nearest_and_overflows_to_infinity() -> Result<()> {
    assert_eq!(vector(&[1.0007]).cast(DType::F16).item::<f32>()?, 1.0009766);
    assert_eq!(vector(&[12.0]).exp()?.cast(DType::F16).item::<f32>()?, f32::INFINITY);
    Ok(())
}

#[test]
fn negative_values_survive_fills_and_maxima() -> Result<()> {
    assert_eq!(Tensor::full(&[2], f64::NEG_INFINITY, DType::F32, &device())?.to_vec::<f32>()?, [f32::NEG_INFINITY; 2]);
    assert_eq!(vector(&[-3.0, -2.0]).amax(0, false)?.item::<f32>()?, -2.0);
    Ok(())
}

#[test]
fn a_fully_masked_row_attends_to_nothing() -> Result<()> {
    let x = Variable::new(sample(&[2, 4], 1, &device()));
    let mask = Tensor::from_slice(&[false, false, true, true], &[2, 2], &device())?;
    let y = x.value().attention(&x.value(), &x.value(), AttentionOptions::new().mask(&mask))?;
    assert_eq!(y.narrow(0, 0, 1)?.to_vec::<f32>()?, [0.0; 4]);
    assert!(
        y.sum(.., false)?.backward()?.get(&x).unwrap().to_vec::<f32>()?.iter().all(|gradient| gradient.is_finite())
    );
    Ok(())
}

#[test]
fn layer_norm_of_f16_does_not_overflow() -> Result<()> {
    let x = Tensor::from_slice(&[300.0, -300.0].map(f16::from_f32), &[2], &device())?;
    assert_eq!(x.layer_norm(&[2], None, None, 1e-5)?.to_vec::<f32>()?, [1.0, -1.0]);
    Ok(())
}

#[test]
fn a_host_f64_does_not_widen_a_tensor() -> Result<()> {
    let device = options().fallback(Fallback::Deny).open()?;
    let product = Tensor::from_slice(&[1.0_f32; 3], &[3], &device)?.mul(0.1_f64)?;
    assert_eq!((product.dtype(), product.to_vec::<f32>()?), (DType::F32, vec![0.1; 3]));
    assert_eq!(device.report().fp64_pipelines, 0);
    Ok(())
}

#[test]
fn adam_updates_a_transposed_parameter() -> Result<()> {
    // Once small enough to share a slab, and once large enough to be updated where it lies.
    for shape in [[2, 3], [200, 300]] {
        let weights = [(); 2].map(|()| Variable::new(ones(&shape).transpose(0, 1).unwrap()));
        let loss = weights[0].value().add(weights[1].value())?.sum(.., false)?;
        Adam::new(weights.clone()).learning_rate(0.1).step(&loss.backward()?)?;
        for weight in weights {
            assert_near(
                &weight.value(),
                &Tensor::full(&[shape[1], shape[0]], 0.9, DType::F32, &device())?,
                1e-6,
                "the weights",
            );
        }
    }
    Ok(())
}

#[test]
fn sizes_just_past_the_dispatch_and_binding_limits_are_covered() -> Result<()> {
    for len in [16_776_961, 33_554_433] {
        assert_eq!(ones(&[len]).add(1.0)?.to_vec::<f32>()?.iter().position(|&sum| sum != 2.0), None);
    }
    Ok(())
}

#[test]
fn one_buffer_can_be_read_twice_and_written() -> Result<()> {
    let x = Variable::new(Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2], &device())?);
    let updates: [fn(&Tensor) -> Result<Tensor>; 3] =
        [|x| x.add(x), |x| x.add(x.transpose(0, 1)?), |x| x.matmul(x)?.sub(x)];
    for (update, expected) in
        updates.into_iter().zip([[2.0, 4.0, 6.0, 8.0], [4.0, 10.0, 10.0, 16.0], [112.0, 190.0, 190.0, 340.0]])
    {
        let next = update(&x.value().detach())?;
        x.assign(&next)?;
        assert_eq!(next.to_vec::<f32>()?, expected);
    }
    Ok(())
}

#[test]
fn an_empty_sum_is_zero() -> Result<()> {
    assert_eq!(Tensor::from_slice::<f32>(&[], &[0, 3], &device())?.sum(0, false)?.to_vec::<f32>()?, [0.0; 3]);
    Ok(())
}

#[test]
fn thirty_two_operands_fit_four_storage_buffers() -> Result<()> {
    let device = options().limits(LimitSet::Downlevel).fallback(Fallback::Deny).open()?;
    let parts = (0..32).map(|i| Tensor::from_slice(&[i as f32], &[1], &device)).collect::<Result<Vec<_>>>()?;
    assert_eq!(Tensor::cat(&parts, 0)?.to_vec::<i32>()?, (0..32).collect::<Vec<_>>());
    assert_eq!(parts[1..].iter().try_fold(parts[0].clone(), |sum, part| sum.add(part))?.item::<f32>()?, 496.0);
    Ok(())
}

#[test]
fn long_loops_run_to_their_end() -> Result<()> {
    for len in [65_536, 100_000, 100_003] {
        assert_eq!(ones(&[len]).sum(0, false)?.item::<usize>()?, len);
        assert_eq!(ones(&[2, len]).matmul(&ones(&[len, 2]))?.to_vec::<usize>()?, [len; 4]);
        let index = Tensor::from_slice(&vec![1; len], &[len], &device())?;
        assert_eq!(vector(&[0.0; 2]).scatter_add(0, &index, &ones(&[len]))?.to_vec::<usize>()?, [0, len]);
    }
    Ok(())
}

#[test]
fn repeated_indices_add_up_in_an_embedding_gradient() -> Result<()> {
    let table = Variable::new(ones(&[2, 1]));
    let rows = table.value().embedding(&Tensor::from_slice(&[0, 0, 0], &[3], &device())?, None)?;
    let gradients = rows.squeeze(1)?.mul(vector(&[1.0, 2.0, 3.0]))?.sum(0, false)?.backward()?;
    assert_eq!(gradients.get(&table).unwrap().to_vec::<f32>()?, [6.0, 0.0]);
    Ok(())
}

#[test]
fn thousands_of_increments_before_one_read_all_count() -> Result<()> {
    let counter = Variable::new(vector(&[0.0]));
    for _ in 0..5000 {
        counter.assign(&counter.value().add(1.0)?)?;
    }
    assert_eq!(counter.value().item::<f32>()?, 5000.0);
    Ok(())
}

#[test]
fn dropped_forward_passes_leave_memory_flat() -> Result<()> {
    let device = options().open()?;
    let model = Linear::new(32, 32, &device)?;
    let peak_after = |passes: usize| -> Result<u64> {
        for pass in 0..passes {
            let output = model.forward(&sample(&[8, 32], 1, &device))?.tanh()?;
            if pass % 100 == 0 {
                output.to_vec::<f32>()?;
            }
        }
        Ok(device.report().peak_bytes)
    };
    assert_eq!(peak_after(200)?, peak_after(10_000)?);
    Ok(())
}

#[test]
fn five_threads_each_open_a_device_train_and_drop_it() {
    let train = || -> Result<Vec<f32>> {
        singlet::manual_seed(0);
        let device = options().open()?;
        let model = Linear::new(3, 1, &device)?;
        let mut optimizer = Sgd::new(model.parameters()).learning_rate(0.1);
        let step = |_| {
            let loss = model.forward(&sample(&[4, 3], 1, &device))?.square()?.mean(.., false)?;
            optimizer.step(&loss.backward()?)?;
            loss.item()
        };
        (0..5).map(step).collect()
    };
    let losses = [(); 5].map(|()| std::thread::spawn(train)).map(|thread| thread.join().unwrap().unwrap());
    assert!(losses[0][4] < losses[0][0] && losses.iter().all(|other| *other == losses[0]), "{losses:?}");
}
