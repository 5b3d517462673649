//! `train`'s flags, and the settings that they make.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use singlet::Device;
use singlet_models::data::Example;
use singlet_models::{
    ClassifierSize, Metric, Model, OptimizerKind, PointerGeneratorSize, Preprocessing, Recipe, Schedule, Span, Task,
};

use crate::options::{ColumnFlags, PrecisionFlag, positive};
use crate::terminal::BadInput;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Flags {
    /// A folder, a name on the Hugging Face Hub, or pointer-generator [default: a small transformer, trained from scratch]
    #[arg(long, value_name = "NAME|DIR", help_heading = "Model")]
    pub model: Option<PathBuf>,
    /// [default: what the model suits]
    #[arg(long, help_heading = "Model")]
    task: Option<TaskName>,
    /// The width of the embeddings of a model trained from scratch [default: 64; pointer-generator: 300]
    #[arg(long, value_name = "N", value_parser = positive, help_heading = "Model")]
    embedding_size: Option<usize>,
    /// The width of its feed-forward blocks or LSTMs [default: 128; pointer-generator: 100]
    #[arg(long, value_name = "N", value_parser = positive, help_heading = "Model")]
    hidden_size: Option<usize>,
    /// Freeze the model, and train adapters of this rank beside its linear layers
    #[arg(long, value_name = "RANK", value_parser = positive, help_heading = "Model")]
    pub lora: Option<usize>,
    /// Compute each layer's activations again in the backward pass, to save memory
    #[arg(long, help_heading = "Model")]
    pub recompute: bool,
    #[command(flatten, next_help_heading = "Model")]
    pub precision: PrecisionFlag,

    #[command(flatten, next_help_heading = "Data")]
    pub data: DataFlags,
    #[command(flatten, next_help_heading = "Training")]
    pub recipe: RecipeFlags,
    #[command(flatten, next_help_heading = "Output")]
    pub output: OutputFlags,
}

#[derive(Args)]
pub struct DataFlags {
    /// A CSV, TSV or JSON Lines file to train on [default: the embedded banking sample]
    #[arg(long, value_name = "FILE")]
    pub data: Option<PathBuf>,
    /// A file to evaluate on [default: none with --data, or else the sample's test rows]
    #[arg(long, value_name = "FILE")]
    pub eval: Option<PathBuf>,
    #[command(flatten)]
    pub columns: ColumnFlags,
    /// Put this before every text; saved with the model
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Truncate texts to this many tokens; saved with the model [default: 512]
    #[arg(long, value_name = "N", value_parser = positive)]
    max_length: Option<usize>,
    /// Truncate targets to this many tokens; saved with the model [default: 128]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub max_target_length: Option<usize>,
}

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
    /// Batches to one update, weighted by tokens so that it equals the larger batch
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = 1)]
    accumulate: usize,
    /// Take the rows in file order
    #[arg(long)]
    no_shuffle: bool,
    /// Seeds the initial weights, the order of the rows and dropout
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// The update rule
    #[arg(long, default_value = "adamw", ignore_case = true)]
    optimizer: OptimizerName,
    /// The learning rate [default: 0.001]
    #[arg(long, alias = "learning-rate", value_name = "RATE")]
    lr: Option<f64>,
    /// [default: 0.01 for adamw, or else 0]
    #[arg(long, value_name = "RATE")]
    weight_decay: Option<f64>,
    /// How the learning rate falls after the warm-up
    #[arg(long, default_value = "constant")]
    schedule: ScheduleName,
    /// Steps over which the learning rate rises from zero
    #[arg(long, value_name = "STEPS", default_value_t = 0)]
    warmup: usize,
    /// Clip the gradients to this norm
    #[arg(long, value_name = "NORM")]
    clip: Option<f64>,
    /// [default: the model's own]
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

