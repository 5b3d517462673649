//! Mixed precision: what autocast decides, and training under it.

use singlet::nn::{Linear, Module};
use singlet::optim::{Adam, LossScaler, Optimizer, Sgd};
use singlet::{AttentionOptions, ConvOptions, DType, Device, Reduction, Result, Tensor, Variable, autocast};
use singlet_tests::{assert_near, sample};

use crate::device;

type Function = fn(&Tensor) -> Result<Tensor>;

#[test]
fn autocast_narrows_products_widens_sums_and_promotes_the_rest() -> Result<()> {
    let narrowed: [Function; 4] = [
        |x| x.matmul(x),
        |x| x.linear(&x.flatten(0, 2)?, None),
        |x| x.conv2d(x, None, ConvOptions::new()),
        |x| x.attention(x, x, AttentionOptions::new()),
    ];
    let widened: [Function; 7] = [
        |x| x.softmax(-1),
        |x| x.layer_norm(&[2], None, None, 1e-5),
        |x| x.rms_norm(&[2], None, 1e-5),
        |x| x.mse_loss(x, Reduction::Mean),
        |x| x.flatten(0, 2)?.cross_entropy(&Tensor::zeros(&[8], DType::I32, x.device())?),
        |x| x.sum(.., false),
        Tensor::exp,
    ];
    let full = sample(&[2, 2, 2, 2], 1, &device());
    let index = Tensor::zeros(full.shape(), DType::I32, &device())?;
    for dtype in [DType::BF16, DType::F16] {
        let (half, double) = (full.cast(dtype), full.cast(DType::F64));
        autocast(dtype, || {
            for (functions, input, output) in [(&narrowed[..], &full, dtype), (&widened, &half, DType::F32)] {
                for (number, function) in functions.iter().enumerate() {
                    assert_eq!(
                        [function(input)?.dtype(), function(&double)?.dtype()],
                        [output, DType::F64],
                        "{number}"
                    );
                }
            }
            assert_eq!(half.tanh()?.mul(2.0)?.dtype(), dtype);
            for mixed in [half.add(&full)?, Tensor::cat(&[&half, &full], 0)?, half.scatter_add(0, &index, &full)?] {
                assert_eq!(mixed.dtype(), DType::F32);
            }
            for inner in [DType::F32, DType::F16, DType::BF16] {
                assert_eq!(
                    [autocast(inner, || full.matmul(&full))?.dtype(), full.matmul(&full)?.dtype()],
                    [inner, dtype]
                );
            }
            Result::<_>::Ok(())
        })?;
    }
    assert_eq!(full.matmul(&full)?.dtype(), DType::F32);
    assert!(autocast(DType::F64, || full.exp()).is_err());
    Ok(())
}

/// The losses of a small network that ends in tanh, trained in bf16.
fn tanh_losses(activation: Function, shape: &[usize], device: &Device) -> Result<Vec<f64>> {
    let layer = |inputs: usize, outputs: usize| {
        let draw = |shape: &[usize], seed| {
            let values = sample(shape, seed, &Device::cpu()).div((inputs as f64).sqrt())?;
            values.to_device(device).map(Variable::new)
        };
        Result::<_>::Ok(Linear::from_weights(draw(&[outputs, inputs], 1)?, Some(draw(&[outputs], 2)?)))
    };
    let layers = vec![layer(1, 200)?, layer(200, 1)?];
    let mut optimizer = Adam::new(layers.parameters()).learning_rate(0.01);
    let x = sample(shape, 3, device);
    let step = |_| {
        let loss = autocast(DType::BF16, || {
            let hidden = activation(&layers[0].forward(&x)?)?;
            layers[1].forward(&hidden)?.tanh()?.mse_loss(&x.mul(0.5)?, Reduction::Mean)
        })?;
        optimizer.step(&loss.backward()?)?;
        loss.item()
    };
    (0..80).map(step).collect()
}

