//! T5 from text to text.

use serde_json::{Value, json};
use singlet::nn::{Module, Visitor};
use singlet::{Device, Tensor};

use super::T5;
use crate::architecture::{Architecture, Encoded, Prediction, Task, Tokens};
use crate::data::Example;
use crate::error::Result;
use crate::files::{CONFIG, Source, Staging};
use crate::generate::Search;
use crate::tokenizer::Tokenizer;
use crate::train::Recipe;

pub(crate) struct TextT5 {
    network: T5,
    tokenizer: Tokenizer,
    /// The whole of `config.json`, with the keys that only other libraries read.
    config: Value,
}

impl TextT5 {
    pub fn load(source: &Source, device: &Device) -> Result<Self> {
        let network = T5::from_source(source, device)?;
        let tokenizer = Tokenizer::load(source, network.config.vocab_size)?;
        Ok(Self { network, tokenizer, config: source.json(CONFIG)? })
    }

    fn encode(&self, text: &str, limit: usize) -> Result<Tokens> {
        self.tokenizer.encode_ending(text, self.network.config.eos_token_id, limit)
    }
}

impl Module for TextT5 {
    fn visit(&self, visitor: &mut Visitor) {
        self.network.visit(visitor);
    }
}

impl Architecture for TextT5 {
    fn task(&self) -> Task {
        Task::Seq2Seq
    }

    fn recipe(&self) -> Recipe {
        Recipe::new(3, 8, self.network.config.dropout_rate)
    }

    fn set_recompute(&mut self, recomputes: bool) -> Result<()> {
        self.network.set_recompute(recomputes);
        Ok(())
    }

    fn encode_input(&self, example: &Example, limit: usize) -> Result<Encoded> {
        Ok(self.encode(&example.text, limit)?.into())
    }

    fn encode_target(&self, target: &str, limit: usize) -> Result<Tokens> {
        self.encode(target, limit)
    }

    fn loss(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        let (sources, targets): (Vec<_>, Vec<_>) = batch.iter().map(|row| (&row.source.ids, &row.target.ids)).unzip();
        self.network.loss(&sources, &targets, dropout)
    }

    fn predict(&self, batch: &[&Encoded], search: Search) -> Result<Vec<Prediction>> {
        let sources: Vec<_> = batch.iter().map(|row| &row.source.ids).collect();
        let as_text = |output| self.tokenizer.prediction(output, &[self.network.config.eos_token_id]);
        self.network.search(&sources, search)?.iter().map(as_text).collect()
    }

    fn describe(&self, folder: &mut Staging, max_target_length: usize) -> Result<()> {
        let network = &self.network;
        let mut config = self.config.clone();
        // Every version of `transformers` reads this key as "tied and scaled".
        config["tie_word_embeddings"] = network.config.scales_decoder_output().into();
        config["decoder_start_token_id"] = network.config.decoder_start_token_id.into();
        folder.write_config(config)?;

        let generation = json!({
            "decoder_start_token_id": network.config.decoder_start_token_id,
            "eos_token_id": network.config.eos_token_id,
            "pad_token_id": network.config.pad_token_id,
            "max_length": max_target_length.saturating_add(1),
        });
        folder.write_json("generation_config.json", &generation)?;
        self.tokenizer.save(folder)
    }
}
