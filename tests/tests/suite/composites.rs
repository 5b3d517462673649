//! What recording an op as one node must keep true: its outputs, its claims, and its gradient without the tape.

use singlet::nn::{BatchNorm, Module};
use singlet::optim::{AdamW, Optimizer, Sgd};
use singlet::untracked::{self, Activation, AdamSettings, Norm};
use singlet::{
    AttentionOptions, BatchNormOptions, ConvOptions, DType, Device, LossOptions, LstmOptions, LstmState, LstmWeights,
    PoolOptions, Result, RunningStatistics, Tensor, Variable,
};
use singlet_tests::{assert_near, device, options, sample, skips_cpu, skips_gpus};

#[test]
fn one_flush_computes_every_output_that_is_held_and_no_other() -> Result<()> {
    let device = options().open()?;
    let (x, ones) = (sample(&[6, 3, 5], 1, &device), sample(&[3], 2, &device));
    let running = RunningStatistics { mean: ones.clone(), variance: ones };
    let normalize = || x.batch_norm(None, None, BatchNormOptions::new().running(running.clone()));

    let (y, updated) = normalize()?;
    Tensor::materialize(&[&y])?;
    let with_statistics = device.report();
    updated.expect("there were old statistics").mean.to_vec::<f32>()?;
    assert_eq!(device.report().dispatches, with_statistics.dispatches);

    let (y, _) = normalize()?;
    Tensor::materialize(&[&y])?;
    assert!(device.report().bytes_moved - with_statistics.bytes_moved < with_statistics.bytes_moved);
    Ok(())
}

#[test]
fn a_composites_numbers_and_offsets_are_in_no_plan() -> Result<()> {
    let device = options().open()?;
    let rows = sample(&[12, 8], 1, &device);
    for step in 0..3 {
        let [x, on_cpu] = [&rows, &sample(&[12, 8], 1, &Device::cpu())].map(|rows| {
            let part = rows.narrow(0, 4 * step, 4)?;
            let attended = part.attention(&part, &part, AttentionOptions::new().scale(0.1 + step as f64))?;
            attended.layer_norm(&[8], None, None, 0.5 * (1 + step) as f64)
        });
        assert_near(&x?, &on_cpu?, 1e-5, "a slice that moves");
    }
    assert_eq!(device.report().plans, 1);
    Ok(())
}

#[test]
fn a_frozen_convolution_keeps_no_input_and_computes_no_gradient_of_its_weight() -> Result<()> {
    if skips_gpus("what a frozen convolution costs") {
        return Ok(());
    }
    let cost = |is_trainable: bool| {
        let device = options().open()?;
        let (x, weight) =
            (Variable::new(sample(&[2, 4, 9, 9], 1, &device)), Variable::new(sample(&[4, 4, 1, 1], 2, &device)));
        weight.set_trainable(is_trainable);
        let gradients =
            x.value().neg()?.conv2d(&weight.value(), None, ConvOptions::new())?.sum(.., false)?.backward()?;
        gradients.norm()?.item::<f32>()?;
        Ok::<_, singlet::Error>((device.report().matmul_flops[&DType::F32], device.report().peak_activation_bytes))
    };
    let (frozen, trainable) = (cost(false)?, cost(true)?);
    assert!(frozen.0 < trainable.0 && 10 * frozen.1 < trainable.1, "{frozen:?} and {trainable:?}");
    Ok(())
}

#[test]
fn the_cpus_own_sort_and_scan_equal_their_definitions() -> Result<()> {
    if skips_gpus("the CPU's claims") {
        return Ok(());
    }
    let odd = [f64::NAN, -0.0, 0.0, f64::INFINITY, -f64::NAN, f64::NEG_INFINITY, 2.0, 2.0, -3.0];
    let [claiming, expanding] = [options().open()?, options().fusion(false).open()?];
    for dtype in [DType::F32, DType::F64, DType::BF16, DType::I32] {
        let [claimed, expanded] = [&claiming, &expanding].map(|device| {
            let whole = sample(&[3, 37, 5], 1, device).mul(6.0)?.floor()?.cast(dtype);
            let (x, odd) = (whole.narrow(1, 2, 33)?.flip(0)?, Tensor::from_slice(&odd, &[9], device)?.cast(dtype));
            let weight = Variable::new(x.cast(DType::F32));
            let gradients = weight.value().cumsum(1)?.mul(&x)?.sum(.., false)?.backward()?;
            let sorted =
                [x.sort(1, false)?, x.sort(2, true)?, x.topk(4, 1, true)?, odd.sort(0, false)?, odd.topk(6, 0, true)?];
            let sums = [x.cumsum(0)?, x.cumsum(1)?, gradients.get(&weight).expect("the loss uses it")];
            Ok::<Vec<_>, singlet::Error>(sorted.into_iter().map(|(_, positions)| positions).chain(sums).collect())
        });
        for (at, (claimed, expanded)) in claimed?.iter().zip(&expanded?).enumerate() {
            assert_near(claimed, expanded, 0.0, &format!("result {at} in {dtype}"));
        }
    }
    let before = claiming.report().dispatches;
    sample(&[1000], 1, &claiming).cumsum(0)?.to_vec::<f32>()?;
    assert_eq!(claiming.report().dispatches - before, 1);
    Ok(())
}

