//! T5's `config.json`.

use serde::Deserialize;
use singlet::Tensor;

use super::MODEL_TYPE;
use crate::error::Result;
use crate::files::{CONFIG, MAX_LAYERS, MAX_SIZE, Source};

/// The fields have the names and the defaults that `transformers` gives them.
#[derive(Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    model_type: String,
    pub vocab_size: usize,
    pub d_model: usize,
    pub d_kv: usize,
    pub d_ff: usize,
    pub num_heads: usize,
    pub num_layers: usize,
    pub num_decoder_layers: Option<usize>,
    pub relative_attention_num_buckets: usize,
    pub relative_attention_max_distance: usize,
    pub dropout_rate: f64,
    pub layer_norm_epsilon: f64,
    pub feed_forward_proj: FeedForwardKind,
    pub tie_word_embeddings: bool,
    scale_decoder_outputs: Option<bool>,
    pub pad_token_id: i32,
    pub eos_token_id: i32,
    pub decoder_start_token_id: i32,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum FeedForwardKind {
    Relu,
    Gelu,
    GatedRelu,
    GatedGelu,
    GatedSilu,
}

impl FeedForwardKind {
    pub fn is_gated(self) -> bool {
        !matches!(self, Self::Relu | Self::Gelu)
    }

    pub fn activate(self, x: &Tensor) -> singlet::Result<Tensor> {
        match self {
            Self::Relu | Self::GatedRelu => x.relu(),
            Self::Gelu => x.gelu(),
            // Only the gated GELU is the tanh form.
            Self::GatedGelu => x.gelu_tanh(),
            Self::GatedSilu => x.silu(),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model_type: MODEL_TYPE.into(),
            vocab_size: 32128,
            d_model: 512,
            d_kv: 64,
            d_ff: 2048,
            num_heads: 8,
            num_layers: 6,
            num_decoder_layers: None,
            relative_attention_num_buckets: 32,
            relative_attention_max_distance: 128,
            dropout_rate: 0.1,
            layer_norm_epsilon: 1e-6,
            feed_forward_proj: FeedForwardKind::Relu,
            tie_word_embeddings: true,
            scale_decoder_outputs: None,
            pad_token_id: 0,
            eos_token_id: 1,
            decoder_start_token_id: 0,
        }
    }
}

impl Config {
    pub fn load(source: &Source) -> Result<Self> {
        let config: Self = source.json(CONFIG)?;
        match config.fault() {
            Some(fault) => Err(source.error(format!("in {CONFIG}, {fault}"))),
            None => Ok(config),
        }
    }

    /// The original T5 ties its output matrix to the embedding, and shrinks the decoder's output to suit. Version 5 of
    /// `transformers` saves every T5 as tied, and records the shrinking by itself.
    pub fn scales_decoder_output(&self) -> bool {
        self.scale_decoder_outputs.unwrap_or(self.tie_word_embeddings)
    }

    /// Sizes that are merely wrong need no check here: they will not match the weights.
    fn fault(&self) -> Option<String> {
        let (layers, decoder_layers) = (self.num_layers, self.num_decoder_layers.unwrap_or(self.num_layers));
        let sizes = [
            ("vocab_size", self.vocab_size, MAX_SIZE),
            ("d_model", self.d_model, MAX_SIZE),
            ("d_kv", self.d_kv, MAX_SIZE),
            ("d_ff", self.d_ff, MAX_SIZE),
            ("num_heads", self.num_heads, MAX_SIZE),
            ("num_layers", layers, MAX_LAYERS),
            ("num_decoder_layers", decoder_layers, MAX_LAYERS),
        ];
        let tokens = [self.pad_token_id, self.eos_token_id, self.decoder_start_token_id];
        let buckets = self.relative_attention_num_buckets;
        if self.model_type != MODEL_TYPE {
            Some(format!("the architecture is `{}`, not `{MODEL_TYPE}`", self.model_type))
        } else if let Some((key, size, most)) = sizes.iter().find(|(_, size, most)| !(1..=*most).contains(size)) {
            Some(format!("`{key}` must be from 1 to {most}, not {size}"))
        } else if !(0.0..1.0).contains(&self.dropout_rate) {
            Some(format!("`dropout_rate` must be at least 0 and below 1, not {}", self.dropout_rate))
        } else if !(0.0..1.0).contains(&self.layer_norm_epsilon) {
            Some(format!("`layer_norm_epsilon` must be at least 0 and below 1, not {}", self.layer_norm_epsilon))
        } else if let Some(id) = tokens.iter().find(|&&id| !usize::try_from(id).is_ok_and(|id| id < self.vocab_size)) {
            Some(format!("the special token {id} is outside the vocabulary of {}", self.vocab_size))
        } else if buckets < 4 || self.relative_attention_max_distance <= buckets / 2 {
            Some("relative attention needs at least 4 buckets, and a maximum distance above half their number".into())
        } else {
            None
        }
    }
}
