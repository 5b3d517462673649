//! The training loop.

mod best;
mod checkpoint;
mod evaluation;
mod identity;
mod ranks;
mod run;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Instant;

use serde::Serialize;
use singlet::distributed::{DataParallel, World};
use singlet::nn::Module;
use singlet::optim::{Adam, AdamW, LossScaler, Optimizer, Sgd};
use singlet::{DType, Device, Gradients, Precision, Replay, Tensor, Variable};

use self::best::Best;
pub use self::evaluation::hold_out;
pub use self::run::{Event, Run};
use crate::batch::Objective;
use crate::data::{Example, Labels};
use crate::encoded::{Encoded, count_terms};
use crate::error::{Error, Result, require};
use crate::metrics::{ClassScores, Evaluation, Outcome};
use crate::model::Model;
use crate::recipe::{Metric, OptimizerKind, Recipe, Span};
use crate::seeds;

/// What one step of training did. It serialises as a line of the training log.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// Its number, counted from 1.
    #[serde(rename = "step")]
    pub number: usize,
    /// The loss before the update.
    pub loss: f64,
    /// The norm of all gradients, before clipping.
    pub grad_norm: f64,
    /// The learning rate of the update.
    #[serde(rename = "lr")]
    pub learning_rate: f64,
    /// How long it took, without its evaluation.
    pub seconds: f64,
    /// With several ranks, the part of that time in which this one waited for the network or for the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub communication_seconds: Option<f64>,
    /// The evaluation after the update, if one was due.
    #[serde(flatten)]
    pub evaluation: Option<Evaluation>,
    /// Whether the model is now the best so far by [`Recipe::keep_best`], and so worth saving.
    #[serde(skip)]
    pub is_best: bool,
}

/// How a run ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The steps that were taken.
    pub steps: usize,
    /// How often a gradient overflowed in f16. Each time, the batch was repeated at a lower loss scale.
    pub skipped_steps: usize,
    /// The loss of each step.
    pub losses: Vec<f64>,
    /// The evaluation of the weights that the model ends with.
    pub evaluation: Option<Evaluation>,
    /// For a classifier, that evaluation label by label.
    pub classes: Vec<ClassScores>,
    /// The step and the loss of each evaluation.
    pub evaluation_losses: Vec<(usize, f64)>,
    /// Under [`Recipe::keep_best`], the step that those weights come from.
    pub best_step: Option<usize>,
    /// Whether [`Recipe::patience`] ran out.
    pub stopped_early: bool,
    /// Whether [`Run::stop`] ended it before its time.
    pub interrupted: bool,
    /// How often a [`Run`] had to open its device again.
    pub lost_devices: usize,
    /// The trainable parameters that never had a gradient, and so are unchanged.
    pub parameters_without_gradient: Vec<String>,
}

/// Trains a [`Model`] one [`step`](Self::step) at a time, which leaves logging and saving to the caller's loop.
pub struct Trainer<'a> {
    model: &'a Model,
    device: Device,
    /// The recipe as it was given, and with what follows from it filled in.
    given_recipe: Recipe,
    recipe: Recipe,
    began_in_first_release: bool,
    /// Those that are not frozen.
    parameters: Vec<(String, Variable)>,
    world: World,
    optimizer: DataParallel,
    /// Only in f16.
    scaler: Option<LossScaler>,
    training: Vec<Encoded>,
    /// The order of `training`, and the epoch that it was shuffled for.
    order: (Vec<usize>, Option<usize>),
    held_out: Option<(&'a [Example], Vec<Encoded>)>,
    /// The evaluation after the last step, if it had one.
    outcome: Option<Outcome>,
    best: Option<Best>,
    summary: Summary,
    /// Whether the host records each step while the device runs the one before. That is sound only if nothing else uses
    /// the model between steps.
    looks_ahead: bool,
    /// The next step's loss and gradients, if so. None of that work has been started.
    recorded: Option<(Tensor, Gradients)>,
    replay: Replay,
}

impl<'a> Trainer<'a> {
    /// Checks the recipe and tokenises the examples. Without `held_out` examples nothing is evaluated.
    pub fn new(
        model: &'a Model,
        training: &[Example],
        held_out: Option<&'a [Example]>,
        recipe: Recipe,
    ) -> Result<Self> {
        Self::in_world(World::default(), model, training, held_out, recipe)
    }

