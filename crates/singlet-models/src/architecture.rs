//! What the trainer, evaluation and prediction need from a kind of model.

use std::fmt;

use singlet::Tensor;
use singlet::nn::Module;

use crate::data::Example;
use crate::error::{Result, require};
use crate::files::Staging;
use crate::generate::Search;
use crate::train::Recipe;

/// What a classifier calls its last layer.
pub(crate) const HEAD: &str = "head";

/// What a model makes of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// One of a fixed set of labels.
    Classify,
    /// Another text.
    Seq2Seq,
    /// What follows it. Such a model learns each example's target or, if the examples have none, their whole texts.
    Causal,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Classify => "classify",
            Self::Seq2Seq => "seq2seq",
            Self::Causal => "causal",
        })
    }
}

/// What a model reads beside each text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Companion {
    /// The text stands alone.
    Nothing,
    /// A second text: [`Example::pair`].
    Pair,
    /// [`Example::features`].
    Features,
}

/// A model's answer to one text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The label or the generated text.
    pub text: String,
    /// The label's probability, or the geometric mean of the generated tokens' probabilities.
    pub score: f64,
    /// Whether generation reached its limit before the text ended.
    pub cut_off: bool,
}

/// A text as token ids, or a label as its class.
#[derive(Default)]
pub(crate) struct Tokens {
    pub ids: Vec<i32>,
    pub truncated: bool,
}

/// An example as a model reads it.
pub(crate) struct Encoded {
    pub source: Tokens,
    /// The token types of an encoder, or the features of a pointer-generator.
    pub tags: Vec<i32>,
    /// One id for each term that the example adds to the loss.
    pub target: Tokens,
}

impl From<Tokens> for Encoded {
    fn from(source: Tokens) -> Self {
        Self { source, tags: Vec::new(), target: Tokens::default() }
    }
}

/// A network with its tokenizer. Padding, masks and the form of the loss are its own affair.
pub(crate) trait Architecture: Module + Send + Sync {
    fn task(&self) -> Task;

    /// The recipe that suits it when the user has no wishes.
    fn recipe(&self) -> Recipe;

    fn companion(&self) -> Companion {
        Companion::Nothing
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

    /// At most `limit` ids, and none for a label that the model does not know.
    fn encode_target(&self, target: &str, limit: usize) -> Result<Tokens>;

    /// The mean loss over the batch's target ids. Every example has some.
    fn loss(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor>;

    fn predict(&self, batch: &[&Encoded], search: Search) -> Result<Vec<Prediction>>;

    /// Writes every file but the weights.
    fn describe(&self, folder: &mut Staging, max_target_length: usize) -> Result<()>;
}

/// Runs one layer of a stack, under [`singlet::recompute`] if it `recomputes`.
pub(crate) fn block<E>(recomputes: bool, layer: impl FnOnce() -> Result<Tensor, E>) -> Result<Tensor, E> {
    if recomputes { singlet::recompute(layer) } else { layer() }
}

/// The number of terms in the loss of `batch`.
pub(crate) fn target_count(batch: &[&Encoded]) -> usize {
    batch.iter().map(|example| example.target.ids.len()).sum()
}
