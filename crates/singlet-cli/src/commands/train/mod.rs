//! `singlet train`.

mod flags;
mod progress;
mod signals;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use singlet::distributed::World;
use singlet::{Device, DeviceOptions, Report};
use singlet_models::data::{self, Example};
use singlet_models::{Destination, Event, Model, Run, Summary, Task};

pub use self::flags::Flags;
use self::flags::{DataFlags, OutputFlags};
use self::progress::Progress;
use self::signals::Signals;
use crate::terminal::{self, BadInput, Interrupted, print, print_field};
use crate::{curve, options};

pub fn run(flags: Flags, device_options: DeviceOptions, profile: Option<PathBuf>) -> Result<()> {
    let (start, signals) = (Instant::now(), Signals::default());
    let (summary, printed) = World::run(|world| -> Result<_> {
        if world.size() > 1 {
            terminal::speak_as(world.rank());
        }
        let own_profile = profile.filter(|_| world.rank() > 0).map(|file| trace_of_rank(&file, world.rank()));
        let device_options = own_profile.into_iter().fold(device_options, DeviceOptions::profile);
        let (model, summary, report) = train(&flags, &device_options, world, &signals)?;
        let seconds = start.elapsed().as_secs_f64();
        let printed = match (world.rank(), flags.output.json) {
            (0, true) => print_json(&summary, &model, world, seconds, &report),
            (0, false) => print_summary(&summary, seconds, &report),
            _ => Ok(()),
        };
        Ok((summary, printed))
    })?;
    // Ctrl-C also ends whatever reads the output, and the status should still say that the run is unfinished.
    ensure!(!summary.interrupted, Interrupted { step: summary.steps, status: signals.status() });
    printed
}

/// `trace.json` becomes `trace.1.json`.
fn trace_of_rank(file: &Path, rank: usize) -> PathBuf {
    file.with_extension(rank.to_string()).with_added_extension(file.extension().unwrap_or_default())
}

fn train(
    flags: &Flags,
    device_options: &DeviceOptions,
    world: &World,
    signals: &Signals,
) -> Result<(Model, Summary, Report)> {
    let (training, held_out) = examples(&flags.data, flags.pretrained())?;
    refuse_log_over_data(flags)?;
    let destination = destination(&flags.output)?;
    let mut run = Run::new(&training);
    (run.held_out, run.destination) = (held_out.as_deref(), destination.as_ref());
    (run.save_every, run.stop, run.world) = (flags.output.save_every, Some(&*signals.stop), Some(world));

    let (mut device, mut progress) = (None, None);
    let prepare = || {
        // A lost device gives its memory back before the next is opened.
        device = None;
        let model = model(flags, &training, device.insert(options::open(device_options.clone())?))?;
        Ok((flags.recipe.apply(model.recipe()), model))
    };
    let observe = |event: Event| match event {
        Event::Started { total_steps, steps_done, .. } => {
            if destination.is_some() {
                signals.listen()?;
            }
            if world.rank() == 0 {
                progress = Some(Progress::new(steps_done, total_steps, flags.output.log.as_deref())?);
            }
            Ok(())
        }
        Event::Stepped(step) => progress.as_mut().map_or(Ok(()), |progress| progress.record(step)),
        _ => Ok(()),
    };
    let (model, summary) = run.train(prepare, observe)?;
    drop(progress);
    if let Some(destination) = &destination {
        terminal::note(format_args!("saved the model in {}", destination.path().display()));
    }
    Ok((model, summary, device.expect("the model was prepared on it").report()))
}

fn print_json(summary: &Summary, model: &Model, world: &World, seconds: f64, report: &Report) -> Result<()> {
    terminal::print_json(&json!({
        "steps": summary.steps,
        "loss": summary.losses.last(),
        "accuracy": summary.evaluation.and_then(|evaluation| evaluation.accuracy),
        "eval_loss": summary.evaluation.map(|evaluation| evaluation.loss),
        "rouge_l": summary.evaluation.and_then(|evaluation| evaluation.rouge_l),
        "best_step": summary.best_step,
        "stopped_early": summary.stopped_early,
        "interrupted": summary.interrupted,
        "lost_devices": summary.lost_devices,
        "precision": model.precision(),
        "parameters": model.parameter_count(),
        "parameters_without_gradient": summary.parameters_without_gradient,
        "skipped_steps": summary.skipped_steps,
        "ranks": world.size(),
        "seconds": seconds,
        "report": report,
    }))
}

