//! `singlet train`.

mod flags;
mod memory;
mod progress;
mod recipe_flags;
mod signals;
mod summary;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use singlet::Device;
use singlet::distributed::World;
use singlet_models::data::{self, Example};
use singlet_models::{Destination, Event, Model, Run, Task, hold_out};

pub use self::flags::Flags;
use self::flags::OutputFlags;
use self::memory::Needs;
use self::progress::Progress;
use self::signals::Signals;
use self::summary::Ending;
use crate::options::{DeviceRequest, note_whole_texts};
use crate::terminal::{self, BadInput, Interrupted};

pub fn run(flags: Flags, request: DeviceRequest) -> Result<()> {
    let signals = Signals::default();
    let (summary, printed) = World::run(|world| -> Result<_> {
        let mut request = request.clone();
        if world.size() > 1 {
            terminal::speak_as(world.rank());
        }
        if let Some(file) = request.profile().filter(|_| world.rank() > 0) {
            request = request.clone().with_profile(trace_of_rank(file, world.rank()));
        }
        let ending = train(&flags, &request, world, &signals)?;
        let printed = match (world.rank(), flags.output.json) {
            (0, true) => ending.print_json(),
            (0, false) => ending.print(),
            _ => Ok(()),
        };
        Ok((ending.summary, printed))
    })?;
    // Ctrl-C also ends whatever reads the output, and the status should still say that the run is unfinished.
    ensure!(!summary.interrupted, Interrupted { step: summary.steps, status: signals.status() });
    printed
}

/// `trace.json` becomes `trace.1.json`.
fn trace_of_rank(file: &Path, rank: usize) -> PathBuf {
    file.with_extension(rank.to_string()).with_added_extension(file.extension().unwrap_or_default())
}

fn train(flags: &Flags, request: &DeviceRequest, world: &World, signals: &Signals) -> Result<Ending> {
    let start = Instant::now();
    let (training, held_out) = examples(flags)?;
    let is_dry_run = request.options.is_dry_run();
    let destination = if is_dry_run { None } else { destination(&flags.output)? };
    refuse_overlap(flags, request, destination.as_ref())?;
    // Without data or a model of the user's own, the run is only a demonstration.
    if is_dry_run && flags.output.out.is_some() {
        terminal::warning("a dry run neither reads nor writes --out");
    } else if !is_dry_run && destination.is_none() && (flags.model.is_some() || flags.data.data.is_some()) {
        terminal::warning("there is no --out, so the trained model will be discarded");
    }
    let mut run = Run::new(&training);
    (run.held_out, run.destination) = (held_out.as_deref(), destination.as_ref());
    (run.save_every, run.stop, run.world) = (flags.output.save_every, Some(&*signals.stop), Some(world));

    let (mut device, mut prepared, mut progress) = (None, None, None);
    let prepare = || {
        // A lost device gives its memory back before the next is opened.
        device = None;
        let model = model(flags, &training, device.insert(request.open()?))?;
        let defaults = destination.iter().fold(model.recipe(), |defaults, destination| destination.recipe_or(defaults));
        let recipe = flags.recipe.apply(defaults);
        prepared = Some((Needs::of(&model, &recipe), recipe.clone()));
        Ok((recipe, model))
    };
    let mut steps_left = None;
    let observe = |event: Event| match event {
        Event::Started { total_steps, steps_done, .. } => {
            steps_left = Some(total_steps - steps_done);
            if destination.is_some() {
                signals.listen()?;
            }
            if world.rank() == 0 {
                progress = Some(Progress::new(steps_done, total_steps, flags.output.log.as_deref())?);
            }
            Ok(())
        }
        Event::Stepped(step) => {
            steps_left = steps_left.map(|left| left - 1);
            progress.as_mut().map_or(Ok(()), |progress| progress.record(step))
        }
        _ => Ok(()),
    };
    let outcome = run.train(prepare, observe);
    drop(progress);
    let (needs, recipe) = prepared.unzip();
    let (model, summary) = outcome.map_err(|error| memory::advise(error, needs, steps_left == Some(0), flags))?;
    match &destination {
        Some(destination) => terminal::note(format_args!("saved the model in {}", destination.path().display())),
        None if is_dry_run => {}
        None => terminal::note("the model was not saved; to keep one, pass --out DIR"),
    }
    let (recipe, device) = recipe.zip(device).expect("the model was prepared");
    Ok(Ending {
        model,
        recipe,
        summary,
        report: device.report(),
        ranks: world.size(),
        seconds: start.elapsed().as_secs_f64(),
    })
}