#[test]
fn a_network_that_ends_in_tanh_trains_in_bf16_as_on_the_cpu() -> Result<()> {
    let variants: [(Function, &[usize]); 5] = [
        (Tensor::relu, &[1, 1]),
        (|x| x.mul(2.0)?.sigmoid()?.mul(2.0)?.sub(1.0), &[1, 1]),
        (Tensor::tanh, &[1]),
        (Tensor::tanh, &[1, 1]),
        (Tensor::tanh, &[33, 1]),
    ];
    for (number, (activation, shape)) in variants.into_iter().enumerate() {
        let losses = tanh_losses(activation, shape, &device())?;
        assert!(losses[79] < 0.05 * losses[0], "variant {number}: {losses:?}");
        for (step, (got, want)) in losses.iter().zip(tanh_losses(activation, shape, &Device::cpu())?).enumerate() {
            assert!(
                (got - want).abs() <= 0.03 * want.max(losses[0]),
                "variant {number}, step {step}: {got}, not {want}"
            );
        }
    }
    Ok(())
}

#[test]
fn loss_scaling_keeps_a_gradient_that_f16_would_lose_and_backs_off_from_an_overflow() -> Result<()> {
    // Learns one step at the given slope, and gives the gradient that reached the weight and the number of attempts.
    let descend = |slope: f64| {
        let weight = Variable::new(Tensor::from_slice(&[0.0_f32], &[1, 1], &device())?);
        let x = Tensor::from_slice(&[1.0_f32], &[1, 1], &device())?;
        let (mut optimizer, mut scaler) = (Sgd::new([weight.clone()]).learning_rate(1.0), LossScaler::new());
        for attempt in 1.. {
            let loss = autocast(DType::F16, || x.matmul(&weight.value())?.sum(.., false)?.mul(slope))?;
            let mut gradients = scaler.backward(&loss)?;
            let vitals = gradients.require_finite(&loss)?;
            optimizer.step(&gradients)?;
            if scaler.update(&vitals)? {
                return Result::<_>::Ok((-weight.value().item::<f64>()?, attempt));
            }
        }
        unreachable!("the scaler gives up at its least scale")
    };
    assert_eq!(descend(0.5_f64.powi(30))?, (0.5_f64.powi(30), 1));
    assert_eq!(descend(3.0)?, (3.0, 3));
    Ok(())
}

#[test]
fn bf16_weights_keep_updates_below_their_resolution() -> Result<()> {
    let descend = |device: &Device| {
        let weights = Variable::new(Tensor::from_slice(&[singlet::bf16::ONE; 4096], &[4096], device)?);
        let mut optimizer = Sgd::new([weights.clone()]).learning_rate(0.5_f64.powi(11));
        for _ in 0..32 {
            optimizer.step(&weights.value().sum(.., false)?.backward()?)?;
        }
        Result::<_>::Ok(weights.value())
    };
    let weights = descend(&device())?;
    let fall = 1.0 - weights.to_vec::<f64>()?.iter().sum::<f64>() / 4096.0;
    assert!((fall * 64.0 - 1.0).abs() < 0.03, "the weights fell by {fall}");
    assert_near(&weights, &descend(&Device::cpu())?, 0.0, "the same draws on every device");
    Ok(())
}

#[test]
fn an_update_by_hand_is_skipped_with_the_step_that_overflowed() -> Result<()> {
    let device = device();
    let weights = Variable::new(Tensor::from_slice(&[1.0_f32, 1.0], &[2], &device)?);
    let (mut scaler, mut running_mean) = (LossScaler::new(), weights.value().detach());
    // At the first two scales a gradient of 2 is too large for f16.
    for (is_taken, expected) in [(false, 1.0), (false, 1.0), (true, 0.5), (true, 0.0)] {
        let loss = weights.value().cast(DType::F16).cast(DType::F32).sum(.., false)?.mul(2.0)?;
        let mut gradients = scaler.backward(&loss)?;
        let vitals = gradients.require_finite(&loss)?;
        let gradient = gradients.get(&weights).unwrap();
        // What was kept of a skipped step must not hold back a later one.
        running_mean = running_mean.mul(0.0)?.add(gradient.minimum(2.0)?)?;
        weights.assign(&weights.value().sub(gradient.add(&running_mean)?.mul(0.125)?)?)?;

        assert_eq!(scaler.update(&vitals)?, is_taken);
        assert_eq!(weights.value().to_vec::<f32>()?, [expected; 2]);
        assert_eq!(gradient.to_vec::<f32>()?, [if is_taken { 2.0 } else { f32::INFINITY }; 2]);
    }
    Ok(())
}
