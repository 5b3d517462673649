//! A trainer's state in a checkpoint.
//!
//! The order of the rows and the dropout masks follow from the seed and the step, so the count of steps is all that is
//! kept of them. Floats go in tensors, which keep every bit.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use singlet::checkpoint::{Reader, Writer};
use singlet::nn::Module;
use singlet::optim::LossScaler;
use singlet::{Device, Tensor};

use super::Trainer;
use super::identity::{DROPOUT, Identity, LEARNING_RATE};
use crate::error::{Error, Result, require};
use crate::files::{Destination, blame_file};
use crate::metrics::{Evaluation, Outcome};
use crate::recipe::Recipe;

const IDENTITY: &str = "identity";
const PROGRESS: &str = "progress";
const RECIPE: &str = "recipe";
const BEST_WEIGHTS: &str = "best";
const HISTORY: &str = "history";

const LOSSES: &str = "losses";
const EVALUATION_LOSSES: &str = "evaluation_losses";
const EVALUATION: &str = "evaluation";
const BEST_EVALUATION: &str = "best_evaluation";

#[derive(Serialize, Deserialize)]
struct Progress {
    steps: usize,
    skipped_steps: usize,
    stopped_early: bool,
    parameters_without_gradient: Vec<String>,
    loss_scaler: Option<LossScaler>,
    best_step: Option<usize>,
    evaluations_since_best: usize,
    device: String,
    /// The first release wrote none of these.
    began_in_first_release: Option<bool>,
    outcome: Option<Outcome>,
    best_outcome: Option<Outcome>,
}

/// How the run in a checkpoint began.
pub(super) struct Beginning {
    identity: Identity,
    recipe: Option<Recipe>,
    pub is_first_release: bool,
}

impl Beginning {
    /// Reads only the header of the checkpoint that `destination` resumes from. Resuming reports any damage.
    pub fn of(destination: &Destination) -> Option<Self> {
        fn value<T: DeserializeOwned>(file: &singlet::safetensors::Reader, name: &str) -> Option<T> {
            serde_json::from_str(file.metadata(&format!("value/{name}"))?).ok()
        }
        let file =
            destination.resumes().then(|| singlet::safetensors::Reader::open(destination.checkpoint()).ok())??;
        let is_first_release = value::<Progress>(&file, PROGRESS)?.began_in_first_release != Some(false);
        Some(Self { identity: value(&file, IDENTITY)?, recipe: value(&file, RECIPE), is_first_release })
    }

    /// The `recipe`, with the run's own values in place of today's `defaults`, which have changed since the first release.
    pub fn keep_defaults(&self, mut recipe: Recipe, defaults: &Recipe) -> Recipe {
        let values = [
            (LEARNING_RATE, &mut recipe.learning_rate, defaults.learning_rate),
            (DROPOUT, &mut recipe.dropout, defaults.dropout),
        ];
        for (name, value, default) in values {
            *value = self.identity.number(name).filter(|_| *value == default).unwrap_or(*value);
        }
        recipe
    }
}

impl Destination {
    /// The recipe that the run in its checkpoint began with or, if it resumes none, the `defaults`.
    pub fn recipe_or(&self, defaults: Recipe) -> Recipe {
        let Some(beginning) = Beginning::of(self) else { return defaults };
        let recipe = beginning.recipe.clone().unwrap_or_else(|| beginning.keep_defaults(defaults.clone(), &defaults));
        Recipe { is_resumed: true, ..recipe }
    }
}

