//! The Llama family (Touvron et al., 2023): decoders that continue a text.

mod config;
mod layer;
mod network;
mod rotary;

use serde_json::Value;
use singlet::nn::{Module, Visitor};
use singlet::{Device, Tensor};

use self::config::Config;
use self::network::Network;
use crate::architecture::{Architecture, Encoded, Prediction, Task, Tokens};
use crate::data::Example;
use crate::error::Result;
use crate::files::{CONFIG, Parts, Source, Staging, Weights};
use crate::generate::{Delimiters, Search};
use crate::tokenizer::Tokenizer;
use crate::train::Recipe;

pub(crate) const MODEL_TYPE: &str = "llama";

pub(crate) struct Llama {
    network: Network,
    parts: Parts,
    tokenizer: Tokenizer,
    /// The whole of `config.json`, with the keys that only other libraries read.
    config: Value,
}

impl Llama {
    pub fn load(source: &Source, device: &Device) -> Result<Self> {
        let config = Config::load(source)?;
        let tokenizer = Tokenizer::load(source, config.vocab_size)?;
        let mut weights = Weights::open(source, device)?;
        let network = Network::load(config, &mut weights, device)?;
        Ok(Self { network, parts: weights.into_parts(), tokenizer, config: source.json(CONFIG)? })
    }
}

impl Module for Llama {
    fn visit(&self, visitor: &mut Visitor) {
        self.parts.visit(visitor);
    }
}

impl Architecture for Llama {
    fn task(&self) -> Task {
        Task::Causal
    }

    fn recipe(&self) -> Recipe {
        Recipe::new(3, 8, self.network.config.attention_dropout)
    }

    fn longest_input(&self) -> usize {
        self.network.config.max_position_embeddings
    }

    fn set_recompute(&mut self, recomputes: bool) -> Result<()> {
        self.network.recomputes = recomputes;
        Ok(())
    }

    fn encode_input(&self, example: &Example, limit: usize) -> Result<Encoded> {
        let (mut source, _) = self.tokenizer.encode_segments(&example.text, None, limit)?;
        if source.ids.is_empty() {
            source.ids.push(self.network.config.start());
        }
        Ok(source.into())
    }

    fn encode_target(&self, target: &str, limit: usize) -> Result<Tokens> {
        self.tokenizer.encode_ending(target, self.network.config.ends()[0], limit)
    }

    fn loss(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        self.network.loss(&Vec::from_iter(batch.iter().map(|row| (&row.source.ids[..], &row.target.ids[..]))), dropout)
    }

    fn predict(&self, batch: &[&Encoded], search: Search) -> Result<Vec<Prediction>> {
        let prompts: Vec<&[i32]> = batch.iter().map(|row| &row.source.ids[..]).collect();
        let delimiters = Delimiters { start: self.network.config.start(), ends: self.network.config.ends() };
        let outputs = search.run(&mut self.network.continuation(&prompts, search.beams), batch.len(), delimiters)?;
        outputs.iter().map(|output| self.tokenizer.prediction(output, delimiters.ends)).collect()
    }

    fn describe(&self, folder: &mut Staging, _: usize) -> Result<()> {
        folder.write_config(self.config.clone())?;
        self.tokenizer.save(folder)
    }
}
