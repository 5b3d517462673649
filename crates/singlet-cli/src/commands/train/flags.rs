//! `train`'s flags, and the settings that they make.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use singlet::Device;
use singlet_models::data::Example;
use singlet_models::{
    ClassifierSize, Head, HeadOptions, LoraOptions, Model, PointerGeneratorSize, Preprocessing, Task,
};

use super::recipe_flags::RecipeFlags;
use crate::options::{ColumnFlags, PrecisionFlag, positive};
use crate::terminal::BadInput;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Flags {
    /// A model's or an adapter's folder, a name on the Hugging Face Hub, or pointer-generator [default: a small transformer, trained from scratch]
    #[arg(long, value_name = "NAME|DIR", help_heading = "Model")]
    pub model: Option<PathBuf>,
    /// What the model is to make of a text [default: what the model suits]
    #[arg(long, help_heading = "Model")]
    task: Option<TaskName>,
    /// An encoder's head: linear, or the standard one of transformers, to train it further there [default: the model's own, or else linear]
    #[arg(long, help_heading = "Model")]
    head: Option<HeadName>,
    /// The width of the embeddings of a model trained from scratch [default: 64; pointer-generator: 300]
    #[arg(long, value_name = "N", value_parser = positive, help_heading = "Model")]
    embedding_size: Option<usize>,
    /// The width of its feed-forward blocks or LSTMs [default: 128; pointer-generator: 100]
    #[arg(long, value_name = "N", value_parser = positive, help_heading = "Model")]
    hidden_size: Option<usize>,
    #[command(flatten, next_help_heading = "Model")]
    pub lora: LoraFlags,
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
pub struct LoraFlags {
    /// Freeze the model, and train adapters of this rank beside its linear layers
    #[arg(id = "lora", long, value_name = "RANK", value_parser = positive)]
    pub rank: Option<usize>,
    /// Scale the adapters' updates by this over the rank [default: twice the rank]
    #[arg(long, value_name = "ALPHA", requires = "lora")]
    lora_alpha: Option<f64>,
    /// The layers to adapt, by the ends of their names, such as q_proj,v_proj [default: all linear layers]
    #[arg(long, alias = "lora-target-modules", value_name = "NAMES", value_delimiter = ',', requires = "lora")]
    lora_targets: Vec<String>,
}

#[derive(Args)]
pub struct DataFlags {
    /// A CSV, TSV, JSON, JSON Lines or Parquet file to train on [default: the embedded banking sample]
    #[arg(long, value_name = "FILE")]
    pub data: Option<PathBuf>,
    /// A file to evaluate on [default: none with --data, or else the sample's test rows]
    #[arg(long, value_name = "FILE")]
    pub eval: Option<PathBuf>,
    /// Evaluate on this share of the data, such as 0.1, and train on the rest
    #[arg(long, value_name = "FRACTION", conflicts_with = "eval")]
    pub eval_split: Option<f64>,
    #[command(flatten)]
    pub columns: ColumnFlags,
    /// Put this before every text; saved with the model
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Truncate texts to this many tokens; saved with the model [default: 512, or as many as the model takes]
    #[arg(long, value_name = "N", value_parser = positive)]
    max_length: Option<usize>,
    /// Truncate targets to this many tokens; saved with the model [default: 128]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub max_target_length: Option<usize>,
}

#[derive(Args)]
pub struct OutputFlags {
    /// Save the model, and a checkpoint to resume from, in this folder
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Save the LoRA adapter alone in --out, without the merged model
    #[arg(long, requires = "out", requires = "lora")]
    pub adapter_only: bool,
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
    Regression,
    #[value(aliases = ["multilabel", "multi_label"])]
    MultiLabel,
}

#[derive(Clone, Copy, ValueEnum)]
enum HeadName {
    Linear,
    Standard,
}

impl Flags {
    pub fn task(&self) -> Option<Task> {
        self.task.map(|task| match task {
            TaskName::Seq2seq => Task::Seq2Seq,
            TaskName::Classify => Task::Classify,
            TaskName::Causal => Task::Causal,
            TaskName::Regression => Task::Regression,
            TaskName::MultiLabel => Task::MultiLabel,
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
        let mut options = HeadOptions::default();
        options.task = self.task();
        options.head = self.head.map(|head| match head {
            HeadName::Linear => Head::Linear,
            HeadName::Standard => Head::Standard,
        });
        Ok(match &self.model {
            None => {
                let mut size = ClassifierSize::default();
                resize(&mut size.embedding_size, &mut size.hidden_size);
                Model::classifier_with(examples, size, options, device)?
            }
            Some(_) if self.pretrained().is_none() => {
                anyhow::ensure!(
                    options.head.is_none() && options.task.is_none_or(|task| task == Task::Seq2Seq),
                    BadInput("`pointer-generator` is a model for --task seq2seq, and has no choice of --head".into())
                );
                let mut size = PointerGeneratorSize::default();
                resize(&mut size.embedding_size, &mut size.hidden_size);
                Model::pointer_generator(examples, size, device)?
            }
            Some(_) if self.embedding_size.or(self.hidden_size).is_some() => {
                let cause = "--embedding-size and --hidden-size cannot be used with a model that is already trained";
                anyhow::bail!(BadInput(cause.into()))
            }
            Some(name) => Model::load_with(name, examples, options, device)?,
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

impl LoraFlags {
    pub fn options(&self) -> Option<LoraOptions> {
        let mut options = LoraOptions::new(self.rank?);
        options.alpha = self.lora_alpha;
        options.targets = self.lora_targets.iter().map(|target| target.trim().into()).collect();
        Some(options)
    }
}
