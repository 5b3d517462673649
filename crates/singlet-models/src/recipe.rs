//! The choices that make up a training run.

use std::fmt;

use serde::{Deserialize, Serialize};
use singlet::optim::Schedule;

use crate::error::{Result, require};
use crate::metrics::Evaluation;

/// How to train. Start from [`Model::recipe`](crate::Model::recipe) and change what you need.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    #[serde(deserialize_with = "ScheduleName::deserialize")]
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
    /// Whether its defaults are already those of the run that it goes on with.
    #[serde(skip)]
    pub(crate) is_resumed: bool,
}

#[derive(Deserialize)]
#[serde(remote = "Schedule", rename_all = "lowercase")]
enum ScheduleName {
    Constant,
    Linear,
    Cosine,
}

/// A stretch of training.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Span {
    /// So many updates.
    Steps(usize),
    /// So many passes over the data.
    Epochs(usize),
}

/// An update rule, with PyTorch's defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Metric {
    /// The loss; lower is better.
    Loss,
    /// Exact match.
    Accuracy,
    /// ROUGE-L, for generated text.
    RougeL,
    /// The macro F1 of a classifier.
    F1,
}

impl Span {
    pub(crate) fn steps(self, steps_per_epoch: usize) -> usize {
        match self {
            Self::Steps(steps) => steps,
            Self::Epochs(epochs) => epochs.saturating_mul(steps_per_epoch),
        }
    }
}

impl Metric {
    /// The metric, signed so that more is better.
    pub(crate) fn merit(self, evaluation: &Evaluation) -> f64 {
        match self {
            Self::Loss => -evaluation.loss,
            Self::Accuracy => evaluation.accuracy.unwrap_or(0.0),
            Self::RougeL => evaluation.rouge_l.unwrap_or(0.0),
            Self::F1 => evaluation.f1.unwrap_or(0.0),
        }
    }
}

impl Recipe {
    pub(crate) fn new(epochs: usize, batch_size: usize, learning_rate: f64, dropout: f64) -> Self {
        Self {
            length: Span::Epochs(epochs),
            batch_size,
            accumulate: 1,
            shuffle: true,
            seed: 0,
            optimizer: OptimizerKind::AdamW,
            learning_rate,
            weight_decay: None,
            schedule: Schedule::Constant,
            warmup: 0,
            clip: None,
            dropout,
            eval_every: None,
            keep_best: None,
            patience: None,
            is_resumed: false,
        }
    }

    pub(crate) fn decay(&self) -> f64 {
        self.weight_decay.unwrap_or(if self.optimizer == OptimizerKind::AdamW { 0.01 } else { 0.0 })
    }

    pub(crate) fn check(&self) -> Result<()> {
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
                (value as f32).is_finite() && value >= 0.0,
                format!("the {name} must be finite in f32 and not negative, not {value:e}"),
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

/// The choices that decide how the weights change, on one line.
impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { optimizer, learning_rate, schedule, batch_size, dropout, seed, .. } = self;
        let schedule = format!("{schedule:?}").to_lowercase();
        write!(f, "{optimizer:?}, lr {learning_rate} ({schedule}")?;
        if self.warmup > 0 {
            write!(f, ", after {} steps of warm-up", self.warmup)?;
        }
        write!(f, "), weight decay {}, ", self.decay())?;
        if let Some(clip) = self.clip {
            write!(f, "clip {clip}, ")?;
        }
        write!(f, "dropout {dropout}, batch size {batch_size}")?;
        if self.accumulate > 1 {
            write!(f, " x {}", self.accumulate)?;
        }
        write!(f, ", {}, seed {seed}", self.length)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Steps(steps) => write!(f, "{steps} step(s)"),
            Self::Epochs(epochs) => write!(f, "{epochs} epoch(s)"),
        }
    }
}