/// Asserts that `backward`, given a gradient of the result and the inputs, gives what the tape does for `op`.
fn assert_same_gradients<const N: usize, T: IntoIterator<Item = Tensor>>(
    name: &str,
    shapes: [&[usize]; N],
    op: impl Fn(&[Tensor; N]) -> Result<Tensor>,
    backward: impl Fn(&Tensor, &[Tensor; N]) -> Result<T>,
) -> Result<()> {
    let inputs: [Tensor; N] = std::array::from_fn(|at| sample(shapes[at], at as u32 + 1, &device()));
    let variables = inputs.clone().map(Variable::new);
    let y = op(&variables.each_ref().map(Variable::value))?;
    let g = sample(y.shape(), 9, &device());
    let gradients = y.mul(&g)?.sum(.., false)?.backward()?;
    let found: Vec<Tensor> = backward(&g, &inputs)?.into_iter().collect();
    for (at, variable) in variables.iter().enumerate() {
        assert_near(
            &found[at],
            &gradients.get(variable).expect("the op uses it"),
            1e-6,
            &format!("{name}, input {at}"),
        );
    }
    let wrong = sample(&[7, 7, 7, 7, 7], 9, &device());
    assert!(backward(&wrong, &inputs).is_err(), "{name} took a gradient of another shape");
    Ok(())
}

