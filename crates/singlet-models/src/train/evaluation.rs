//! Evaluation during a run: what it is done on, when, and what its result says.

use super::{Summary, Trainer, ranks};
use crate::data::{Example, Labels};
use crate::error::{Error, Result, require};
use crate::metrics::{Evaluation, Outcome};
use crate::model::{Decoding, Model};
use crate::outputs::mean_and_deviation;
use crate::recipe::Metric;
use crate::seeds;
use crate::task::Task;

/// Evaluation stores nothing for a backward pass, so it starts with batches this many times as large.
const BATCH_FACTOR: usize = 4;
/// A training loss that is above this share of a constant answer's has learnt nothing to speak of.
const HARDLY_BETTER: f64 = 0.97;

/// Splits `examples` at random into those to train on and a `fraction` to evaluate on, each in their old order.
///
/// The split depends only on their number, so runs with different seeds are judged on the same rows.
pub fn hold_out(examples: Vec<Example>, fraction: f64) -> Result<(Vec<Example>, Vec<Example>)> {
    require(
        fraction > 0.0 && fraction < 1.0,
        format!("the share to hold out must be between 0 and 1, not {fraction}"),
    )?;
    let rows = examples.len();
    let count = ((fraction * rows as f64).round() as usize).max(1);
    require(count < rows, format!("holding out {fraction} of {rows} row(s) leaves none to train on"))?;

    let (mut training, mut held_out) = (Vec::new(), Vec::new());
    // An epoch that no run reaches keeps this order apart from those of training.
    for (example, rank) in examples.into_iter().zip(seeds::shuffled(rows, 0, u32::MAX as usize)) {
        if rank < count { held_out.push(example) } else { training.push(example) }
    }
    Ok((training, held_out))
}

/// Refuses a `watched` metric that the model will not have on `held_out`.
pub(super) fn check(model: &Model, held_out: &[Example], watched: Option<Metric>) -> Result<()> {
    let (task, has_targets) = (model.task(), held_out.iter().any(|example| example.target.is_some()));
    if has_targets && let Err(error) = model.check_generation(&model.decoding()) {
        tracing::warn!("evaluation goes without one of the model's settings: {error}");
    }
    let (name, has_it) = match watched {
        None | Some(Metric::Loss) => return Ok(()),
        Some(Metric::Accuracy) => ("accuracy", task != Task::Regression),
        Some(Metric::RougeL) => ("rouge_l", task.generates()),
        Some(Metric::F1) => ("f1", !model.labels().is_empty()),
    };
    require(has_it, format!("a model for --task {task} has no {name}\nhelp: keep the best eval_loss"))?;
    require(
        has_targets,
        "the evaluation data has no targets, so its only metric is eval_loss\nhelp: pass --target-column",
    )
}

impl Trainer<'_> {
    pub(super) fn evaluation(&self) -> Option<Evaluation> {
        self.outcome.as_ref().map(|outcome| outcome.evaluation)
    }

    /// Evaluates, if the last step is due for that and has not had it. It says whether the model is now one to keep.
    pub(super) fn evaluate_if_due(&mut self) -> Result<bool> {
        let number = self.summary.steps;
        if number == 0 || self.outcome.is_some() || !self.pauses_after(number) {
            return Ok(false);
        }
        let Some(outcome) = self.evaluate()? else { return Ok(false) };
        self.summary.evaluation_losses.push((number, outcome.evaluation.loss));

        let (mut is_best, is_last) = (false, number == self.total_steps());
        if let Some(best) = &mut self.best {
            is_best = best.observe(number, &outcome) && self.recipe.keep_best.is_some();
            if is_best {
                best.keep(self.model)?;
            }
            let out_of_patience = self.recipe.patience.is_some_and(|patience| best.evaluations_since >= patience);
            self.summary.stopped_early = out_of_patience && !is_last;
        }
        self.outcome = Some(outcome);
        Ok(is_best)
    }

    fn evaluate(&self) -> Result<Option<Outcome>> {
        let Some((examples, encoded)) = &self.held_out else { return Ok(None) };
        let decoding =
            Decoding { batch_size: self.recipe.batch_size.saturating_mul(BATCH_FACTOR), ..self.model.decoding() };
        let (examples, encoded) = (ranks::share(examples, &self.world), ranks::share(encoded, &self.world));
        let own = match self.model.tally(examples, encoded, &decoding, |_| ()) {
            Err(error) if spoils_model(&error) => return Err(error),
            own => own,
        };
        // Saving takes every rank, so all must hear of a failure.
        let has_failed = ranks::anywhere(own.is_err(), &self.world)?;
        let own = own?;
        if has_failed {
            return Err(singlet::Error::Value { op: "evaluate", reason: "it failed on another rank".into() }.into());
        }
        Ok(Some(Outcome::of(self.model.task(), &self.world.all_gather(own)?)))
    }
}

/// Whether an evaluation that fails so leaves no model that could, or should, be saved.
pub(super) fn spoils_model(error: &Error) -> bool {
    matches!(
        error,
        Error::NonFinite(_) | Error::Compute(singlet::Error::DeviceLost { .. } | singlet::Error::Driver { .. })
    )
}

/// Warns of a model that does no better than always giving the same answer.
pub(super) fn warn_if_nothing_was_learnt(
    task: Task,
    summary: &Summary,
    training: &[Example],
    held_out: Option<&[Example]>,
) {
    let verdict = match summary.evaluation.zip(held_out) {
        Some((evaluation, examples)) if task == Task::Regression => {
            let (error, variance) = (evaluation.loss, mean_and_deviation(examples).1.powi(2));
            (error >= variance && variance > 0.0)
                .then(|| format!("the mean target: its squared error is {error:.4}, and the mean's {variance:.4}"))
        }
        Some((Evaluation { accuracy: Some(accuracy), .. }, examples))
            if !task.generates() || Labels::of(training).recur() =>
        {
            let (accuracy, share) = (100.0 * accuracy, 100.0 * Labels::commonest_share(examples));
            (accuracy <= share && share < 100.0).then(|| {
                format!(
                    "the commonest label: it is right on {accuracy:.1}% of the rows, and {share:.1}% have that label"
                )
            })
        }
        None if task == Task::Classify => {
            let last = &summary.losses[summary.losses.len() * 9 / 10..];
            let (loss, entropy) = (last.iter().sum::<f64>() / last.len() as f64, Labels::entropy(training));
            (loss > HARDLY_BETTER * entropy && entropy > 0.0)
                .then(|| format!("the commonest label: its loss is {loss:.3}, and that of a guess is {entropy:.3}"))
        }
        _ => None,
    };
    if let Some(verdict) = verdict {
        tracing::warn!(
            "the model does no better than always answering {verdict}\nhelp: train for longer, or at another --lr"
        );
    }
}
