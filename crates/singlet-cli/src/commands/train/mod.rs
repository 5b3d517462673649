//! `singlet train`.

mod flags;
mod progress;

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use singlet::{Device, DeviceOptions};
use singlet_models::data::{self, Example};
use singlet_models::{Destination, Model, Summary, Task, Trainer};

pub use self::flags::Flags;
use self::flags::{DataFlags, OutputFlags};
use self::progress::Progress;
use crate::terminal::{self, BadInput, print, print_field};
use crate::{curve, options};

pub fn run(flags: Flags, device: DeviceOptions) -> Result<()> {
    let start = Instant::now();
    let (training, held_out) = examples(&flags.data)?;
    refuse_log_over_data(&flags)?;
    let destination = destination(&flags.output)?;
    let device = options::open(device)?;
    let model = model(&flags, &training, &device)?;
    let parameters: usize = model.named_parameters().iter().map(|(_, variable)| variable.value().len()).sum();

    let mut trainer = Trainer::new(&model, &training, held_out.as_deref(), flags.recipe.apply(model.recipe()))?;
    let total = trainer.total_steps();
    terminal::note(format_args!("training {parameters} parameters on {} examples for {total} steps", training.len()));
    let mut progress = Progress::new(total, flags.output.log.as_deref())?;
    while let Some(step) = trainer.step()? {
        progress.record(&step)?;
        if let Some(destination) = destination.as_ref().filter(|_| step.is_best) {
            model.save(destination)?;
        }
    }
    let losses = progress.finish();
    let summary = trainer.finish()?;
    if let Some(destination) = &destination {
        // The best model, if one is kept, was saved when it was found.
        if summary.best_step.is_none() {
            model.save(destination)?;
        }
        terminal::note(format_args!("saved the model in {}", destination.path().display()));
    }

    let seconds = start.elapsed().as_secs_f64();
    if !flags.output.json {
        return print_summary(&summary, &losses, seconds, &device);
    }
    terminal::print_json(&json!({
        "steps": summary.steps,
        "loss": summary.loss,
        "accuracy": summary.evaluation.map(|evaluation| evaluation.accuracy),
        "eval_loss": summary.evaluation.map(|evaluation| evaluation.loss),
        "rouge_l": summary.evaluation.and_then(|evaluation| evaluation.rouge_l),
        "best_step": summary.best_step,
        "stopped_early": summary.stopped_early,
        "precision": model.precision(),
        "parameters": parameters,
        "parameters_without_gradient": summary.parameters_without_gradient,
        "skipped_steps": summary.skipped_steps,
        "seconds": seconds,
        "report": device.report(),
    }))
}

/// The examples to train on, and those to evaluate on.
fn examples(flags: &DataFlags) -> Result<(Vec<Example>, Option<Vec<Example>>)> {
    let read = |path| data::read(path, &flags.columns.columns());
    let (training, held_out) = match &flags.data {
        Some(path) => (read(path)?, None),
        None if flags.columns.any() => bail!(BadInput("the column flags need a file: pass --data".into())),
        None => {
            terminal::note("data: the embedded sample of BANKING77 (PolyAI, CC BY 4.0)");
            let (training, test) = data::banking_sample();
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
    let open = if flags.overwrite { Destination::overwriting } else { Destination::new };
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
    flags.precision.apply(&mut model, device)?;
    Ok(model)
}

fn print_summary(summary: &Summary, losses: &[f64], seconds: f64, device: &Device) -> Result<()> {
    print(format_args!("\n{}\n", curve::draw(losses)))?;
    let ending = if summary.stopped_early { ", stopped early" } else { "" };
    print_field("steps", format_args!("{} in {seconds:.1} s{ending}", summary.steps))?;
    if let (Some(first), Some(last)) = (losses.first(), losses.last()) {
        print_field("loss", format_args!("{last:.4}, from {first:.4}"))?;
    }
    if summary.skipped_steps > 0 {
        print_field("overflows", format_args!("{}, each repeated at a lower loss scale", summary.skipped_steps))?;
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
    print(device.report())
}
