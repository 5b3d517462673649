//! The default model: a small transformer over words that learns to classify from scratch.

mod network;
mod vocabulary;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use singlet::nn::{Module, Visitor};
use singlet::{Device, Tensor};

use self::network::Network;
use self::vocabulary::{UNKNOWN, Vocabulary};
use crate::architecture::{AdapterLayout, Architecture, HEAD};
use crate::batch::Objective;
use crate::data::Example;
use crate::encoded::{Encoded, Target, Tokens};
use crate::error::{Result, require};
use crate::files::{CONFIG, Pretrained, Staging, Weights};
use crate::generate::Search;
use crate::outputs::Outputs;
use crate::purpose::Purpose;
use crate::recipe::Recipe;
use crate::task::{Prediction, Task};

pub(crate) const MODEL_TYPE: &str = "singlet-classifier";

/// The sizes of [`Model::classifier`](crate::Model::classifier).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassifierSize {
    /// The width of the word embeddings and of each layer's output. The default is 64.
    pub embedding_size: usize,
    /// The width inside each feed-forward block. The default is 128.
    pub hidden_size: usize,
    /// The number of layers. The default is 2.
    pub layers: usize,
}

impl Default for ClassifierSize {
    fn default() -> Self {
        Self { embedding_size: 64, hidden_size: 128, layers: 2 }
    }
}

impl ClassifierSize {
    fn check(&self) -> Result<()> {
        let limits = [
            ("embedding size", self.embedding_size, 8192),
            ("hidden size", self.hidden_size, 32768),
            ("number of layers", self.layers, 64),
        ];
        limits.into_iter().try_for_each(|(name, size, most)| {
            require((1..=most).contains(&size), format!("the {name} must be from 1 to {most}, not {size}"))
        })
    }
}

/// The keys of `config.json` that describe the head. An adapter has its own.
#[derive(Deserialize)]
struct HeadConfig {
    labels: Vec<String>,
    #[serde(default)]
    problem_type: Value,
    scale: Option<f64>,
}

pub(crate) struct Classifier {
    size: ClassifierSize,
    outputs: Outputs,
    vocabulary: Vocabulary,
    network: Network,
}

/// The task of a saved one.
pub(crate) fn task_of(files: &Pretrained) -> Task {
    Outputs::task_of(&files.config["problem_type"], 2)
}

impl Classifier {
    pub fn new(purpose: &Purpose, size: ClassifierSize, device: &Device) -> Result<Self> {
        size.check()?;
        let outputs = purpose.learn(purpose.task(None))?;
        let vocabulary = Vocabulary::learn(purpose.examples.iter().map(|example| example.text.as_str()))?;
        let network = Network::new(size, vocabulary.len(), outputs.len(), device)?;
        network.shift_outputs(outputs.initial_bias(purpose.examples))?;
        Ok(Self { size, outputs, vocabulary, network })
    }

    /// Loads a saved one. Given a `purpose`, its head gains the labels that it lacks, or is replaced for another task.
    pub fn load(files: &Pretrained, purpose: Option<&Purpose>, device: &Device) -> Result<Self> {
        let size: ClassifierSize =
            files.parse_config(|size: &mut ClassifierSize| size.check().err().map(|error| error.to_string()))?;
        let refuse = |cause: &dyn ToString| files.source.error(format!("in {CONFIG}, {}", cause.to_string()));
        let head = HeadConfig::deserialize(&files.config).map_err(|error| refuse(&error))?;
        let mut outputs =
            Outputs::new(Outputs::task_of(&head.problem_type, 2), head.labels).map_err(|cause| refuse(&cause))?;
        outputs.scale = head.scale.unwrap_or(1.0);

        let (vocabulary, weights) = (Vocabulary::read(&files.source)?, Weights::open(files, device)?);
        Network::check_sizes(&weights, size, vocabulary.len(), outputs.len())?;
        let mut network = Network::new(size, vocabulary.len(), outputs.len(), device)?;
        weights.fill(&network)?;

        if let Some(purpose) = purpose.filter(|purpose| !purpose.is_first_release) {
            let task = purpose.task(Some(&outputs));
            if let Some(extended) = purpose.extend(&outputs, task) {
                network.resize_head(outputs.len(), extended.len())?;
                outputs = extended;
            } else {
                tracing::warn!(
                    "the model's {} head does not suit this run, and gives way to a new one",
                    outputs.task()
                );
                outputs = purpose.learn(task)?;
                network.resize_head(0, outputs.len())?;
                network.shift_outputs(outputs.initial_bias(purpose.examples))?;
            }
        }
        Ok(Self { size, outputs, vocabulary, network })
    }

    fn head_config(&self) -> Map<String, Value> {
        let outputs = &self.outputs;
        let keys = [
            ("labels", json!(outputs.names())),
            ("problem_type", outputs.problem_type()),
            ("scale", json!(outputs.scale)),
        ];
        keys.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }

    fn upload(&self, batch: &[&Encoded]) -> Result<[Tensor; 3]> {
        self.network.upload(&batch.iter().map(|row| &row.source.ids).collect::<Vec<_>>())
    }
}

impl Module for Classifier {
    fn visit(&self, visitor: &mut Visitor) {
        self.network.visit(visitor);
    }
}

impl Architecture for Classifier {
    fn task(&self) -> Task {
        self.outputs.task()
    }

    fn recipe(&self, _: bool) -> Recipe {
        Recipe::new(3, 16, 1e-3, 0.1)
    }

    fn outputs(&self) -> Option<&Outputs> {
        Some(&self.outputs)
    }

    fn set_recompute(&mut self, recomputes: bool) -> Result<()> {
        self.network.recomputes = recomputes;
        Ok(())
    }

    fn encode_input(&self, example: &Example, limit: usize) -> Result<Encoded> {
        let mut ids: Vec<i32> = self.vocabulary.encode(&example.text).take(limit.saturating_add(1)).collect();
        let truncated = ids.len() > limit;
        ids.resize(ids.len().clamp(1, limit), UNKNOWN);
        Ok(Tokens { ids, truncated }.into())
    }

    fn encode_target(&self, target: &str, _: usize) -> Result<Target> {
        self.outputs.encode(target)
    }

    fn objective<'a>(&'a self, batch: &'a [&Encoded], dropout: f64) -> Result<Objective<'a>> {
        let [ids, mask, positions] = self.upload(batch)?;
        let targets = self.outputs.targets(batch, ids.device())?;
        Ok(Objective::new([ids, mask, positions, targets], move |[ids, mask, positions, targets]| {
            self.outputs.loss(&self.network.forward([ids, mask, positions], dropout)?, &targets)
        }))
    }

    fn predict(&self, batch: &[&Encoded], _: Search) -> Result<Vec<Prediction>> {
        self.outputs.predict(&self.network.forward(self.upload(batch)?, 0.0)?)
    }

    fn is_in_head(&self, name: &str) -> bool {
        name.split('.').next() == Some(HEAD)
    }

    fn adapter_layout(&self) -> Result<AdapterLayout> {
        let head = self.state().into_iter().filter(|(name, _)| self.is_in_head(name)).collect();
        Ok(AdapterLayout { head_modules: &[HEAD], head, config: self.head_config(), ..AdapterLayout::default() })
    }

    fn write_config(&self, folder: &mut Staging) -> Result<()> {
        let mut config = json!(self.size);
        config["model_type"] = MODEL_TYPE.into();
        self.head_config().into_iter().for_each(|(key, value)| config[key] = value);
        folder.write_json(CONFIG, &config)?;
        self.vocabulary.save(folder)
    }
}
