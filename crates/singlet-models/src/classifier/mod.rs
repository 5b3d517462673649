//! The default model: a small transformer over words that learns to classify from scratch.

mod network;
mod vocabulary;

use serde::{Deserialize, Serialize};
use singlet::nn::{Module, Visitor};
use singlet::{Device, Tensor};

use self::network::Network;
use self::vocabulary::{UNKNOWN, Vocabulary};
use crate::architecture::{Architecture, Encoded, Prediction, Task, Tokens};
use crate::classes::{Classes, classification_loss};
use crate::data::Example;
use crate::error::{Result, require};
use crate::files::{CONFIG, Source, Staging, Weights};
use crate::generate::Search;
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
    labels: Classes,
}

pub(crate) struct Classifier {
    config: Config,
    vocabulary: Vocabulary,
    network: Network,
}

impl Classifier {
    pub fn new(examples: &[Example], size: ClassifierSize, device: &Device) -> Result<Self> {
        size.check()?;
        let labels = Classes::learn(examples)?;
        let vocabulary = Vocabulary::learn(examples.iter().map(|example| example.text.as_str()));
        let network = Network::new(size, vocabulary.len(), labels.names().len(), device)?;
        Ok(Self { config: Config { model_type: MODEL_TYPE.into(), size, labels }, vocabulary, network })
    }

    pub fn load(source: &Source, device: &Device) -> Result<Self> {
        let config: Config = source.json(CONFIG)?;
        config.size.check().map_err(|error| source.error(format!("in {CONFIG}, {error}")))?;
        let vocabulary: Vocabulary = source.json(VOCABULARY)?;
        let (weights, classes) = (Weights::open(source, device)?, config.labels.names().len());
        Network::check_sizes(&weights, config.size, vocabulary.len(), classes)?;
        let network = Network::new(config.size, vocabulary.len(), classes, device)?;
        weights.fill(&network)?;
        Ok(Self { config, vocabulary, network })
    }

    fn logits(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        self.network.forward(&batch.iter().map(|row| &row.source.ids).collect::<Vec<_>>(), dropout)
    }
}

impl Module for Classifier {
    fn visit(&self, visitor: &mut Visitor) {
        self.network.visit(visitor);
    }
}

impl Architecture for Classifier {
    fn task(&self) -> Task {
        Task::Classify
    }

    fn recipe(&self) -> Recipe {
        Recipe::new(3, 16, 0.1)
    }

    fn set_recompute(&mut self, recomputes: bool) -> Result<()> {
        self.network.recomputes = recomputes;
        Ok(())
    }

    fn encode_input(&self, example: &Example, limit: usize) -> Result<Encoded> {
        let mut ids: Vec<i32> = self.vocabulary.encode(&example.text).collect();
        let truncated = ids.len() > limit;
        ids.resize(ids.len().clamp(1, limit), UNKNOWN);
        Ok(Tokens { ids, truncated }.into())
    }

    fn encode_target(&self, target: &str, _: usize) -> Result<Tokens> {
        Ok(self.config.labels.encode(target))
    }

    fn loss(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        classification_loss(&self.logits(batch, dropout)?, batch)
    }

    fn predict(&self, batch: &[&Encoded], _: Search) -> Result<Vec<Prediction>> {
        self.config.labels.predict(&self.logits(batch, 0.0)?)
    }

    fn describe(&self, folder: &mut Staging, _: usize) -> Result<()> {
        folder.write_json(CONFIG, &self.config)?;
        folder.write_json(VOCABULARY, &self.vocabulary)
    }
}
