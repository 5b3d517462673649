//! A whole training run, which outlives its process and its device.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use singlet::distributed::World;

use super::checkpoint::Beginning;
use super::identity::Identity;
use super::{Step, Summary, Trainer, evaluation, ranks};
use crate::data::Example;
use crate::error::{Error, Result, require};
use crate::files::Destination;
use crate::model::Model;
use crate::recipe::Recipe;

/// The time between checkpoints, unless a number of steps is given.
const SAVE_INTERVAL: Duration = Duration::from_secs(600);
/// A device that is lost this often with no checkpoint in between will be lost again.
const MAX_LOSSES_IN_A_ROW: usize = 3;
/// A driver that has reset its device takes a moment to come back.
const REOPENING_PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15)];

/// Trains a model from start to end, with what a long run needs: it writes checkpoints, resumes from one, stops on
/// request, and goes on with a new device if its own is lost.
///
/// ```no_run
/// use singlet::Device;
/// use singlet_models::{Destination, Error, Event, Model, Run, data};
///
/// let examples = data::read("train.csv", &data::Columns::default())?;
/// let destination = Destination::resuming("my-t5", false)?;
/// let mut run = Run::new(&examples);
/// run.destination = Some(&destination);
/// let (model, summary) = run.train::<Error>(
///     || {
///         let model = Model::load("google/flan-t5-small", &Device::best()?)?;
///         Ok((model.recipe(), model))
///     },
///     |event| {
///         if let Event::Stepped(step) = event {
///             println!("{}: {:.3}", step.number, step.loss);
///         }
///         Ok(())
///     },
/// )?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Run<'a> {
    /// What to train on.
    pub training: &'a [Example],
    /// What to evaluate on.
    pub held_out: Option<&'a [Example]>,
    /// Where the model and the checkpoint go. Without one nothing is saved, and a lost device means starting again.
    pub destination: Option<&'a Destination>,
    /// The steps between checkpoints. By default one is written every ten minutes. There is always one at the end.
    pub save_every: Option<NonZeroUsize>,
    /// Once this is true, the run ends its step, saves and returns. A signal handler can set it.
    pub stop: Option<&'a AtomicBool>,
    /// The processes that share each batch. All make the same run, and rank 0 alone writes its files. A lost device
    /// then ends the run.
    pub world: Option<&'a World>,
}

/// What a [`Run`] tells its caller.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Training starts, or starts again on a new device.
    #[non_exhaustive]
    Started {
        /// The steps in the whole run.
        total_steps: usize,
        /// The steps that a checkpoint had behind it. Any later ones that were reported will come again.
        steps_done: usize,
    },
    /// A step was taken.
    Stepped(&'a Step),
}

/// Why the work on one device ended before the run did.
enum Failure<E> {
    Ours(Error),
    Callers(E),
}

impl<E> From<Error> for Failure<E> {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

/// The saving that one run does.
struct Checkpointer<'a> {
    destination: &'a Destination,
    /// Worked out on the first device, before the run could replace any file.
    identity: Option<Identity>,
    /// Whether the folder's checkpoint is this run's, or is to be taken as such.
    has_checkpoint: bool,
    /// The step that it is from, once that is known.
    saved_step: Option<usize>,
    last_attempt: Instant,
}

impl<'a> Run<'a> {
    /// A run that evaluates nothing and saves nothing.
    pub fn new(training: &'a [Example]) -> Self {
        Self { training, held_out: None, destination: None, save_every: None, stop: None, world: None }
    }

