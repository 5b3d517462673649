//! Llama's `config.json`.

use serde::Deserialize;

use super::rotary::Scaling;
use crate::error::{Result, quoted};
use crate::files::{MAX_LAYERS, MAX_SIZE, Pretrained};
use crate::generate::TokenIds;

/// The fields have the names and the defaults that `transformers` gives them.
#[derive(Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    hidden_act: String,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    rope_theta: f32,
    rope_scaling: Option<Scaling>,
    /// Where version 5 of `transformers` keeps the two above.
    rope_parameters: Option<Scaling>,
    original_max_position_embeddings: Option<f32>,
    pub attention_bias: bool,
    pub mlp_bias: bool,
    attention_dropout: Option<f64>,
    pub tie_word_embeddings: bool,
    pub pad_token_id: Option<isize>,
    pub bos_token_id: Option<i32>,
    eos_token_id: Option<TokenIds>,
    is_causal: Option<bool>,
    sliding_window: Option<usize>,
    attention_chunk_size: Option<usize>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vocab_size: 32000,
            hidden_size: 4096,
            intermediate_size: 11008,
            num_hidden_layers: 32,
            num_attention_heads: 32,
            num_key_value_heads: None,
            head_dim: None,
            hidden_act: "silu".into(),
            max_position_embeddings: 2048,
            rms_norm_eps: 1e-6,
            rope_theta: 10_000.0,
            rope_scaling: None,
            rope_parameters: None,
            original_max_position_embeddings: None,
            attention_bias: false,
            mlp_bias: false,
            attention_dropout: None,
            tie_word_embeddings: false,
            pad_token_id: None,
            bos_token_id: Some(1),
            eos_token_id: Some(TokenIds(vec![2])),
            is_causal: None,
            sliding_window: None,
            attention_chunk_size: None,
        }
    }
}

impl Config {
    pub fn load(files: &Pretrained) -> Result<Self> {
        files.parse_config(|config: &mut Self| config.fault())
    }

    pub fn dropout(&self) -> f64 {
        self.attention_dropout.unwrap_or(0.0)
    }

    /// The key and the value of a length that `transformers` trains past, but beyond which it forgets as it generates.
    pub fn cache_limit(&self) -> Option<(&'static str, usize)> {
        let window = self.sliding_window.map(|length| ("sliding_window", length));
        window.or(self.attention_chunk_size.map(|length| ("attention_chunk_size", length)))
    }

    pub fn key_value_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_width(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads.max(1))
    }

    /// The tokens that end a text.
    pub fn ends(&self) -> &[i32] {
        self.eos_token_id.as_ref().map_or(&[], |ids| &ids.0)
    }

    /// The angle by which each pair of a head's channels turns from one position to the next.
    pub fn frequencies(&self) -> Vec<f32> {
        self.scaling().frequencies(self.rope_theta, self.head_width())
    }

    fn scaling(&self) -> Scaling {
        let given = self.rope_scaling.clone().filter(|scaling| *scaling != Scaling::default());
        let mut scaling = given.or(self.rope_parameters.clone()).unwrap_or_default();
        let original = self.original_max_position_embeddings.or(scaling.original_max_position_embeddings);
        scaling.original_max_position_embeddings = original.or(Some(self.max_position_embeddings as f32));
        scaling
    }

    /// Sizes that are merely wrong need no check here: they will not match the weights.
    fn fault(&self) -> Option<String> {
        let sizes = [
            ("vocab_size", self.vocab_size, MAX_SIZE),
            ("hidden_size", self.hidden_size, MAX_SIZE),
            ("intermediate_size", self.intermediate_size, MAX_SIZE),
            ("num_hidden_layers", self.num_hidden_layers, MAX_LAYERS),
            ("num_attention_heads", self.num_attention_heads, MAX_SIZE),
            ("head_dim", self.head_width(), MAX_SIZE),
            ("max_position_embeddings", self.max_position_embeddings, MAX_SIZE),
        ];
        let fractions = [("attention_dropout", self.dropout()), ("rms_norm_eps", self.rms_norm_eps)];
        let is_token = |id: &i32| usize::try_from(*id).is_ok_and(|id| id < self.vocab_size);
        if let Some((key, size, most)) = sizes.iter().find(|(_, size, most)| !(1..=*most).contains(size)) {
            Some(format!("`{key}` must be from 1 to {most}, not {size}"))
        } else if let Some((key, value)) = fractions.iter().find(|(_, value)| !(0.0..1.0).contains(value)) {
            Some(format!("`{key}` must be at least 0 and below 1, not {value}"))
        } else if !self.num_attention_heads.is_multiple_of(self.key_value_heads()) {
            Some("`num_key_value_heads` must divide `num_attention_heads`".into())
        } else if !self.head_width().is_multiple_of(2) {
            Some(format!("rotary positions need heads of an even width, not {}", self.head_width()))
        } else if !["silu", "swish"].contains(&self.hidden_act.as_str()) {
            Some(format!("`hidden_act` is {}, and only `silu` is supported", quoted(&self.hidden_act)))
        } else if self.is_causal == Some(false) {
            Some("`is_causal` is false, and only causal attention is supported".into())
        } else if (self.eos_token_id.is_some() && self.ends().is_empty())
            || !self.ends().iter().chain(&self.bos_token_id).all(is_token)
        {
            Some(format!("`eos_token_id` and `bos_token_id` must be among the {} tokens", self.vocab_size))
        } else if self.pad_token_id.is_some_and(|id| id.unsigned_abs() >= self.vocab_size) {
            Some(format!("`pad_token_id` must be among the {} tokens", self.vocab_size))
        } else {
            self.scaling().fault(self.rope_theta)
        }
    }
}
