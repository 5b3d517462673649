//! Training that is put down and taken up again: on the same device, on another, and after the device is lost.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::path::Path;

use singlet::nn::{Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{DType, Device, Result, Tensor, Variable, checkpoint};
use singlet_models::data::Example;
use singlet_models::{ClassifierSize, Destination, Error, Event, Model, Recipe, Run, Span, Trainer};
use singlet_tests::{assert_near, device, options, sample, skips_cpu};

/// Takes the `steps` of a hand-written loop, from the checkpoint if they do not start at 0. Gives the weights.
fn hand_written(steps: std::ops::Range<usize>, dtype: DType, path: &Path, device: &Device) -> Result<Vec<Tensor>> {
    singlet::manual_seed(steps.start as u64);
    let weight = |seed| Variable::new(sample(&[8, 8], seed, device).transpose(0, 1).unwrap());
    let layers: Vec<Linear> = (1..4).map(|seed| Linear::from_weights(weight(seed), None)).collect();
    layers.cast_parameters(dtype)?;
    let mut optimizer = AdamW::new(layers.parameters()).learning_rate(0.01);
    if steps.start > 0 {
        checkpoint::Reader::open(path)?.restore(&layers, &mut optimizer)?;
    }
    for step in steps {
        // The second layer sits out every other step and the third all of them, so each has its own count.
        let x = sample(&[8, 8], 9, device).cast(dtype).dropout(0.25)?;
        let y = layers[..1 + step % 2].iter().try_fold(x, |x, layer| layer.forward(&x))?;
        let mut gradients = y.square()?.sum(.., false)?.backward()?;
        gradients.clip_norm(1.0)?;
        optimizer.step(&gradients)?;
    }
    checkpoint::Writer::new(&layers, &optimizer)?.save(path)?;
    Ok(layers.state().into_values().collect())
}

#[test]
fn a_hand_written_loop_resumes_to_the_same_bits_and_on_another_device() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.singlet");
    let cases = [(DType::F32, device(), 0.0), (DType::F32, Device::cpu(), 1e-5), (DType::BF16, device(), 0.0)];
    for (dtype, next, tolerance) in cases {
        let whole = hand_written(0..6, dtype, &path, &device())?;
        hand_written(0..3, dtype, &path, &device())?;
        for (resumed, whole) in hand_written(3..6, dtype, &path, &next)?.iter().zip(&whole) {
            assert_near(resumed, whole, tolerance, &format!("{dtype} on {next:?}"));
        }
    }
    Ok(())
}

/// Rows of the given lengths, with two labels.
pub fn rows(lengths: impl IntoIterator<Item = usize>) -> Vec<Example> {
    let row =
        |(index, length): (usize, usize)| Example::new(["a ", "b "][index % 2].repeat(length), ["x", "y"][index % 2]);
    lengths.into_iter().enumerate().map(row).collect()
}

pub fn small_run(examples: &[Example], steps: usize, device: &Device) -> Result<(Recipe, Model), Error> {
    singlet::manual_seed(0);
    let mut size = ClassifierSize::default();
    (size.embedding_size, size.hidden_size, size.layers) = (16, 16, 1);
    let model = Model::classifier(examples, size, device)?;
    let mut recipe = model.recipe();
    (recipe.length, recipe.batch_size) = (Span::Steps(steps), 2);
    Ok((recipe, model))
}

#[test]
fn a_run_whose_device_is_destroyed_goes_on_from_its_checkpoint_to_the_same_bits() -> Result<(), Error> {
    if skips_cpu("losing the device") {
        return Ok(());
    }
    let (examples, folder) = (rows([4; 6]), tempfile::tempdir().unwrap());
    let destination = Destination::new(folder.path())?;
    let mut run = Run::new(&examples);
    (run.destination, run.save_every) = (Some(&destination), NonZeroUsize::new(2));

    let (doomed, mut numbers) = (RefCell::new(None::<Device>), Vec::new());
    let mut devices = [options().open()?, device()].into_iter();
    let prepare = || {
        let next = devices.next().expect("only one device is lost");
        doomed.replace((next != device()).then(|| next.clone()));
        small_run(&examples, 6, &next)
    };
    let (model, summary) = run.train(prepare, |event| {
        if let Event::Stepped(step) = event {
            numbers.push(step.number);
            doomed.borrow().iter().filter(|_| step.number == 3).for_each(Device::destroy);
        }
        Ok(())
    })?;
    assert_eq!((numbers, summary.lost_devices), (vec![1, 2, 3, 3, 4, 5, 6], 1));

    let (recipe, undisturbed) = small_run(&examples, 6, &device())?;
    let mut trainer = Trainer::new(&undisturbed, &examples, None, recipe)?;
    while trainer.step()?.is_some() {}
    assert_eq!(summary.losses, trainer.finish()?.losses);
    for ((name, got), want) in model.state().iter().zip(undisturbed.state().values()) {
        assert_near(got, want, 0.0, name);
    }
    Ok(())
}

#[test]
fn a_run_gives_up_on_a_device_that_is_lost_again_and_again() {
    if skips_cpu("losing the device") {
        return;
    }
    let (examples, opened) = (rows([4; 6]), RefCell::new(Vec::new()));
    let prepare = || {
        let device = options().open()?;
        opened.borrow_mut().push(device.clone());
        small_run(&examples, 6, &device)
    };
    let destroy = |_: Event| {
        opened.borrow().last().into_iter().for_each(Device::destroy);
        Ok(())
    };
    let error = Run::new(&examples).train(prepare, destroy).unwrap_err();
    assert!(matches!(error, Error::Compute(singlet::Error::DeviceLost { .. })), "{error}");
    assert_eq!(opened.borrow().len(), 3);
}
