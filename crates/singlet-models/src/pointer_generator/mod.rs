//! A pointer-generator over characters, for inflection and other tasks whose output is mostly a copy of the input.

mod alphabet;
mod network;

use std::iter::{once, repeat_n};

use serde::{Deserialize, Serialize};
use singlet::nn::{Module, Visitor};
use singlet::{Device, LossOptions, Tensor};

use self::alphabet::{Alphabet, END, START};
use self::network::{Network, Reading, map};
use crate::architecture::Architecture;
use crate::batch::{IGNORED, Objective, padded};
use crate::data::Example;
use crate::encoded::{Encoded, Target, Tokens};
use crate::error::{Result, require};
use crate::files::{CONFIG, Pretrained, Staging, Weights};
use crate::generate::{Generated, GenerationConfig, Search};
use crate::recipe::Recipe;
use crate::task::{Companion, Prediction, Task};

pub(crate) const MODEL_TYPE: &str = "singlet-pointer-generator";

/// The sizes of [`Model::pointer_generator`](crate::Model::pointer_generator).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PointerGeneratorSize {
    /// The width of the embeddings of characters and of features. The default is 300.
    pub embedding_size: usize,
    /// The width of each LSTM, in each direction. The default is 100.
    pub hidden_size: usize,
}

impl Default for PointerGeneratorSize {
    fn default() -> Self {
        Self { embedding_size: 300, hidden_size: 100 }
    }
}

impl PointerGeneratorSize {
    const MOST: usize = 4096;

    fn check(self) -> Result<()> {
        [("embedding", self.embedding_size), ("hidden", self.hidden_size)].into_iter().try_for_each(|(name, size)| {
            let most = Self::MOST;
            require((1..=most).contains(&size), format!("the {name} size must be from 1 to {most}, not {size}"))
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Config {
    model_type: String,
    #[serde(flatten)]
    size: PointerGeneratorSize,
    #[serde(flatten)]
    alphabet: Alphabet,
}

pub(crate) struct PointerGenerator {
    config: Config,
    network: Network,
    generation: GenerationConfig,
}

impl PointerGenerator {
    pub fn new(examples: &[Example], size: PointerGeneratorSize, device: &Device) -> Result<Self> {
        size.check()?;
        let alphabet = Alphabet::learn(examples);
        let network = Network::new(size, &alphabet, device)?;
        Ok(Self::of(Config { model_type: MODEL_TYPE.into(), size, alphabet }, network))
    }

    fn of(config: Config, network: Network) -> Self {
        Self { config, network, generation: GenerationConfig::ending_at(&[END]) }
    }

    pub fn load(files: &Pretrained, device: &Device) -> Result<Self> {
        let source = &files.source;
        let config: Config = source.json(CONFIG)?;
        let Config { size, alphabet, .. } = &config;
        let sorted = require(alphabet.is_sorted(), "the characters and the features must be sorted, with no repeats");
        size.check().and(sorted).map_err(|error| source.error(format!("in {CONFIG}, {error}")))?;

        // The file confirms the sizes before any memory is reserved for them.
        let weights = Weights::open(files, device)?;
        weights.check("decoder.weight_hh_l0", &[4 * size.hidden_size, size.hidden_size])?;
        weights.check("source.embedding.weight", &[alphabet.character_ids(), size.embedding_size])?;
        if let Some(rows) = alphabet.feature_ids() {
            weights.check("features.embedding.weight", &[rows, size.embedding_size])?;
        }
        let network = Network::new(*size, alphabet, device)?;
        weights.fill(&network)?;
        Ok(Self::of(config, network))
    }

    /// Runs the encoders on `copies` consecutive rows for each example.
    fn read(&self, batch: &[&Encoded], copies: usize, dropout: f64) -> Result<Reading<'_>> {
        let rows = batch.iter().flat_map(|row| repeat_n((&row.source.ids[..], &row.tags[..]), copies));
        let (sources, features): (Vec<_>, Vec<_>) = rows.unzip();
        self.network.read(&sources, &features, dropout)
    }

    /// The characters of `text` after the ids in `opening`, and then the end symbol, in at most `limit` ids.
    fn spell(&self, opening: &[i32], text: &str, limit: usize) -> Tokens {
        let characters = text.chars().map(|character| self.config.alphabet.character_id(character));
        let mut ids: Vec<i32> = opening.iter().copied().chain(characters).take(limit).collect();
        let truncated = ids.len() == limit;
        ids.truncate(limit - 1);
        ids.push(END);
        Tokens { ids, truncated }
    }
}

impl PointerGenerator {
    fn loss(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        let mut reading = self.read(batch, 1, dropout)?;
        let targets: Vec<&Vec<i32>> = batch.iter().map(|row| &row.target.ids).collect();
        let shift = |target: &&Vec<i32>| once(START).chain(target.iter().copied()).take(target.len()).collect();
        let log_probabilities = reading.decode(&targets.iter().map(shift).collect::<Vec<Vec<i32>>>())?;
        let columns = padded(&map(&targets, |id| reading.outputs.column(id)), IGNORED, log_probabilities.device())?;
        Ok(log_probabilities.flatten(0, 1)?.nll_loss(&columns.flatten(0, 1)?, LossOptions::new())?)
    }
}

impl Module for PointerGenerator {
    fn visit(&self, visitor: &mut Visitor) {
        self.network.visit(visitor);
    }
}

impl Architecture for PointerGenerator {
    fn task(&self) -> Task {
        Task::Seq2Seq
    }

    fn recipe(&self, _: bool) -> Recipe {
        Recipe::new(60, 32, 1e-3, 0.3)
    }

    fn generation(&self) -> Option<&GenerationConfig> {
        Some(&self.generation)
    }

    fn companion(&self) -> Companion {
        if self.config.alphabet.feature_ids().is_some() { Companion::Features } else { Companion::Nothing }
    }

    fn encode_input(&self, example: &Example, limit: usize) -> Result<Encoded> {
        let features = self.config.alphabet.encode_features(example.features.as_deref().unwrap_or_default());
        let mut tags: Vec<i32> = features.take(limit).collect();
        let mut source = self.spell(&[START], &example.text, limit);
        source.truncated |= tags.len() == limit;
        // The end symbol leaves a row with no features something to attend to.
        tags.truncate(limit - 1);
        tags.push(END);
        Ok(Encoded { tags, ..source.into() })
    }

    fn encode_target(&self, target: &str, limit: usize) -> Result<Target> {
        Ok(self.spell(&[], target, limit).into())
    }

    /// Its network uploads as it goes, so it names no inputs and is never replayed.
    fn objective<'a>(&'a self, batch: &'a [&Encoded], dropout: f64) -> Result<Objective<'a>> {
        Ok(Objective::new([], move |[]| self.loss(batch, dropout)))
    }

    fn predict(&self, batch: &[&Encoded], search: Search) -> Result<Vec<Prediction>> {
        let mut reading = self.read(batch, search.beams, 0.0)?;
        let outputs = search.run(&mut reading, &vec![&[START][..]; batch.len()])?;
        let character = |&column: &i32| self.config.alphabet.character(reading.outputs.id(column));
        let as_text = |output: &Generated| {
            let text = output.tokens.iter().filter_map(character).collect();
            Prediction::generated(text, output.mean_log_probability(), output.tokens.last() != Some(&END))
        };
        Ok(outputs.iter().map(as_text).collect())
    }

    fn write_config(&self, folder: &mut Staging) -> Result<()> {
        folder.write_json(CONFIG, &self.config)
    }
}