/// The examples to train on, and those to evaluate on.
fn examples(flags: &DataFlags, model: Option<&Path>) -> Result<(Vec<Example>, Option<Vec<Example>>)> {
    let are_whole_texts = model.map_or(Ok(false), |model| flags.columns.are_whole_texts(model))?;
    let read = |path: &PathBuf| flags.columns.read(path, are_whole_texts);
    let (training, held_out) = match &flags.data {
        Some(path) => (read(path)?, None),
        None if flags.columns.any() => bail!(BadInput("the column flags need a file: pass --data".into())),
        None => {
            terminal::note("data: the embedded sample of BANKING77 (PolyAI, CC BY 4.0)");
            let (mut training, mut test) = data::banking_sample();
            if are_whole_texts {
                training.iter_mut().chain(&mut test).for_each(|example| example.target = None);
            }
            (training, Some(test))
        }
    };
    Ok((training, flags.eval.as_ref().map(read).transpose()?.or(held_out)))
}

/// The log and the data can both be JSON Lines, so one is easily typed for the other.
fn refuse_log_over_data(flags: &Flags) -> Result<()> {
    let resolved = |path: &Option<_>| path.as_deref().and_then(|path: &Path| path.canonicalize().ok());
    if let Some(log) = resolved(&flags.output.log) {
        let is_data = [&flags.data.data, &flags.data.eval].into_iter().filter_map(resolved).any(|data| data == log);
        ensure!(!is_data, BadInput(format!("--log would overwrite the data in {}", log.display())));
    }
    Ok(())
}

fn destination(flags: &OutputFlags) -> Result<Option<Destination>> {
    let open = |folder| match (flags.resume, flags.overwrite) {
        (true, overwrite) => Destination::resuming(folder, overwrite),
        (false, true) => Destination::overwriting(folder),
        (false, false) => Destination::new(folder),
    };
    Ok(flags.out.as_ref().map(open).transpose()?)
}

fn model(flags: &Flags, training: &[Example], device: &Device) -> Result<Model> {
    singlet::manual_seed(flags.recipe.seed);
    let mut model = flags.open_model(training, device)?;
    flags.data.columns.check(&model)?;
    if let Some(task) = flags.task().filter(|&task| task != model.task()) {
        let name = flags.model.as_ref().map_or("the default model".into(), |name| format!("`{}`", name.display()));
        bail!(BadInput(format!(
            "{name} is a model for --task {}, not {task}\nhelp: leave out --task, or choose another --model",
            model.task()
        )));
    }
    ensure!(
        model.task() != Task::Classify || flags.data.max_target_length.is_none(),
        BadInput("a classifier's targets are labels, so --max-target-length does not apply".into())
    );
    model.set_preprocessing(flags.data.apply(model.preprocessing().clone()))?;
    if let Some(rank) = flags.lora {
        model.add_lora(rank)?;
    }
    model.set_recompute(flags.recompute)?;
    flags.precision.apply(&mut model, device)?;
    Ok(model)
}

fn print_summary(summary: &Summary, seconds: f64, report: &Report) -> Result<()> {
    let losses = &summary.losses;
    if !losses.is_empty() {
        print(format_args!("\n{}\n", curve::draw(losses)))?;
    }
    let ending = if summary.stopped_early { ", stopped early" } else { "" };
    print_field("steps", format_args!("{} in {seconds:.1} s{ending}", summary.steps))?;
    if let (Some(first), Some(last)) = (losses.first(), losses.last()) {
        print_field("loss", format_args!("{last:.4}, from {first:.4}"))?;
    }
    if summary.skipped_steps > 0 {
        print_field("overflows", format_args!("{}, each repeated at a lower loss scale", summary.skipped_steps))?;
    }
    if summary.lost_devices > 0 {
        print_field("recoveries", format_args!("{}, from a lost device", summary.lost_devices))?;
    }
    if let Some(step) = summary.best_step {
        print_field("kept", format_args!("the model of step {step}"))?;
    }
    if let Some(evaluation) = &summary.evaluation {
        super::eval::print(evaluation)?;
    }
    if !summary.parameters_without_gradient.is_empty() {
        print_field("no gradient", summary.parameters_without_gradient.join(", "))?;
    }
    print(report)
}