    /// Trains the model that `prepare` makes, saves it, and gives it back.
    ///
    /// `prepare` opens a device, and makes the recipe and the untrained model. It is called again if that device is
    /// lost, and must then do the same on a newly opened one. An error from `observe` ends the run, after a checkpoint.
    pub fn train<E: From<Error>>(
        &self,
        mut prepare: impl FnMut() -> Result<(Recipe, Model), E>,
        mut observe: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(Model, Summary), E> {
        let _claim = self.own_destination().map(Destination::claim).transpose()?;
        let mut checkpointer = self.destination.map(Checkpointer::new);
        let first_release = self.destination.and_then(Beginning::of).filter(|beginning| beginning.is_first_release);
        // For each device that was lost, the step of the checkpoint at the time.
        let mut setbacks = Vec::new();
        loop {
            let (mut recipe, mut model) =
                patiently(&mut prepare, if setbacks.is_empty() { &[] } else { &REOPENING_PAUSES })?;
            if let Some(beginning) = &first_release {
                if !recipe.is_resumed {
                    recipe = beginning.keep_defaults(recipe, &model.recipe());
                }
                model = model.into_first_release(self.training)?;
            }
            match self.train_on_one_device(&model, recipe, first_release.is_some(), checkpointer.as_mut(), &mut observe)
            {
                Ok(summary) => return Ok((model, Summary { lost_devices: setbacks.len(), ..summary })),
                Err(Failure::Ours(Error::Compute(singlet::Error::DeviceLost { device, reason })))
                    if self.is_alone() =>
                {
                    let step = checkpointer.as_ref().and_then(|checkpointer| checkpointer.saved_step);
                    setbacks.push(step);
                    if setbacks.iter().filter(|&&earlier| earlier == step).count() == MAX_LOSSES_IN_A_ROW {
                        let reason = format!("{reason}; that makes {MAX_LOSSES_IN_A_ROW} times with no progress saved");
                        return Err(Error::from(singlet::Error::DeviceLost { device, reason }).into());
                    }
                    let has_checkpoint = checkpointer.as_ref().is_some_and(|checkpointer| checkpointer.has_checkpoint);
                    let point =
                        if has_checkpoint { "the last checkpoint" } else { "the start, for want of a checkpoint" };
                    tracing::warn!("\"{device}\" was lost: {reason}; opening it again, to go on from {point}");
                }
                Err(Failure::Ours(error)) => return Err(error.into()),
                Err(Failure::Callers(error)) => return Err(error),
            }
        }
    }

    fn train_on_one_device<E>(
        &self,
        model: &Model,
        recipe: Recipe,
        began_in_first_release: bool,
        mut checkpointer: Option<&mut Checkpointer>,
        observe: &mut impl FnMut(Event) -> Result<(), E>,
    ) -> Result<Summary, Failure<E>> {
        let world = self.world.cloned().unwrap_or_default();
        let mut trainer = Trainer::in_world(world.clone(), model, self.training, self.held_out, recipe)?;
        (trainer.looks_ahead, trainer.began_in_first_release) = (self.is_alone(), began_in_first_release);
        if let Some(checkpointer) = &mut checkpointer {
            checkpointer.start(&mut trainer, self.training)?;
        }
        if !self.is_alone() {
            ranks::require_agreement(&trainer, Identity::of(&trainer, self.training))?;
            // One that does not save would not take part in the others' checkpoints.
            let saves = world.all_gather(checkpointer.is_some()).map_err(Error::from)?;
            require(saves.iter().all(|&one| one == saves[0]), "--out must be given to every rank, or to none")?;
        }
        let (total_steps, rows) = (trainer.total_steps(), self.training.len());
        let parameters: usize = trainer.parameters.iter().map(|(_, parameter)| parameter.value().len()).sum();
        tracing::info!("training {parameters} parameters on {rows} examples for {total_steps} steps");
        tracing::info!("recipe: {}", trainer.recipe);
        self.warn_of_idle_settings(&trainer);
        observe(Event::Started { total_steps, steps_done: trainer.summary.steps }).map_err(Failure::Callers)?;

        // The checkpoint may be from a step whose evaluation failed.
        if let Err(error) = trainer.evaluate_if_due() {
            return Err(self.save_before_failing(trainer, checkpointer, error).into());
        }
        while !ranks::anywhere(self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)), &world)?
            && let Some(mut step) = trainer.advance()?
        {
            match trainer.evaluate_if_due() {
                Ok(is_best) => (step.is_best, step.evaluation) = (is_best, trainer.evaluation()),
                Err(error) => {
                    _ = observe(Event::Stepped(&step));
                    return Err(self.save_before_failing(trainer, checkpointer, error).into());
                }
            }
            let observed = observe(Event::Stepped(&step));
            if let Some(checkpointer) = &mut checkpointer {
                let is_due = match self.save_every {
                    Some(interval) => step.number.is_multiple_of(interval.get()),
                    None => checkpointer.last_attempt.elapsed() >= SAVE_INTERVAL,
                };
                // A model with no checkpoint beside it would look like another run's, and stand in the way of resuming.
                if ranks::anywhere(
                    is_due || observed.is_err() || (step.is_best && !checkpointer.has_checkpoint),
                    &world,
                )? {
                    tolerate_failed_save(checkpointer.save(&mut trainer))?;
                }
                if let Some(destination) = self.own_destination().filter(|_| step.is_best) {
                    tolerate_failed_save(model.save(destination))?;
                }
            }
            observed.map_err(Failure::Callers)?;
        }

