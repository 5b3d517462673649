//! T5 from text to text.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use singlet::nn::{Module, Visitor};
use singlet::{Device, Tensor};

use super::{HEAD_WEIGHT, T5};
use crate::architecture::{AdapterLayout, Architecture};
use crate::batch::Objective;
use crate::data::Example;
use crate::encoded::{Encoded, Target, Tokens};
use crate::error::Result;
use crate::files::{CONFIG, Pretrained, Staging};
use crate::generate::{GenerationConfig, Search};
use crate::preprocessing::Preprocessing;
use crate::recipe::Recipe;
use crate::task::{Prediction, Task};
use crate::tokenizer::Tokenizer;

pub(crate) struct TextT5 {
    network: T5,
    tokenizer: Tokenizer,
    /// The token that closes each target.
    end: i32,
    /// The whole of `config.json`, with the keys that only other libraries read.
    config: Value,
}

impl TextT5 {
    pub fn load(files: &Pretrained, is_to_train: bool, device: &Device) -> Result<Self> {
        let mut network = T5::from_files(files, device)?;
        let mut tokenizer = Tokenizer::load(files, network.config.vocab_size)?;
        let end = network.config.eos_token_id.0.first().copied().or(tokenizer.end_token());
        let end = end.ok_or_else(|| files.source.error(format!("{CONFIG} has no `eos_token_id`")))?;
        tokenizer.close_texts_with(end)?;
        if is_to_train {
            network.generation.add_end(end);
            network.generation.decoder_start_token_id.get_or_insert(network.config.start_token());
        }
        Ok(Self { network, tokenizer, end, config: files.config.clone() })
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

    fn recipe(&self, has_adapters: bool) -> Recipe {
        let rate = match self.network.config.d_model {
            _ if has_adapters => 1e-3,
            ..=768 => 3e-4,
            _ => 1e-4,
        };
        Recipe::new(3, 8, rate, self.network.config.dropout_rate)
    }

    fn generation(&self) -> Option<&GenerationConfig> {
        Some(&self.network.generation)
    }

    fn generation_mut(&mut self) -> Option<&mut GenerationConfig> {
        Some(&mut self.network.generation)
    }

    fn tokenizer(&self) -> Option<&Tokenizer> {
        Some(&self.tokenizer)
    }

    fn set_recompute(&mut self, recomputes: bool) -> Result<()> {
        self.network.set_recompute(recomputes);
        Ok(())
    }

    fn encode_input(&self, example: &Example, limit: usize) -> Result<Encoded> {
        if limit == 1 {
            return Ok(Tokens { ids: vec![self.end], truncated: !example.text.is_empty() }.into());
        }
        let (mut source, _) = self.tokenizer.encode_segments(&example.text, None, limit)?;
        if source.ids.ends_with(&[self.end; 2]) {
            source.ids.pop();
        }
        if source.ids.is_empty() {
            source.ids.push(self.end);
        }
        Ok(source.into())
    }

    fn encode_target(&self, target: &str, limit: usize) -> Result<Target> {
        self.tokenizer.encode_target(target, Some(self.end), limit)
    }

    fn objective<'a>(&'a self, batch: &'a [&Encoded], dropout: f64) -> Result<Objective<'a>> {
        let (sources, targets): (Vec<_>, Vec<_>) = batch.iter().map(|row| (&row.source.ids, &row.target.ids)).unzip();
        self.network.objective(&sources, &targets, dropout)
    }

    fn predict(&self, batch: &[&Encoded], search: Search) -> Result<Vec<Prediction>> {
        let sources: Vec<_> = batch.iter().map(|row| &row.source.ids).collect();
        let as_text = |output| self.tokenizer.prediction(output, self.network.generation.ends());
        self.network.search(&sources, search)?.iter().map(as_text).collect()
    }

    fn export(&self, mut weights: BTreeMap<String, Tensor>) -> Result<BTreeMap<String, Tensor>> {
        // Before version 5, `transformers` cannot tie a head whose input is not scaled.
        if !self.network.config.scales_decoder_output() {
            weights.entry(HEAD_WEIGHT.into()).or_insert_with(|| self.network.head.value().detach());
        }
        Ok(weights)
    }

    fn adapter_layout(&self) -> Result<AdapterLayout> {
        Ok(AdapterLayout { task_type: Some("SEQ_2_SEQ_LM"), ..AdapterLayout::default() })
    }

    fn write_config(&self, folder: &mut Staging) -> Result<()> {
        let mut config = self.config.clone();
        // Every version of `transformers` reads this key as "tied and scaled".
        config["tie_word_embeddings"] = self.network.config.scales_decoder_output().into();
        config["decoder_start_token_id"] = self.network.config.start_token().into();
        config["pad_token_id"] = self.network.config.padding_token().into();
        folder.write_config(config)
    }

    fn write_text_files(&self, folder: &mut Staging, preprocessing: &Preprocessing) -> Result<()> {
        let T5 { generation, config, .. } = &self.network;
        let mut defaults = vec![
            ("decoder_start_token_id", json!(self.network.first_token())),
            ("pad_token_id", json!(config.padding_token())),
        ];
        if generation.max_new_tokens.is_none() {
            defaults.push(("max_length", json!(preprocessing.max_target_length.saturating_add(1))));
        }
        generation.save(folder, &defaults)?;
        self.tokenizer.save(folder, None)
    }
}
