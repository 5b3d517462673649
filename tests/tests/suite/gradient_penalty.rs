//! A Wasserstein critic with a gradient penalty, whose loss rests on second derivatives.

use singlet::optim::{Adam, Optimizer};
use singlet::{
    AttentionOptions, ConvOptions, DType, Device, Fallback, LstmOptions, LstmWeights, PoolOptions, Replay, Result,
    Tensor, Variable, autocast,
};
use singlet_tests::{assert_near, device, options};

/// From the same program in PyTorch 2.13, in f64. Its own f32 run is within 8e-7 of them.
const LOSSES: [f64; 10] =
    [7.966197, 7.536033, 7.212439, 6.75372, 5.504793, 5.379898, 5.454904, 4.843653, 4.194496, 3.912261];

fn wave(shape: &[usize], seed: usize, scale: f64, device: &Device) -> Result<Tensor> {
    let value = |i: f64| (scale * (0.37 * i * i + 1.3 * i + seed as f64).sin()) as f32;
    let values: Vec<f32> = (0..shape.iter().product()).map(|i: usize| value(i as f64)).collect();
    Tensor::from_slice(&values, shape, device)
}

fn weights(shapes: &[&[usize]], device: &Device) -> Result<Vec<Variable>> {
    shapes.iter().enumerate().map(|(seed, shape)| wave(shape, seed, 0.4, device).map(Variable::new)).collect()
}

const CRITIC: &[&[usize]] = &[&[4, 2, 3, 3], &[4], &[6, 4, 3, 3], &[6], &[6], &[8, 24], &[8], &[1, 8]];

fn critic(weights: &[Variable], images: &Tensor) -> Result<Tensor> {
    let (w, padded) = (Vec::from_iter(weights.iter().map(Variable::value)), ConvOptions::new().padding([1, 1]));
    let x = images.conv2d(&w[0], Some(&w[1]), padded.stride([2, 2]))?.leaky_relu(0.2)?;
    let x = x.conv2d(&w[2], None, padded)?.group_norm(2, Some(&w[3]), Some(&w[4]), 1e-5)?.silu()?;
    let x = x.avg_pool2d(PoolOptions::new([2, 2]), true)?.flatten(1, -1)?;
    x.linear(&w[5], Some(&w[6]))?.tanh()?.linear(&w[7], None)
}

fn penalty(x: &Tensor, score: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let x = x.requires_grad()?;
    let slopes = score(&x)?.sum(.., false)?.grad(&x)?.flatten(1, -1)?;
    slopes.square()?.sum(1, false)?.sqrt()?.sub(1.0)?.square()?.mean(.., false)
}

#[test]
fn a_critic_follows_pytorch_with_no_fallback_whether_replayed_or_not() -> Result<()> {
    let device = options().fallback(Fallback::Deny).open()?;
    for mut replay in [None, Some(Replay::new())] {
        let (weights, mut recordings) = (weights(CRITIC, &device)?, 0);
        let mut optimizer = Adam::new(weights.clone()).learning_rate(0.005).betas(0.5, 0.9);
        for (step, expected) in LOSSES.into_iter().enumerate() {
            let [real, fake] =
                [wave(&[4, 2, 8, 8], 10 + step, 1.0, &device)?, wave(&[4, 2, 8, 8], 30 + step, 0.5, &device)?];
            let share = wave(&[4, 1, 1, 1], 50 + step, 0.5, &device)?;
            let mut record = || {
                recordings += 1;
                let (real, score) = (real.add(0.5)?, |images: &Tensor| critic(&weights, images));
                let mixed = fake.add(share.add(0.5)?.mul(real.sub(&fake)?)?)?;
                let distance = score(&fake)?.mean(.., false)?.sub(score(&real)?.mean(.., false)?)?;
                let loss = distance.add(penalty(&mixed, score)?.mul(10.0)?)?;
                loss.backward().map(|gradients| (loss, gradients))
            };
            let (loss, gradients) = match &mut replay {
                Some(replay) => replay.run(&[&real, &fake, &share], 0, record)?,
                None => record()?,
            };
            optimizer.step(&gradients)?;
            let loss = loss.item::<f64>()?;
            assert!((loss - expected).abs() < 2e-5, "the loss of step {step} is {loss}, not {expected}");
        }
        assert_eq!(recordings, if replay.is_some() { 1 } else { LOSSES.len() });
    }
    assert!(device.report().fallbacks.is_empty());
    Ok(())
}

/// Convolution, max pooling, attention, an LSTM and a linear layer: all that autocast narrows.
fn sequence_critic(weights: &[Variable], images: &Tensor) -> Result<Tensor> {
    let w = Vec::from_iter(weights.iter().map(Variable::value));
    let x = images.conv2d(&w[0], None, ConvOptions::new())?.gelu()?.max_pool2d(PoolOptions::new([1, 2]))?.squeeze(3)?;
    let x = x.attention(&x, &x, AttentionOptions::new().causal(true))?.transpose(0, 1)?;
    let lstm = LstmWeights { input: w[1].clone(), hidden: w[2].clone(), input_bias: None, hidden_bias: None };
    x.lstm(&lstm, LstmOptions::new())?.1.hidden.linear(&w[3], None)
}

#[test]
fn a_penalty_under_autocast_has_nearly_the_gradients_of_f32_on_the_cpu() -> Result<()> {
    let gradients = |dtype: DType, device: &Device| -> Result<Vec<Tensor>> {
        let weights = weights(&[&[2, 1, 2, 2], &[8, 3], &[8, 2], &[1, 2]], device)?;
        let images = wave(&[2, 1, 4, 3], 7, 2.0, device)?;
        let gradients = autocast(dtype, || penalty(&images, |x| sequence_critic(&weights, x)))?.backward()?;
        Ok(weights.iter().map(|weight| gradients.get(weight).unwrap()).collect())
    };
    for (narrow, wide) in gradients(DType::F16, &device())?.iter().zip(gradients(DType::F32, &Device::cpu())?) {
        let largest = wide.abs()?.amax(.., false)?.item::<f64>()?;
        assert!(largest > 0.0);
        // f16 has 11 bits, and a value is rounded some twenty times on its way.
        assert_near(&narrow.div(largest)?, &wide.div(largest)?, 5e-3, "a gradient, over its largest element");
    }
    Ok(())
}