    fn in_world(
        world: World,
        model: &'a Model,
        training: &[Example],
        held_out: Option<&'a [Example]>,
        mut recipe: Recipe,
    ) -> Result<Self> {
        recipe.check()?;
        let given_recipe = recipe.clone();
        let watched = recipe.keep_best.or(recipe.patience.map(|_| Metric::Loss));
        recipe.eval_every = recipe.eval_every.or(watched.map(|_| Span::Epochs(1)));
        require(
            held_out.is_some() || recipe.eval_every.is_none(),
            "evaluating during training, keeping the best model and stopping early need evaluation data\n\
             help: pass --eval FILE",
        )?;
        if let Some(held_out) = held_out {
            evaluation::check(model, held_out, watched)?;
            if model.task().generates() {
                Labels::of(training).warn_of_unseen(held_out);
            }
        }
        let mut training = model.encode(training, "training")?;
        training.retain(|example| example.target.terms() > 0);
        let mut parameters = model.named_parameters();
        parameters.retain(|(_, parameter)| parameter.is_trainable());
        require(!parameters.is_empty(), "every parameter of the model is frozen")?;
        Ok(Self {
            model,
            device: parameters[0].1.value().device().clone(),
            optimizer: optimizer(&recipe, parameters.iter().map(|(_, variable)| variable.clone()).collect(), &world)?,
            world,
            scaler: (model.precision() == Precision::F16).then(LossScaler::new),
            order: ((0..training.len()).collect(), None),
            training,
            held_out: held_out
                .map(|examples| Ok::<_, Error>((examples, model.encode(examples, "evaluation")?)))
                .transpose()?,
            outcome: None,
            best: watched.map(Best::new),
            summary: Summary {
                parameters_without_gradient: parameters.iter().map(|(name, _)| name.clone()).collect(),
                ..Summary::default()
            },
            parameters,
            given_recipe,
            recipe,
            began_in_first_release: false,
            looks_ahead: false,
            recorded: None,
            replay: Replay::new(),
        })
    }

    /// The steps in the whole run, unless it stops early.
    pub fn total_steps(&self) -> usize {
        self.recipe.length.steps(self.steps_per_epoch())
    }

    /// Takes the next step, or gives `None` when the run is over.
    ///
    /// A loss or gradient that is not finite, unless a lower loss scale mends it, is an error and changes no weight.
    pub fn step(&mut self) -> Result<Option<Step>> {
        let Some(mut step) = self.advance()? else { return Ok(None) };
        step.is_best = self.evaluate_if_due()?;
        step.evaluation = self.evaluation();
        Ok(Some(step))
    }

    /// The next step, without its evaluation.
    fn advance(&mut self) -> Result<Option<Step>> {
        if self.is_over() {
            return Ok(None);
        }
        let (done, start, waited) = (self.summary.steps, Instant::now(), self.world.waited());
        let learning_rate =
            self.recipe.learning_rate * self.recipe.schedule.factor(done, self.recipe.warmup, self.total_steps());
        let (loss, grad_norm) = self.update(learning_rate)?;
        let seconds = start.elapsed().as_secs_f64();
        let communication_seconds = (self.world.size() > 1).then(|| (self.world.waited() - waited).as_secs_f64());
        let number = done + 1;
        self.summary.steps = number;
        self.summary.losses.push(loss);
        self.outcome = None;
        let (evaluation, is_best) = (None, false);
        Ok(Some(Step { number, loss, grad_norm, learning_rate, seconds, communication_seconds, evaluation, is_best }))
    }

    /// Ends the run. Under [`Recipe::keep_best`] it puts the best weights back into the model. Weights that are not
    /// finite are an error.
    pub fn finish(self) -> Result<Summary> {
        drop(self.recorded);
        let (mut summary, mut outcome) = (self.summary, self.outcome);
        if let Some(best) = self.best.filter(|_| self.recipe.keep_best.is_some())
            && let Some((step, best)) = best.restore(self.model)?
        {
            (summary.best_step, outcome) = (Some(step), Some(best));
        }
        self.model.require_finite()?;
        if let Some(scores) = outcome.map(|outcome| outcome.scores(self.model.labels())) {
            (summary.evaluation, summary.classes) = (Some(scores.evaluation), scores.classes);
        }
        Ok(summary)
    }

    fn is_over(&self) -> bool {
        self.summary.steps == self.total_steps() || self.summary.stopped_early
    }

    /// Whether step `number` is the last, or is due for an evaluation.
    fn pauses_after(&self, number: usize) -> bool {
        let interval = self.recipe.eval_every.unwrap_or(self.recipe.length).steps(self.steps_per_epoch());
        number.is_multiple_of(interval) || number == self.total_steps()
    }

    fn rows_per_step(&self) -> usize {
        self.recipe.batch_size.saturating_mul(self.recipe.accumulate)
    }

    fn steps_per_epoch(&self) -> usize {
        self.training.len().div_ceil(self.rows_per_step())
    }

