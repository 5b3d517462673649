//! The choices that make up a training run.

use singlet::optim::Schedule;

use crate::error::{Result, require};
use crate::metrics::Evaluation;

/// How to train. Start from [`Model::recipe`](crate::Model::recipe) and change what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recipe {
    /// How long to train.
    pub length: Span,
    /// The examples in one forward and backward pass.
    pub batch_size: usize,
    /// The passes whose gradients make one step. They are weighted by tokens, so the step equals the larger batch's.
    pub accumulate: usize,
    /// Whether each epoch has a new order of examples.
    pub shuffle: bool,
    /// The seed of that order and of dropout.
    pub seed: u64,
    /// The update rule.
    pub optimizer: OptimizerKind,
    /// The learning rate at its peak.
    pub learning_rate: f64,
    /// The weight decay. The default is PyTorch's: 0.01 for AdamW, and none for the others.
    pub weight_decay: Option<f64>,
    /// How the learning rate falls after the warm-up.
    pub schedule: Schedule,
    /// The steps over which the learning rate rises from zero.
    pub warmup: usize,
    /// The gradient norm to clip at.
    pub clip: Option<f64>,
    /// The probability of dropout.
    pub dropout: f64,
    /// How often to evaluate. The last step is always evaluated, if there is data to do it on.
    pub eval_every: Option<Span>,
    /// End with the weights that did best by this metric. Unless told otherwise, it evaluates every epoch.
    pub keep_best: Option<Metric>,
    /// Stop after this many evaluations in a row that do not improve `keep_best`, or else the loss.
    pub patience: Option<usize>,
}

/// A stretch of training.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Span {
    /// So many updates.
    Steps(usize),
    /// So many passes over the data.
    Epochs(usize),
}

/// An update rule, with PyTorch's defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptimizerKind {
    /// Adam with decoupled weight decay.
    AdamW,
    /// Adam.
    Adam,
    /// Plain stochastic gradient descent.
    Sgd,
}

/// A field of [`Evaluation`] to judge a model by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// The loss; lower is better.
    Loss,
    /// Exact match.
    Accuracy,
    /// ROUGE-L, for generated text.
    RougeL,
}

impl Span {
    pub(super) fn steps(self, steps_per_epoch: usize) -> usize {
        match self {
            Self::Steps(steps) => steps,
            Self::Epochs(epochs) => epochs.saturating_mul(steps_per_epoch),
        }
    }
}

impl Metric {
    /// The metric, signed so that more is better.
    pub(super) fn merit(self, evaluation: &Evaluation) -> f64 {
        match self {
            Self::Loss => -evaluation.loss,
            Self::Accuracy => evaluation.accuracy.unwrap_or(0.0),
            Self::RougeL => evaluation.rouge_l.unwrap_or(0.0),
        }
    }
}

impl Recipe {
    pub(crate) fn new(epochs: usize, batch_size: usize, dropout: f64) -> Self {
        Self {
            length: Span::Epochs(epochs),
            batch_size,
            accumulate: 1,
            shuffle: true,
            seed: 0,
            optimizer: OptimizerKind::AdamW,
            learning_rate: 1e-3,
            weight_decay: None,
            schedule: Schedule::Constant,
            warmup: 0,
            clip: None,
            dropout,
            eval_every: None,
            keep_best: None,
            patience: None,
        }
    }

    pub(super) fn decay(&self) -> f64 {
        self.weight_decay.unwrap_or(if self.optimizer == OptimizerKind::AdamW { 0.01 } else { 0.0 })
    }

    pub(super) fn check(&self) -> Result<()> {
        let counts = [
            ("the number of steps or epochs", Some(self.length.steps(1))),
            ("the batch size", Some(self.batch_size)),
            ("the number of batches to accumulate", Some(self.accumulate)),
            ("the interval between evaluations", self.eval_every.map(|span| span.steps(1))),
            ("the patience", self.patience),
        ];
        for (name, count) in counts {
            require(count != Some(0), format!("{name} must be at least 1"))?;
        }
        for (name, value) in [("learning rate", self.learning_rate), ("weight decay", self.decay())] {
            require(
                value.is_finite() && value >= 0.0,
                format!("the {name} must be finite and not negative, not {value}"),
            )?;
        }
        if let Some(clip) = self.clip {
            require(
                clip.is_finite() && clip > 0.0,
                format!("the norm to clip at must be finite and above 0, not {clip}"),
            )?;
        }
        require((0.0..1.0).contains(&self.dropout), format!("dropout must be from 0 to below 1, not {}", self.dropout))
    }
}
