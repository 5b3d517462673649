//! An encoder's `config.json`.

use serde::Deserialize;
use singlet::Tensor;

use crate::error::Result;
use crate::files::{CONFIG, MAX_LAYERS, Source};

/// The fields have the names and the defaults that `transformers` gives them.
#[derive(Debug, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub model_type: Family,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub max_position_embeddings: usize,
    pub type_vocab_size: usize,
    pub hidden_act: Activation,
    pub hidden_dropout_prob: f64,
    pub layer_norm_eps: f64,
    pad_token_id: Option<usize>,
    position_embedding_type: Option<String>,
    is_decoder: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Family {
    Bert,
    Roberta,
    XlmRoberta,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Activation {
    Gelu,
    #[serde(alias = "gelu_pytorch_tanh")]
    GeluNew,
    Relu,
}

impl Family {
    /// What comes before the encoder's names in a checkpoint that has a head.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Bert => "bert",
            Self::Roberta | Self::XlmRoberta => "roberta",
        }
    }

    /// The class in `transformers` of the encoder alone.
    pub fn class(self) -> &'static str {
        match self {
            Self::Bert => "BertModel",
            Self::Roberta => "RobertaModel",
            Self::XlmRoberta => "XLMRobertaModel",
        }
    }
}

impl Activation {
    pub fn apply(self, x: &Tensor) -> singlet::Result<Tensor> {
        match self {
            Self::Gelu => x.gelu(),
            Self::GeluNew => x.gelu_tanh(),
            Self::Relu => x.relu(),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model_type: Family::Bert,
            vocab_size: 30522,
            hidden_size: 768,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            max_position_embeddings: 512,
            type_vocab_size: 2,
            hidden_act: Activation::Gelu,
            hidden_dropout_prob: 0.1,
            layer_norm_eps: 1e-12,
            pad_token_id: None,
            position_embedding_type: None,
            is_decoder: false,
        }
    }
}

impl Config {
    pub fn load(source: &Source) -> Result<Self> {
        let config: Self = source.json(CONFIG)?;
        config.fault().map_or(Ok(config), |fault| Err(source.error(format!("in {CONFIG}, {fault}"))))
    }

    pub fn padding_token(&self) -> usize {
        self.pad_token_id.unwrap_or(if matches!(self.model_type, Family::Bert) { 0 } else { 1 })
    }

    /// RoBERTa gives padding a position of its own, and numbers the other tokens from the one after it.
    pub fn padding_position(&self) -> Option<usize> {
        (!matches!(self.model_type, Family::Bert)).then(|| self.padding_token())
    }

    /// The most tokens that there are positions for.
    pub fn longest_input(&self) -> usize {
        self.max_position_embeddings.saturating_sub(self.padding_position().map_or(0, |position| position + 1))
    }

    /// Sizes that are merely wrong need no check here: they will not match the weights.
    fn fault(&self) -> Option<String> {
        let (width, heads) = (self.hidden_size, self.num_attention_heads);
        if self.is_decoder || self.position_embedding_type.as_ref().is_some_and(|kind| kind != "absolute") {
            Some("the model is a decoder or has relative positions, and neither is supported".into())
        } else if width == 0 || !width.is_multiple_of(heads) {
            Some(format!("a width of {width} does not split into {heads} heads"))
        } else if self.num_hidden_layers > MAX_LAYERS {
            Some(format!("`num_hidden_layers` must be at most {MAX_LAYERS}, not {}", self.num_hidden_layers))
        } else if !(0.0..1.0).contains(&self.hidden_dropout_prob) || !(0.0..1.0).contains(&self.layer_norm_eps) {
            Some("`hidden_dropout_prob` and `layer_norm_eps` must be at least 0 and below 1".into())
        } else if self.padding_token() >= self.vocab_size {
            Some(format!("the padding token is outside the vocabulary of {}", self.vocab_size))
        } else if self.longest_input() == 0 || self.type_vocab_size == 0 {
            Some("there are no positions or no token types".into())
        } else {
            None
        }
    }
}