/// The examples to train on, and those to evaluate on.
fn examples(flags: &Flags) -> Result<(Vec<Example>, Option<Vec<Example>>)> {
    let own_task = flags.pretrained().map(Model::task_of).transpose()?;
    let (task, flags) = (flags.task().or(own_task).unwrap_or(Task::Classify), &flags.data);
    let read = |path: &PathBuf| flags.columns.read(path, task);
    let (training, held_out) = match &flags.data {
        Some(path) => (read(path)?, None),
        None if flags.columns.any() => bail!(BadInput("the column flags need a file: pass --data".into())),
        None => {
            terminal::note("data: the embedded sample of BANKING77 (PolyAI, CC BY 4.0)");
            let (mut training, mut test) = data::banking_sample();
            if task == Task::Causal {
                training.iter_mut().chain(&mut test).for_each(|example| example.target = None);
            }
            (training, Some(test))
        }
    };
    note_whole_texts(&training);
    if let Some(fraction) = flags.eval_split {
        let (training, held_out) = hold_out(training, fraction)?;
        terminal::note(format_args!("holding out {} rows to evaluate on", held_out.len()));
        return Ok((training, Some(held_out)));
    }
    Ok((training, flags.eval.as_ref().map(read).transpose()?.or(held_out)))
}

fn refuse_overlap(flags: &Flags, request: &DeviceRequest, destination: Option<&Destination>) -> Result<()> {
    let own = || request.files().writes("--log", &flags.output.log);
    // The model's own folder may be --out, for training in place.
    own().reads_model(flags.pretrained())?.check()?;
    let all = own().writes("--out", destination.map(Destination::files).unwrap_or_default());
    all.reads("the data", flags.data.data.iter().chain(&flags.data.eval)).check()
}

fn destination(flags: &OutputFlags) -> Result<Option<Destination>> {
    let Some(folder) = &flags.out else { return Ok(None) };
    let destination = match (flags.resume, flags.overwrite) {
        (true, overwrite) => Destination::resuming(folder, overwrite),
        (false, true) => Destination::overwriting(folder),
        (false, false) => Destination::new(folder),
    }?;
    Ok(Some(if flags.adapter_only { destination.adapter_only() } else { destination }))
}

fn model(flags: &Flags, training: &[Example], device: &Device) -> Result<Model> {
    singlet::manual_seed(flags.recipe.seed.unwrap_or(0));
    let mut model = flags.open_model(training, device)?;
    flags.data.columns.check(&model)?;
    ensure!(
        model.task().generates() || flags.data.max_target_length.is_none(),
        BadInput("this model's targets are not texts, so --max-target-length does not apply".into())
    );
    let has_targets = training.iter().any(|example| example.target.is_some());
    if flags.data.max_target_length.is_some() && !has_targets && flags.output.out.is_none() {
        terminal::warning("--max-target-length has no effect: the rows have no targets, and no model is saved");
    }
    model.set_preprocessing(flags.data.apply(model.preprocessing().clone()))?;
    if let Some(options) = flags.lora.options() {
        model.add_lora_with(options)?;
    }
    model.set_recompute(flags.recompute)?;
    flags.precision.apply(&mut model, device)?;
    Ok(model)
}
