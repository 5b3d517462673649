//! T5's `config.json`.

use serde::Deserialize;

use super::MODEL_TYPE;
use crate::activation::Activation;
use crate::error::{Result, quoted};
use crate::files::{MAX_LAYERS, MAX_SIZE, Pretrained};
use crate::generate::TokenIds;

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
    feed_forward_proj: String,
    /// These two follow from that one, and overrule it.
    dense_act_fn: Option<Activation>,
    is_gated_act: Option<bool>,
    tie_word_embeddings: Option<bool>,
    scale_decoder_outputs: Option<bool>,
    pad_token_id: Option<i32>,
    pub eos_token_id: TokenIds,
    decoder_start_token_id: Option<i32>,
    /// Other names of four of the sizes, which overrule them.
    hidden_size: Option<usize>,
    head_dim: Option<usize>,
    num_attention_heads: Option<usize>,
    num_hidden_layers: Option<usize>,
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
            feed_forward_proj: "relu".into(),
            dense_act_fn: None,
            is_gated_act: None,
            tie_word_embeddings: None,
            scale_decoder_outputs: None,
            pad_token_id: None,
            eos_token_id: TokenIds(vec![1]),
            decoder_start_token_id: None,
            hidden_size: None,
            head_dim: None,
            num_attention_heads: None,
            num_hidden_layers: None,
        }
    }
}

impl Config {
    pub fn load(files: &Pretrained) -> Result<Self> {
        files.parse_config(|config: &mut Self| {
            config.num_decoder_layers.get_or_insert(config.num_layers);
            config.d_model = config.hidden_size.unwrap_or(config.d_model);
            config.d_kv = config.head_dim.unwrap_or(config.d_kv);
            config.num_heads = config.num_attention_heads.unwrap_or(config.num_heads);
            config.num_layers = config.num_hidden_layers.unwrap_or(config.num_layers);
            config.fault()
        })
    }

    pub fn padding_token(&self) -> i32 {
        self.pad_token_id.unwrap_or(0)
    }

    /// The token that the decoder reads first in training.
    pub fn start_token(&self) -> i32 {
        self.decoder_start_token_id.unwrap_or(0)
    }

    pub fn is_gated(&self) -> bool {
        self.is_gated_act.unwrap_or(self.feed_forward_proj.starts_with("gated-"))
    }

    pub fn activation(&self) -> Option<Activation> {
        self.dense_act_fn.or_else(|| match self.feed_forward_proj.as_str() {
            // Only the gated GELU is the tanh form.
            "gated-gelu" => Some(Activation::GeluNew),
            name => Activation::named(name.strip_prefix("gated-").unwrap_or(name)),
        })
    }

    /// The original T5 ties its output matrix to the embedding, and shrinks the decoder's output to suit. Version 5 of
    /// `transformers` saves every T5 as tied, and records the shrinking by itself.
    pub fn scales_decoder_output(&self) -> bool {
        self.scale_decoder_outputs.or(self.tie_word_embeddings).unwrap_or(true)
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
        let tokens = [&[self.padding_token(), self.start_token()][..], &self.eos_token_id.0].concat();
        let buckets = self.relative_attention_num_buckets;
        if self.model_type != MODEL_TYPE {
            Some(format!("the architecture is {}, not `{MODEL_TYPE}`", quoted(&self.model_type)))
        } else if self.activation().is_none() {
            Some(format!("`feed_forward_proj` has the unknown variant {}", quoted(&self.feed_forward_proj)))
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