        let interrupted = !trainer.is_over();
        if let Some(checkpointer) = &mut checkpointer {
            let saved = checkpointer.save(&mut trainer);
            // A run that is over needs only its model, which is smaller and may still fit.
            if interrupted { saved } else { tolerate_failed_save(saved) }?;
        }
        let is_dry_run = trainer.device.is_dry_run();
        let summary = trainer.finish()?;
        self.own_destination().map(|destination| model.save(destination)).transpose()?;
        if !interrupted && !is_dry_run {
            evaluation::warn_if_nothing_was_learnt(model.task(), &summary, self.training, self.held_out);
        }
        Ok(Summary { interrupted, ..summary })
    }

    /// Saves the work that an evaluation's `error` would otherwise lose, and gives the error back.
    fn save_before_failing(
        &self,
        mut trainer: Trainer,
        checkpointer: Option<&mut Checkpointer>,
        error: Error,
    ) -> Error {
        let Some(checkpointer) = checkpointer.filter(|_| !evaluation::spoils_model(&error)) else { return error };
        let (model, destination) = (trainer.model, checkpointer.destination);
        let saved = tolerate_failed_save(checkpointer.save(&mut trainer)).and_then(|()| trainer.finish());
        match saved.and_then(|_| self.own_destination().map(|destination| model.save(destination)).transpose()) {
            Ok(_) => {
                tracing::warn!("evaluation failed, and the model has been saved in {}", destination.path().display())
            }
            Err(cause) => tracing::warn!("evaluation failed, and the model could not be saved: {cause}"),
        }
        error
    }

    fn warn_of_idle_settings(&self, trainer: &Trainer) {
        let (recipe, total) = (&trainer.given_recipe, trainer.total_steps());
        if recipe.warmup >= total {
            tracing::warn!(
                "the run ends within its warm-up of {} steps, so it never reaches its learning rate",
                recipe.warmup
            );
        }
        let interval = trainer.recipe.eval_every.map(|span| span.steps(trainer.steps_per_epoch()));
        let evaluations = interval.map_or(1, |interval| total.div_ceil(interval));
        let settings = [
            ("--save-every", self.save_every.is_some_and(|interval| interval.get() > total)),
            ("--eval-every", recipe.eval_every.is_some() && interval > Some(total)),
            ("--keep-best", recipe.keep_best.is_some() && evaluations == 1),
            ("--patience", recipe.patience.is_some_and(|patience| patience >= evaluations - 1)),
        ];
        for (flag, _) in settings.iter().filter(|(_, is_idle)| *is_idle) {
            tracing::warn!("{flag} has no effect in a run of {total} step(s)");
        }
    }

    fn is_alone(&self) -> bool {
        self.world.is_none_or(|world| world.size() == 1)
    }

    /// The destination, on the rank that writes to it.
    fn own_destination(&self) -> Option<&Destination> {
        self.destination.filter(|_| self.world.is_none_or(|world| world.rank() == 0))
    }
}

impl<'a> Checkpointer<'a> {
    fn new(destination: &'a Destination) -> Self {
        let has_checkpoint = destination.resumes() && destination.checkpoint().exists();
        if destination.resumes() && !has_checkpoint {
            tracing::info!("there is no checkpoint in {}, so the run starts afresh", destination.path().display());
        }
        Self { destination, identity: None, has_checkpoint, saved_step: None, last_attempt: Instant::now() }
    }

    fn start(&mut self, trainer: &mut Trainer, training: &[Example]) -> Result<()> {
        let identity = match &self.identity {
            Some(identity) => identity,
            None => self.identity.insert(Identity::of(trainer, training).with_files(trainer.model, self.destination)?),
        };
        trainer.model.check_savable(self.destination)?;
        if self.has_checkpoint {
            trainer.resume(&self.destination.checkpoint(), identity)?;
            self.saved_step = Some(trainer.summary.steps);
        }
        Ok(())
    }

    fn save(&mut self, trainer: &mut Trainer) -> Result<()> {
        let step = Some(trainer.summary.steps);
        // Only the rank that writes knows whether the last attempt succeeded.
        if ranks::anywhere(self.saved_step != step, &trainer.world)? {
            let identity = self.identity.as_ref().expect("the checkpointer has been started");
            let saved = trainer.save_checkpoint(&self.destination.checkpoint(), identity);
            self.last_attempt = Instant::now();
            saved?;
            (self.has_checkpoint, self.saved_step) = (true, step);
        }
        Ok(())
    }
}

/// Stopping would lose the work since the last save, and the disk may have room again by the next.
fn tolerate_failed_save(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error @ (Error::Save { .. } | Error::Compute(singlet::Error::File { .. }))) => {
            tracing::warn!("{error}; what was saved before is kept");
            Ok(())
        }
        other => other,
    }
}

/// Tries `work` once, and again after each of the `pauses` for as long as it fails.
fn patiently<T, E>(work: &mut impl FnMut() -> Result<T, E>, pauses: &[Duration]) -> Result<T, E> {
    pauses.iter().fold(work(), |outcome, &pause| {
        outcome.or_else(|_| {
            std::thread::sleep(pause);
            work()
        })
    })
}
