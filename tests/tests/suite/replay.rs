//! A replayed step against the same step recorded afresh.

use std::cell::Cell;

use singlet::nn::{BatchNorm, Embedding, Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{AttentionOptions, Device, Error, Gradients, Replay, Result, Tensor, Variable, manual_seed, recompute};
use singlet_tests::{assert_near, device, options, sample, skips_gpus};

#[derive(Module)]
struct Network {
    embedding: Embedding,
    norm: BatchNorm,
    head: Linear,
}

impl Network {
    fn new(device: &Device) -> Result<Self> {
        manual_seed(1);
        let embedding = Embedding::new(7, 4, device)?;
        Ok(Self { embedding, norm: BatchNorm::new(4, device)?, head: Linear::new(4, 3, device)? })
    }

    fn differentiate(&self, ids: &Tensor, targets: &Tensor) -> Result<(Tensor, Gradients)> {
        let x = self.norm.forward(&self.embedding.forward(ids)?)?;
        let x = recompute(|| x.attention(&x, &x, AttentionOptions::new().dropout(0.2))?.dropout(0.3))?;
        let loss = self.head.forward(&x)?.cross_entropy(targets)?;
        Ok((loss.detach(), loss.backward()?))
    }
}

fn integers(values: &[i32], device: &Device) -> Tensor {
    Tensor::from_slice(values, &[values.len()], device).unwrap()
}

/// The state after some batches, how often the step was called, and the graph entries of the last batch.
fn train(replays: bool) -> Result<(Vec<Tensor>, usize, u64)> {
    let device = options().open()?;
    let (model, mut replay, calls) = (Network::new(&device)?, Replay::new(), Cell::new(0));
    let (mut optimizer, mut entries) = (AdamW::new(model.parameters()).learning_rate(0.1).eps(0.1), 0);
    for step in 0..6 {
        let ids = integers(&[step, 3, 6 - step, 1, 2][..4 + step as usize % 2], &device);
        let targets = integers(&[step % 3, -100, 1, 2, 0][..ids.len()], &device);
        let differentiate = || {
            calls.set(calls.get() + 1);
            model.differentiate(&ids, &targets)
        };
        let before = device.report().graph_entries;
        let (_, gradients) = if replays { replay.run(&[&ids, &targets], 0, differentiate) } else { differentiate() }?;
        optimizer.step(&gradients)?;
        entries = device.report().graph_entries - before;
    }
    Ok((model.state().into_values().collect(), calls.get(), entries))
}

#[test]
fn a_replay_follows_new_inputs_weights_statistics_and_masks() -> Result<()> {
    if skips_gpus("replaying against recording") {
        return Ok(());
    }
    let ((replayed, calls, few), (recorded, _, many)) = (train(true)?, train(false)?);
    replayed.iter().zip(&recorded).for_each(|(found, expected)| assert_near(found, expected, 0.0, "the state"));
    assert_eq!(calls, 2, "one for each shape");
    assert!(2 * few < many, "{few} entries, and {many} without a replay");
    Ok(())
}

#[test]
fn a_bad_index_in_a_replay_is_an_error_and_reaches_no_weight() -> Result<()> {
    if skips_gpus("bad indices in a replay") {
        return Ok(());
    }
    let (model, mut replay) = (Network::new(&device())?, Replay::new());
    let mut optimizer = AdamW::new(model.parameters());
    let mut step = |ids: [i32; 2], targets: [i32; 2]| {
        let (ids, targets) = (integers(&ids, &device()), integers(&targets, &device()));
        let (loss, gradients) = replay.run(&[&ids, &targets], 0, || model.differentiate(&ids, &targets))?;
        optimizer.step(&gradients)?;
        loss.item::<f32>()
    };
    step([0, 1], [-100, 2])?;
    let before = model.head.weight.value();
    assert!(matches!(step([0, 1], [-100, 3]), Err(Error::Value { op: "cross_entropy", .. })));
    assert!(matches!(step([0, 7], [-100, 2]), Err(Error::Value { op: "embedding", .. })));
    assert_near(&model.head.weight.value(), &before, 0.0, "the weights");
    step([0, 1], [-100, 2]).map(drop)
}

#[test]
fn a_step_that_a_replay_could_not_repeat_is_called_every_time() -> Result<()> {
    if skips_gpus("steps that cannot be replayed") {
        return Ok(());
    }
    let (weight, x) = (Variable::new(sample(&[3], 1, &device())), sample(&[3], 2, &device()));
    let unlisted = sample(&[3], 3, &device());
    let extras: [(usize, &dyn Fn() -> Result<Tensor>); 5] = [
        (1, &|| x.exp()),
        (3, &|| Ok(unlisted.clone())),
        (3, &|| Ok(sample(&[3], 4, &device()))),
        (3, &|| Tensor::normal(&[3], 0.0, 1.0, &device())),
        (3, &|| x.add(x.sum(.., false)?.item::<f32>()?)),
    ];
    for (case, (expected, extra)) in extras.into_iter().enumerate() {
        let (mut replay, mut calls) = (Replay::new(), 0);
        for _ in 0..3 {
            replay.run(&[&x], 0, || {
                calls += 1;
                let loss = weight.value().mul(extra()?)?.sum(.., false)?;
                Ok::<_, Error>((loss.detach(), loss.backward()?))
            })?;
        }
        assert_eq!(calls, expected, "case {case}");
    }
    Ok(())
}

#[test]
fn new_settings_or_a_frozen_variable_make_a_new_capture() -> Result<()> {
    if skips_gpus("what makes a new capture") {
        return Ok(());
    }
    let [first, second] = [1, 2].map(|seed| Variable::new(sample(&[3], seed, &device())));
    let (x, mut replay) = (sample(&[3], 3, &device()), Replay::new());
    let mut gradient = |factor: u64| {
        let (_, gradients) = replay.run(&[&x], factor, || {
            let loss = first.value().add(second.value())?.mul(&x)?.mul(factor as f64)?.sum(.., false)?;
            Ok::<_, Error>((loss.detach(), loss.backward()?))
        })?;
        Ok::<_, Error>(gradients.get(&first))
    };
    for factor in [1, 2, 1] {
        assert_near(&gradient(factor)?.expect("it is trainable"), &x.mul(factor as f64)?, 0.0, "the gradient");
    }
    first.set_trainable(false);
    assert!(gradient(1)?.is_none());
    Ok(())
}
