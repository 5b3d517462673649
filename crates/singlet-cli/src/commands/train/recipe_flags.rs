//! The flags that overrule a recipe.

use clap::{Args, ValueEnum};
use singlet_models::{Metric, OptimizerKind, Recipe, Schedule, Span};

use crate::options::positive;

/// None has a default here: what is not given comes from the model or, on resuming, from the checkpoint.
#[derive(Args)]
pub struct RecipeFlags {
    /// Train for this many updates
    #[arg(long, value_name = "N", value_parser = positive, conflicts_with = "epochs")]
    steps: Option<usize>,
    /// Train for this many passes over the data [default: 3; pointer-generator: 60]
    #[arg(long, value_name = "N", value_parser = positive)]
    epochs: Option<usize>,
    /// Examples in one forward and backward pass [default: 8; small transformer: 16; pointer-generator: 32]
    #[arg(long, value_name = "N", value_parser = positive)]
    batch_size: Option<usize>,
    /// Batches to one update, weighted by tokens so that it equals the larger batch [default: 1]
    #[arg(long, value_name = "N", value_parser = positive)]
    accumulate: Option<usize>,
    /// Take the rows in file order
    #[arg(long)]
    no_shuffle: bool,
    /// Seeds the initial weights, the order of the rows and dropout [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The update rule [default: adamw]
    #[arg(long, ignore_case = true)]
    optimizer: Option<OptimizerName>,
    /// The learning rate [default: one that suits the model's family and size, or LoRA]
    #[arg(long, alias = "learning-rate", value_name = "RATE")]
    lr: Option<f64>,
    /// How fast the weights shrink towards zero [default: 0.01 for adamw, or else 0]
    #[arg(long, value_name = "RATE")]
    weight_decay: Option<f64>,
    /// How the learning rate falls after the warm-up [default: constant]
    #[arg(long)]
    schedule: Option<ScheduleName>,
    /// Steps over which the learning rate rises from zero [default: 0]
    #[arg(long, value_name = "STEPS")]
    warmup: Option<usize>,
    /// Clip the gradients to this norm
    #[arg(long, value_name = "NORM")]
    clip: Option<f64>,
    /// The probability of dropping an activation in training [default: the model's own]
    #[arg(long, value_name = "PROBABILITY")]
    dropout: Option<f64>,
    /// Evaluate every N steps or every epoch, and not only at the end
    #[arg(long, value_name = "N|epoch", value_parser = interval)]
    eval_every: Option<Span>,
    /// End with, and save, the model that evaluated best by this metric
    #[arg(long, value_name = "METRIC")]
    keep_best: Option<MetricName>,
    /// Stop after N evaluations in a row without improvement in that metric, or else in eval_loss
    #[arg(long, value_name = "N", value_parser = positive)]
    patience: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OptimizerName {
    Adamw,
    Adam,
    Sgd,
}

#[derive(Clone, Copy, ValueEnum)]
enum ScheduleName {
    Constant,
    Linear,
    Cosine,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum MetricName {
    #[value(aliases = ["loss", "eval-loss"])]
    EvalLoss,
    Accuracy,
    #[value(alias = "rouge-l")]
    RougeL,
    F1,
}

fn interval(text: &str) -> Result<Span, &'static str> {
    match text {
        "epoch" => Ok(Span::Epochs(1)),
        _ => positive(text).map(Span::Steps).map_err(|_| "expected a number of steps, or `epoch`"),
    }
}

impl RecipeFlags {
    /// The `recipe`, overruled by the flags.
    pub fn apply(&self, mut recipe: Recipe) -> Recipe {
        let optimizer = self.optimizer.map(|name| match name {
            OptimizerName::Adamw => OptimizerKind::AdamW,
            OptimizerName::Adam => OptimizerKind::Adam,
            OptimizerName::Sgd => OptimizerKind::Sgd,
        });
        let schedule = self.schedule.map(|name| match name {
            ScheduleName::Constant => Schedule::Constant,
            ScheduleName::Linear => Schedule::Linear,
            ScheduleName::Cosine => Schedule::Cosine,
        });
        let keep_best = self.keep_best.map(|name| match name {
            MetricName::EvalLoss => Metric::Loss,
            MetricName::Accuracy => Metric::Accuracy,
            MetricName::RougeL => Metric::RougeL,
            MetricName::F1 => Metric::F1,
        });
        recipe.length = self.steps.map(Span::Steps).or(self.epochs.map(Span::Epochs)).unwrap_or(recipe.length);
        recipe.batch_size = self.batch_size.unwrap_or(recipe.batch_size);
        recipe.accumulate = self.accumulate.unwrap_or(recipe.accumulate);
        recipe.shuffle &= !self.no_shuffle;
        recipe.seed = self.seed.unwrap_or(recipe.seed);
        recipe.optimizer = optimizer.unwrap_or(recipe.optimizer);
        recipe.learning_rate = self.lr.unwrap_or(recipe.learning_rate);
        recipe.weight_decay = self.weight_decay.or(recipe.weight_decay);
        recipe.schedule = schedule.unwrap_or(recipe.schedule);
        recipe.warmup = self.warmup.unwrap_or(recipe.warmup);
        recipe.clip = self.clip.or(recipe.clip);
        recipe.dropout = self.dropout.unwrap_or(recipe.dropout);
        recipe.eval_every = self.eval_every.or(recipe.eval_every);
        recipe.keep_best = keep_best.or(recipe.keep_best);
        recipe.patience = self.patience.or(recipe.patience);
        recipe
    }
}