impl Trainer<'_> {
    /// Every rank takes part, and the first writes the file.
    pub(super) fn save_checkpoint(&mut self, path: &Path, identity: &Identity) -> Result<()> {
        self.recorded = None;
        self.model.require_finite()?;
        let (summary, best) = (&self.summary, self.best.as_ref());
        let leader = best.and_then(|best| best.leader.as_ref());
        let progress = Progress {
            steps: summary.steps,
            skipped_steps: summary.skipped_steps,
            stopped_early: summary.stopped_early,
            parameters_without_gradient: summary.parameters_without_gradient.clone(),
            loss_scaler: self.scaler.clone(),
            best_step: leader.map(|(step, _)| *step),
            evaluations_since_best: best.map_or(0, |best| best.evaluations_since),
            device: self.device.name().into(),
            began_in_first_release: Some(self.began_in_first_release),
            outcome: self.outcome.clone(),
            best_outcome: leader.map(|(_, outcome)| outcome.clone()),
        };
        let mut history = BTreeMap::new();
        for (name, numbers) in [
            (LOSSES, summary.losses.clone()),
            (
                EVALUATION_LOSSES,
                summary.evaluation_losses.iter().flat_map(|&(step, loss)| [step as f64, loss]).collect(),
            ),
            (EVALUATION, numbers_of(self.outcome.as_ref())),
            (BEST_EVALUATION, numbers_of(leader.map(|(_, outcome)| outcome))),
        ] {
            history.insert(name.to_owned(), Tensor::from_slice(&numbers, &[numbers.len()], &Device::cpu())?);
        }
        let writer = Writer::new(self.model, &self.optimizer)?
            .value(IDENTITY, identity)?
            .value(RECIPE, &self.given_recipe)?
            .value(PROGRESS, &progress)?
            .tensors(HISTORY, history)?
            .tensors(BEST_WEIGHTS, best.map(|best| best.weights.clone()).unwrap_or_default())?;
        if self.world.rank() == 0 {
            writer.save(path)?;
        }
        Ok(())
    }

    /// Takes up where the checkpoint left off. A trainer for which this fails is of no more use.
    pub(super) fn resume(&mut self, path: &Path, identity: &Identity) -> Result<()> {
        let saved = Reader::open(path).map_err(blame_file)?;
        let mut earlier: Identity = saved.value(IDENTITY).map_err(blame_file)?;
        let has_new_tokens = self.began_in_first_release && earlier.adopt_tokens(identity);
        let differences = earlier.differences(identity, ["in the checkpoint", "now"]);
        let refusal = |cause: String| {
            let help = "help: repeat the first command with --resume, or start afresh with --overwrite in its place";
            format!("cannot resume from {}: {cause}\n{help}", path.display())
        };
        require(differences.is_empty(), refusal(format!("this run differs in\n  {}", differences.join("\n  "))))?;
        let progress: Progress = saved.value(PROGRESS).map_err(blame_file)?;
        let (done, total) = (progress.steps, self.total_steps());
        require(done <= total, refusal(format!("it is from step {done}, and this run has only {total}")))?;

        tracing::info!("resuming after step {done} of {total}, from {}", path.display());
        if has_new_tokens {
            tracing::warn!(
                "some rows are tokenised otherwise than when the run began, as with a start or end token that was doubled"
            );
        }
        if progress.device != self.device.name() {
            tracing::info!("that was written on {}, whose rounding may differ from this device's", progress.device);
        }
        self.restore(&saved, progress).map_err(blame_file)?;
        if self.summary.losses.len() != done {
            return Err(Error::model_file(path, "it does not have the loss of each of its steps"));
        }
        Ok(self.device.synchronize()?)
    }

    fn restore(&mut self, saved: &Reader, progress: Progress) -> singlet::Result<()> {
        // Zeros take no memory, so the weights are not on the device twice, and a run that only just fitted still does.
        for parameter in self.model.parameters() {
            let weights = parameter.value();
            parameter.assign(&Tensor::zeros(weights.shape(), weights.dtype(), weights.device())?)?;
        }
        saved.restore(self.model, &mut self.optimizer)?;
        let history = saved.tensors(HISTORY, &Device::cpu())?;
        let numbers = |name: &str| history.get(name).map_or(Ok(Vec::new()), Tensor::to_vec::<f64>);
        if let Some(best) = &mut self.best {
            best.leader = progress.best_step.zip(progress.best_outcome.or(outcome_of(&numbers(BEST_EVALUATION)?)));
            best.evaluations_since = progress.evaluations_since_best;
            best.weights = saved.tensors(BEST_WEIGHTS, &Device::cpu())?;
        }
        self.scaler = progress.loss_scaler;
        self.outcome = progress.outcome.or(outcome_of(&numbers(EVALUATION)?));
        let summary = &mut self.summary;
        (summary.steps, summary.skipped_steps) = (progress.steps, progress.skipped_steps);
        summary.stopped_early = progress.stopped_early;
        summary.parameters_without_gradient = progress.parameters_without_gradient;
        summary.losses = numbers(LOSSES)?;
        summary.evaluation_losses =
            numbers(EVALUATION_LOSSES)?.as_chunks().0.iter().map(|&[step, loss]| (step as usize, loss)).collect();
        Ok(())
    }
}

/// The metrics that the first release had, as it kept them.
fn numbers_of(outcome: Option<&Outcome>) -> Vec<f64> {
    let evaluation = outcome.map(|outcome| outcome.evaluation);
    evaluation.into_iter().flat_map(|one| [Some(one.loss), one.accuracy, one.rouge_l]).flatten().collect()
}

fn outcome_of(numbers: &[f64]) -> Option<Outcome> {
    let [loss, accuracy, rouge_l] = [0, 1, 2].map(|at| numbers.get(at).copied());
    Some(Evaluation { loss: loss?, accuracy, rouge_l, ..Evaluation::default() }.into())
}
