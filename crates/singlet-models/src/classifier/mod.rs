//! The default model: a small transformer over words that learns to classify from scratch.

mod network;
mod vocabulary;

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use singlet::nn::Module;
use singlet::{Device, Tensor, Variable};

use self::network::Network;
use self::vocabulary::{UNKNOWN, Vocabulary};
use crate::architecture::{Architecture, Encoded, Prediction, Task, Tokens};
use crate::data::Example;
use crate::error::{Result, require};
use crate::files::{CONFIG, Source, Staging, Weights};
use crate::generate::{Search, read_scores};
use crate::train::Recipe;

pub(crate) const MODEL_TYPE: &str = "singlet-classifier";
const VOCABULARY: &str = "words.json";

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

#[derive(Serialize, Deserialize)]
struct Config {
    model_type: String,
    #[serde(flatten)]
    size: ClassifierSize,
    labels: Vec<String>,
}

pub(crate) struct Classifier {
    config: Config,
    classes: HashMap<String, i32>,
    vocabulary: Vocabulary,
    network: Network,
}

impl Classifier {
    pub fn new(examples: &[Example], size: ClassifierSize, device: &Device) -> Result<Self> {
        size.check()?;
        let labels: BTreeSet<&str> = examples.iter().filter_map(|example| example.target.as_deref()).collect();
        require(labels.len() >= 2, format!("a classifier needs at least 2 labels, and the data has {}", labels.len()))?;
        warn_of_doubtful_labels(&labels, examples.len());

        let vocabulary = Vocabulary::learn(examples.iter().map(|example| example.text.as_str()));
        let network = Network::new(size, vocabulary.len(), labels.len(), device)?;
        let config =
            Config { model_type: MODEL_TYPE.into(), size, labels: labels.into_iter().map(Into::into).collect() };
        Ok(Self::assemble(config, vocabulary, network))
    }

    pub fn load(source: &Source, device: &Device) -> Result<Self> {
        let config: Config = source.json(CONFIG)?;
        config.size.check().map_err(|error| source.error(format!("in {CONFIG}, {error}")))?;
        if config.labels.len() < 2 || BTreeSet::from_iter(&config.labels).len() < config.labels.len() {
            return Err(source.error(format!("in {CONFIG}, `labels` must be at least 2 and all different")));
        }
        let vocabulary: Vocabulary = source.json(VOCABULARY)?;
        let weights = Weights::open(source, device)?;
        Network::check_sizes(&weights, config.size, vocabulary.len(), config.labels.len())?;
        let network = Network::new(config.size, vocabulary.len(), config.labels.len(), device)?;
        // The random weights are only recorded so far, and are replaced before they are ever drawn.
        for (name, variable) in network.named_parameters() {
            variable.assign(&weights.tensor(&name, variable.value().shape())?)?;
        }
        Ok(Self::assemble(config, vocabulary, network))
    }

    fn assemble(config: Config, vocabulary: Vocabulary, network: Network) -> Self {
        Self { classes: config.labels.iter().cloned().zip(0..).collect(), config, vocabulary, network }
    }

    fn logits(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        self.network.forward(&batch.iter().map(|row| &row.source.ids).collect::<Vec<_>>(), dropout)
    }
}

impl Architecture for Classifier {
    fn task(&self) -> Task {
        Task::Classify
    }

    fn recipe(&self) -> Recipe {
        Recipe::new(3, 16, 0.1)
    }

    fn named_parameters(&self) -> Vec<(String, Variable)> {
        self.network.named_parameters()
    }

    fn encode_text(&self, text: &str, limit: usize) -> Result<Tokens> {
        let mut ids: Vec<i32> = self.vocabulary.encode(text).collect();
        let truncated = ids.len() > limit;
        ids.resize(ids.len().clamp(1, limit), UNKNOWN);
        Ok(Tokens { ids, truncated })
    }

    fn encode_target(&self, target: &str, _: usize) -> Result<Tokens> {
        Ok(Tokens { ids: self.classes.get(target).copied().into_iter().collect(), truncated: false })
    }

    fn loss(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        let logits = self.logits(batch, dropout)?;
        let classes: Vec<i32> = batch.iter().map(|row| row.target.ids[0]).collect();
        Ok(logits.cross_entropy(&Tensor::from_slice(&classes, &[batch.len()], logits.device())?)?)
    }

    fn predict(&self, batch: &[&Encoded], _: Search) -> Result<Vec<Prediction>> {
        let probabilities = read_scores(&self.logits(batch, 0.0)?.softmax(-1)?)?;
        let likeliest = |row: &[f32]| {
            let class = (0..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best });
            Prediction { text: self.config.labels[class].clone(), score: row[class].into(), cut_off: false }
        };
        Ok(probabilities.chunks(self.config.labels.len()).map(likeliest).collect())
    }

    fn describe(&self, folder: &mut Staging, _: usize) -> Result<()> {
        folder.write_json(CONFIG, &self.config)?;
        folder.write_json(VOCABULARY, &self.vocabulary)
    }
}

fn warn_of_doubtful_labels(labels: &BTreeSet<&str>, rows: usize) {
    if labels.len() >= 20 && labels.len() * 2 > rows {
        tracing::warn!(
            "{rows} rows have {} different targets, and each is taken as a label; to generate text, use a T5 model",
            labels.len()
        );
    }
}