#[test]
fn gradients_can_be_called_without_the_tape() -> Result<()> {
    if skips_gpus("gradients without the tape") {
        return Ok(());
    }
    const IMAGE: &[usize] = &[2, 4, 7, 6];
    assert_same_gradients(
        "gelu",
        [&[5]],
        |[x]| x.gelu(),
        |g, [x]| Ok([untracked::activation_backward(g, x, Activation::Gelu)?]),
    )?;
    assert_same_gradients(
        "softmax",
        [&[3, 5]],
        |[x]| x.log_softmax(0),
        |g, [x]| Ok([untracked::softmax_backward(g, &x.log_softmax(0)?, 0, true)?]),
    )?;

    let (classes, count) =
        (Tensor::from_slice(&[2, -100, 0], &[3], &device())?, Tensor::full(&[], 2.0, DType::F32, &device())?);
    assert_same_gradients(
        "nll_loss",
        [&[3, 5]],
        |[x]| x.nll_loss(&classes, LossOptions::new()),
        |g, [x]| Ok([untracked::nll_loss_backward(g, x, &classes, &count, LossOptions::new())?]),
    )?;

    let conv = ConvOptions::new().stride([2, 1]).padding([1, 1]).groups(2);
    assert_same_gradients(
        "conv2d",
        [IMAGE, &[6, 2, 3, 3], &[6]],
        |[x, w, b]| x.conv2d(w, Some(b), conv),
        |g, [x, w, _]| untracked::conv2d_backward(g, x, w, conv),
    )?;

    let pool = PoolOptions::new([3, 2]).padding([1, 0]);
    assert_same_gradients(
        "max_pool2d",
        [IMAGE],
        |[x]| x.max_pool2d(pool),
        |g, [x]| {
            let [_, columns, rows] = untracked::max_pool2d(x, pool)?;
            Ok([untracked::max_pool2d_backward(g, x, [&columns, &rows], pool)?])
        },
    )?;
    assert_same_gradients(
        "avg_pool2d",
        [IMAGE],
        |[x]| x.avg_pool2d(pool, false),
        |g, [x]| Ok([untracked::avg_pool2d_backward(g, x, pool, false)?]),
    )?;
    assert_same_gradients(
        "adaptive",
        [IMAGE],
        |[x]| x.adaptive_avg_pool2d([3, 2]),
        |g, [x]| Ok([untracked::adaptive_avg_pool2d_backward(g, x)?]),
    )?;

    assert_same_gradients(
        "group_norm",
        [IMAGE, &[4], &[4]],
        |[x, w, b]| x.group_norm(2, Some(w), Some(b), 0.1),
        |g, [x, w, b]| {
            let outputs = untracked::norm(x, Norm::Group(2), Some(w), Some(b), 0.1)?;
            untracked::norm_backward(g, x, Norm::Group(2), &outputs[1].reshape([2, 2])?, Some(&outputs[2]), Some(w))
        },
    )?;
    assert_same_gradients(
        "batch_norm",
        [IMAGE, &[4], &[4]],
        |[x, w, b]| Ok(x.batch_norm(Some(w), Some(b), BatchNormOptions::new())?.0),
        |g, [x, w, b]| {
            let ([_, mean, rstd], _) = untracked::batch_norm(x, Some(w), Some(b), BatchNormOptions::new())?;
            untracked::batch_norm_backward(g, x, [&mean, &rstd], Some(w), true)
        },
    )?;

    let key = untracked::random_key();
    let attention = |bias: &Tensor| AttentionOptions::new().bias(bias).causal(true).dropout(0.3).dropout_key(key);
    assert_same_gradients(
        "attention",
        [&[2, 5, 4], &[2, 6, 4], &[1, 6, 3], &[5, 6]],
        |[q, k, v, bias]| q.attention(k, v, attention(bias)),
        |g, [q, k, v, bias]| {
            let [result, peaks, shares] = untracked::attention([q, k, v], attention(bias))?;
            untracked::attention_backward(g, [&result, &peaks, &shares], [q, k, v], attention(bias))
        },
    )?;

    // With the identity as its input weight, an LSTM's inputs are its projected ones.
    let identity = Tensor::eye(8, DType::F32, &device())?;
    let state = |hidden: &Tensor, cell: &Tensor| LstmState { hidden: hidden.clone(), cell: cell.clone() };
    assert_same_gradients(
        "lstm",
        [&[3, 5, 8], &[8, 2], &[5, 2], &[5, 2]],
        |[x, weight, hidden, cell]| {
            let weights =
                LstmWeights { input: identity.clone(), hidden: weight.clone(), input_bias: None, hidden_bias: None };
            let (outputs, last) = x.lstm(&weights, LstmOptions::new().state(&state(hidden, cell)).reversed(true))?;
            Tensor::cat(&[outputs, last.cell.unsqueeze(0)?], 0)
        },
        |g, [x, weight, hidden, cell]| {
            let [_, history] = untracked::lstm(x, weight, &state(hidden, cell), true)?;
            untracked::lstm_backward(g, &history, weight, &state(hidden, cell), true)
        },
    )
}

#[test]
fn adam_can_be_called_without_an_optimizer() -> Result<()> {
    if skips_gpus("Adam without an optimizer") {
        return Ok(());
    }
    let (weights, gradient) = (sample(&[9], 1, &device()), sample(&[9], 2, &device()));
    let (zeros, settings) = (
        Tensor::zeros(&[9], DType::F32, &device())?,
        AdamSettings { betas: (0.9, 0.999), eps: 1e-8, is_decoupled: true },
    );
    let [updated, ..] = untracked::adam([&weights, &gradient, &zeros, &zeros], settings, (1, 0.1, 0.01), 0)?;

    let variable = Variable::new(weights);
    let mut optimizer = AdamW::new([variable.clone()]).learning_rate(0.1);
    optimizer.step(&variable.value().mul(&gradient)?.sum(.., false)?.backward()?)?;
    assert_near(&updated, &variable.value(), 0.0, "one step");
    Ok(())
}

#[test]
fn running_statistics_settle_on_their_buffers() -> Result<()> {
    if skips_cpu("bind groups") {
        return Ok(());
    }
    let device = options().open()?;
    let norms: Vec<BatchNorm> = (0..7).map(|_| BatchNorm::new(3, &device)).collect::<Result<_>>()?;
    let (x, mut optimizer) = (sample(&[4, 3, 5], 1, &device), Sgd::new(norms.parameters()));
    let mut bind_groups_after = |steps: usize| {
        for _ in 0..steps {
            let loss = norms.iter().try_fold(x.clone(), |x, norm| norm.forward(&x))?.sum(.., false)?;
            optimizer.step(&loss.backward()?)?;
        }
        Ok::<_, singlet::Error>(device.report().bind_groups)
    };
    // Settling takes six steps on lavapipe, and eleven on SwiftShader.
    assert_eq!(bind_groups_after(15)?, bind_groups_after(20)?);
    Ok(())
}