#[derive(Args)]
pub struct OutputFlags {
    /// Save the model, and a checkpoint to resume from, in this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Write the checkpoint every N steps [default: every ten minutes]
    #[arg(long, value_name = "N", requires = "out")]
    pub save_every: Option<NonZeroUsize>,
    /// Go on from the checkpoint in --out, or start afresh if there is none
    #[arg(long, requires = "out")]
    pub resume: bool,
    /// Replace a model or a checkpoint that is already in --out
    #[arg(long, requires = "out")]
    pub overwrite: bool,
    /// Write one JSON line for each step
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Print the summary as one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum TaskName {
    Seq2seq,
    Classify,
    Causal,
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
}

fn interval(text: &str) -> Result<Span, &'static str> {
    match text {
        "epoch" => Ok(Span::Epochs(1)),
        _ => positive(text).map(Span::Steps).map_err(|_| "expected a number of steps, or `epoch`"),
    }
}

impl Flags {
    pub fn task(&self) -> Option<Task> {
        self.task.map(|task| match task {
            TaskName::Seq2seq => Task::Seq2Seq,
            TaskName::Classify => Task::Classify,
            TaskName::Causal => Task::Causal,
        })
    }

    /// The folder or the name of the model, unless it is trained from scratch.
    pub fn pretrained(&self) -> Option<&Path> {
        self.model.as_deref().filter(|name| name.as_os_str() != "pointer-generator")
    }

    /// Builds or loads the model that is to learn `examples`.
    pub fn open_model(&self, examples: &[Example], device: &Device) -> anyhow::Result<Model> {
        let resize = |embedding: &mut usize, hidden: &mut usize| {
            (*embedding, *hidden) = (self.embedding_size.unwrap_or(*embedding), self.hidden_size.unwrap_or(*hidden));
        };
        Ok(match &self.model {
            None => {
                let mut size = ClassifierSize::default();
                resize(&mut size.embedding_size, &mut size.hidden_size);
                Model::classifier(examples, size, device)?
            }
            Some(_) if self.pretrained().is_none() => {
                let mut size = PointerGeneratorSize::default();
                resize(&mut size.embedding_size, &mut size.hidden_size);
                Model::pointer_generator(examples, size, device)?
            }
            Some(_) if self.embedding_size.or(self.hidden_size).is_some() => {
                let cause = "--embedding-size and --hidden-size cannot be used with a model that is already trained";
                anyhow::bail!(BadInput(cause.into()))
            }
            Some(name) => Model::load_for(name, examples, device)?,
        })
    }
}

impl DataFlags {
    /// The model's `preprocessing`, overruled by the flags.
    pub fn apply(&self, mut preprocessing: Preprocessing) -> Preprocessing {
        preprocessing.prefix = self.prefix.clone().unwrap_or(preprocessing.prefix);
        preprocessing.max_length = self.max_length.unwrap_or(preprocessing.max_length);
        preprocessing.max_target_length = self.max_target_length.unwrap_or(preprocessing.max_target_length);
        preprocessing
    }
}

impl RecipeFlags {
    /// The model's `recipe`, overruled by the flags.
    pub fn apply(&self, mut recipe: Recipe) -> Recipe {
        recipe.length = self.steps.map(Span::Steps).or(self.epochs.map(Span::Epochs)).unwrap_or(recipe.length);
        recipe.batch_size = self.batch_size.unwrap_or(recipe.batch_size);
        recipe.accumulate = self.accumulate;
        recipe.shuffle = !self.no_shuffle;
        recipe.seed = self.seed;
        recipe.optimizer = match self.optimizer {
            OptimizerName::Adamw => OptimizerKind::AdamW,
            OptimizerName::Adam => OptimizerKind::Adam,
            OptimizerName::Sgd => OptimizerKind::Sgd,
        };
        recipe.learning_rate = self.lr.unwrap_or(recipe.learning_rate);
        recipe.weight_decay = self.weight_decay;
        recipe.schedule = match self.schedule {
            ScheduleName::Constant => Schedule::Constant,
            ScheduleName::Linear => Schedule::Linear,
            ScheduleName::Cosine => Schedule::Cosine,
        };
        recipe.warmup = self.warmup;
        recipe.clip = self.clip;
        recipe.dropout = self.dropout.unwrap_or(recipe.dropout);
        recipe.eval_every = self.eval_every;
        recipe.keep_best = self.keep_best.map(|metric| match metric {
            MetricName::EvalLoss => Metric::Loss,
            MetricName::Accuracy => Metric::Accuracy,
            MetricName::RougeL => Metric::RougeL,
        });
        recipe.patience = self.patience;
        recipe
    }
}
