//! A trainer's state in a checkpoint.
//!
//! The order of the rows and the dropout masks follow from the seed and the step, so the count of steps is all that is
//! kept of them. Floats go in tensors, which keep every bit.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use singlet::checkpoint::{Reader, Writer};
use singlet::optim::LossScaler;
use singlet::{Device, Tensor};

use super::Trainer;
use super::identity::Identity;
use crate::error::{Error, Result, require};
use crate::files::blame_file;
use crate::metrics::Evaluation;

const IDENTITY: &str = "identity";
const PROGRESS: &str = "progress";
const BEST_WEIGHTS: &str = "best";
const HISTORY: &str = "history";

const LOSSES: &str = "losses";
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
}

impl Trainer<'_> {
    /// Every rank takes part, and the first writes the file.
    pub(super) fn save_checkpoint(&mut self, path: &Path, identity: &Identity) -> Result<()> {
        self.recorded = None;
        let (summary, best) = (&self.summary, self.best.as_ref());
        let leader = best.and_then(|best| best.leader);
        let progress = Progress {
            steps: summary.steps,
            skipped_steps: summary.skipped_steps,
            stopped_early: summary.stopped_early,
            parameters_without_gradient: summary.parameters_without_gradient.clone(),
            loss_scaler: self.scaler.clone(),
            best_step: leader.map(|(step, _)| step),
            evaluations_since_best: best.map_or(0, |best| best.evaluations_since),
            device: self.device.name().into(),
        };
        let mut history = BTreeMap::new();
        for (name, numbers) in [
            (LOSSES, summary.losses.clone()),
            (EVALUATION, numbers_of(summary.evaluation)),
            (BEST_EVALUATION, numbers_of(leader.map(|(_, evaluation)| evaluation))),
        ] {
            history.insert(name.to_owned(), Tensor::from_slice(&numbers, &[numbers.len()], &Device::cpu())?);
        }
        let writer = Writer::new(self.model, &self.optimizer)?
            .value(IDENTITY, identity)?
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
        let earlier: Identity = saved.value(IDENTITY).map_err(blame_file)?;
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
        if progress.device != self.device.name() {
            tracing::info!("that was written on {}, whose rounding may differ from this device's", progress.device);
        }
        self.restore(&saved, progress).map_err(blame_file)?;
        if self.summary.losses.len() != done {
            return Err(Error::model_file(path, "it does not have the loss of each of its steps"));
        }
        if done == total && self.summary.evaluation.is_none() {
            self.summary.evaluation = self.evaluate()?;
        }
        Ok(self.device.synchronize()?)
    }

    fn restore(&mut self, saved: &Reader, progress: Progress) -> singlet::Result<()> {
        saved.restore(self.model, &mut self.optimizer)?;
        let history = saved.tensors(HISTORY, &Device::cpu())?;
        let numbers = |name: &str| history.get(name).map_or(Ok(Vec::new()), Tensor::to_vec::<f64>);
        if let Some(best) = &mut self.best {
            best.leader = progress.best_step.zip(evaluation_of(&numbers(BEST_EVALUATION)?));
            best.evaluations_since = progress.evaluations_since_best;
            best.weights = saved.tensors(BEST_WEIGHTS, &Device::cpu())?;
        }
        self.scaler = progress.loss_scaler;
        let summary = &mut self.summary;
        (summary.steps, summary.skipped_steps) = (progress.steps, progress.skipped_steps);
        summary.stopped_early = progress.stopped_early;
        summary.parameters_without_gradient = progress.parameters_without_gradient;
        (summary.losses, summary.evaluation) = (numbers(LOSSES)?, evaluation_of(&numbers(EVALUATION)?));
        Ok(())
    }
}

fn numbers_of(evaluation: Option<Evaluation>) -> Vec<f64> {
    evaluation.into_iter().flat_map(|one| [Some(one.loss), one.accuracy, one.rouge_l]).flatten().collect()
}

fn evaluation_of(numbers: &[f64]) -> Option<Evaluation> {
    let [loss, accuracy, rouge_l] = [0, 1, 2].map(|at| numbers.get(at).copied());
    Some(Evaluation { loss: loss?, accuracy, rouge_l })
}
