//! What the trainer, evaluation and prediction need from a kind of model.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use singlet::Tensor;
use singlet::nn::Module;

use crate::batch::Objective;
use crate::data::{Example, Message};
use crate::encoded::{Encoded, Target};
use crate::error::{Error, Result, require};
use crate::files::Staging;
use crate::generate::{GenerationConfig, Search};
use crate::outputs::Outputs;
use crate::preprocessing::Preprocessing;
use crate::recipe::Recipe;
use crate::task::{Companion, Prediction, Task};
use crate::tokenizer::Tokenizer;

/// What a classifier calls its last layer.
pub(crate) const HEAD: &str = "head";

/// How PEFT knows a model's adapter.
#[derive(Default)]
pub(crate) struct AdapterLayout {
    pub task_type: Option<&'static str>,
    /// What comes before the names of the adapted layers.
    pub prefix: String,
    /// The modules that are saved whole, and their weights.
    pub head_modules: &'static [&'static str],
    pub head: BTreeMap<String, Tensor>,
    /// The keys of the base model's config that the head changes.
    pub config: Map<String, Value>,
}

/// A network with its tokenizer. Padding, masks and the form of the loss are its own affair.
pub(crate) trait Architecture: Module + Send + Sync {
    fn task(&self) -> Task;

    /// The recipe that suits it, or its adapters, when the user has no wishes.
    fn recipe(&self, has_adapters: bool) -> Recipe;

    fn companion(&self) -> Companion {
        Companion::Nothing
    }

    /// What its head gives, unless it generates text.
    fn outputs(&self) -> Option<&Outputs> {
        None
    }

    /// How it generates text, if it does.
    fn generation(&self) -> Option<&GenerationConfig> {
        None
    }

    fn generation_mut(&mut self) -> Option<&mut GenerationConfig> {
        None
    }

    /// Its tokenizer, if that came with a checkpoint.
    fn tokenizer(&self) -> Option<&Tokenizer> {
        None
    }

    /// The most tokens that it can read.
    fn longest_input(&self) -> usize {
        usize::MAX
    }

    /// Says whether each layer's activations are to be computed again in the backward pass.
    fn set_recompute(&mut self, recomputes: bool) -> Result<()> {
        require(!recomputes, "this model has no stack of layers, so recomputing would save it no memory")
    }

    /// A source of at least one id and at most `limit`, with no target yet. The example has the model's companion.
    fn encode_input(&self, example: &Example, limit: usize) -> Result<Encoded>;

    /// A target of at most `limit` tokens.
    fn encode_target(&self, target: &str, limit: usize) -> Result<Target>;

    fn has_chat_template(&self) -> bool {
        false
    }

    /// A conversation of at most `limit` tokens: one to learn if it `is_answered`, and otherwise one to answer.
    fn encode_conversation(&self, _messages: &[Message], _is_answered: bool, _limit: usize) -> Result<Encoded> {
        Err(Error::Request("only a causal model with a chat template reads conversations".into()))
    }

    /// The mean loss over the terms of the batch's targets. Every example has some.
    fn objective<'a>(&'a self, batch: &'a [&Encoded], dropout: f64) -> Result<Objective<'a>>;

    fn predict(&self, batch: &[&Encoded], search: Search) -> Result<Vec<Prediction>>;

    /// Whether the parameter `name` is one of a head's, which are trained whole beside adapters.
    fn is_in_head(&self, _name: &str) -> bool {
        false
    }

    /// Its `weights` as they are saved.
    fn export(&self, weights: BTreeMap<String, Tensor>) -> Result<BTreeMap<String, Tensor>> {
        Ok(weights)
    }

    fn adapter_layout(&self) -> Result<AdapterLayout> {
        Ok(AdapterLayout::default())
    }

    /// Writes `config.json`, and any vocabulary of its own.
    fn write_config(&self, folder: &mut Staging) -> Result<()>;

    /// Writes the tokenizer's files and the generation config, which an adapter needs too.
    fn write_text_files(&self, _folder: &mut Staging, _preprocessing: &Preprocessing) -> Result<()> {
        Ok(())
    }
}

/// Runs one layer of a stack, under [`singlet::recompute`] if it `recomputes`.
pub(crate) fn block<E>(recomputes: bool, layer: impl FnOnce() -> Result<Tensor, E>) -> Result<Tensor, E> {
    if recomputes { singlet::recompute(layer) } else { layer() }
}