    /// Updates the weights from the next rows, and gives the loss and the gradient norm.
    fn update(&mut self, learning_rate: f64) -> Result<(f64, f64)> {
        let done = self.summary.steps;
        // Accumulating starts its work at once, which would hold up this step's news by a whole step.
        let looks_ahead = self.looks_ahead && self.recipe.accumulate == 1 && !self.pauses_after(done + 1);
        self.optimizer.set_learning_rate(learning_rate);
        let stopped =
            |cause| Error::NonFinite(format!("training stopped at step {}, which is not finite: {cause}", done + 1));
        loop {
            let (loss, gradients) = self.recorded.take().map_or_else(|| self.record(done), Ok)?;
            let (loss, mut gradients) = self.optimizer.average(&loss, gradients)?;
            let missing = gradients.missing(&self.parameters);
            self.summary.parameters_without_gradient.retain(|name| missing.contains(&name.as_str()));
            let vitals = gradients.require_finite(&loss)?;
            if let Some(most) = self.recipe.clip {
                gradients.clip_norm(most)?;
            }
            // The loss is read last, so that both passes and the update are planned as one.
            self.optimizer.step(&gradients)?;
            drop(gradients);
            vitals.start_read()?;
            // Whatever stops the next step from being recorded will do so again in its own time.
            let next = looks_ahead.then(|| self.record(done + 1).ok()).flatten();

            let scale = self.scaler.as_ref().map(LossScaler::scale);
            let (loss, norm) = (vitals.loss()?, vitals.norm()?);
            let was_taken = match &mut self.scaler {
                Some(scaler) => scaler.update(&vitals).map_err(|error| stopped(error.to_string()))?,
                None if vitals.are_finite()? => true,
                None => {
                    let help = "help: lower the learning rate, or clip the gradients";
                    return Err(stopped(format!("the loss is {loss} and the gradient norm {norm}\n{help}")));
                }
            };
            self.recorded = next.filter(|_| was_taken && scale == self.scaler.as_ref().map(LossScaler::scale));
            if looks_ahead && self.recorded.is_none() {
                // The discarded ops must not count towards the bound at which a long graph is cut.
                self.device.synchronize()?;
            }
            if was_taken {
                return Ok((loss, norm));
            }
            self.summary.skipped_steps = self.summary.skipped_steps.saturating_add(1);
        }
    }

    /// The loss and the gradients of the step that follows `done` others.
    fn record(&mut self, done: usize) -> Result<(Tensor, Gradients)> {
        let (epoch, position) = (done / self.steps_per_epoch(), done % self.steps_per_epoch());
        if self.recipe.shuffle && self.order.1 != Some(epoch) {
            self.order = (seeds::shuffled(self.training.len(), self.recipe.seed, epoch), Some(epoch));
        }
        singlet::manual_seed(seeds::seed_of_step(self.recipe.seed, done, self.world.rank()));
        let mut replay = std::mem::take(&mut self.replay);
        let indices = self.order.0.iter().skip(position * self.rows_per_step()).take(self.rows_per_step());
        let outcome = self.differentiate(&indices.map(|&index| &self.training[index]).collect::<Vec<_>>(), &mut replay);
        self.replay = replay;
        outcome
    }

    /// This rank's loss and gradients, worked out a batch at a time. Their mean over the ranks is that of all `rows`.
    fn differentiate(&self, rows: &[&Encoded], replay: &mut Replay) -> Result<(Tensor, Gradients)> {
        let mut pass = |batch: &[&Encoded]| -> Result<(Tensor, Gradients)> {
            let batch = ranks::share(batch, &self.world);
            if batch.is_empty() {
                return Ok((Tensor::zeros(&[], DType::F32, &self.device)?, Gradients::default()));
            }
            let share = (self.world.size() * count_terms(batch)) as f64 / count_terms(rows) as f64;
            let share = Tensor::full(&[], share, DType::F32.promote(self.model.precision().weights()), &self.device)?;
            let Objective { inputs, loss } = self.model.objective(batch, self.recipe.dropout)?;
            let step = || {
                let loss = loss()?;
                let loss = loss.mul(&share)?.cast(loss.dtype());
                let gradients =
                    self.scaler.as_ref().map_or_else(|| loss.backward(), |scaler| scaler.backward(&loss))?;
                Ok((loss, gradients))
            };
            // Ranks send their first gradients while the others are computed, and a replay computes them all at once.
            if inputs.is_empty() || self.world.size() > 1 {
                return step();
            }
            let scale = self.scaler.as_ref().map_or(1.0, LossScaler::scale);
            replay.run(&inputs.iter().chain([&share]).collect::<Vec<_>>(), scale.to_bits(), step)
        };
        if rows.len() <= self.recipe.batch_size {
            return pass(rows);
        }
        let (mut losses, mut gradients) = (Vec::new(), Gradients::default());
        for batch in rows.chunks(self.recipe.batch_size) {
            let (loss, batch_gradients) = pass(batch)?;
            // Running each batch at once frees its activations, which is the point of accumulating.
            gradients.accumulate(batch_gradients)?;
            Tensor::materialize(&[&loss])?;
            losses.push(loss);
        }
        Ok((Tensor::stack(&losses, 0)?.sum(.., false)?, gradients))
    }
}

impl fmt::Debug for Trainer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trainer").field("recipe", &self.recipe).field("summary", &self.summary).finish_non_exhaustive()
    }
}

fn optimizer(recipe: &Recipe, parameters: Vec<Variable>, world: &World) -> singlet::Result<DataParallel> {
    let decay = recipe.decay();
    match recipe.optimizer {
        OptimizerKind::AdamW => DataParallel::new(AdamW::new(parameters).weight_decay(decay), world),
        OptimizerKind::Adam => DataParallel::new(Adam::new(parameters).weight_decay(decay), world),
        OptimizerKind::Sgd => DataParallel::new(Sgd::new(parameters).weight_decay(decay), world),
    }
}
