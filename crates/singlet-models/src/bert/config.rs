//! An encoder's `config.json`.

use serde::Deserialize;

use crate::activation::Activation;
use crate::error::Result;
use crate::files::{MAX_LAYERS, Pretrained};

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
    hidden_dropout_prob: f64,
    attention_probs_dropout_prob: f64,
    classifier_dropout: Option<f64>,
    pub initializer_range: f64,
    pub layer_norm_eps: f64,
    pad_token_id: Option<usize>,
    position_embedding_type: Option<String>,
    is_decoder: bool,
    is_causal: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Family {
    Bert,
    Roberta,
    XlmRoberta,
}

/// The probability of dropout in each place.
#[derive(Clone, Copy)]
pub(super) struct Dropouts {
    pub hidden: f64,
    pub attention: f64,
    pub head: f64,
}

impl Family {
    /// What comes before the encoder's names in a checkpoint that has a head.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Bert => "bert",
            Self::Roberta | Self::XlmRoberta => "roberta",
        }
    }

    /// The class in `transformers` of the encoder with its head.
    pub fn class(self) -> &'static str {
        match self {
            Self::Bert => "BertForSequenceClassification",
            Self::Roberta => "RobertaForSequenceClassification",
            Self::XlmRoberta => "XLMRobertaForSequenceClassification",
        }
    }

    /// The names of that head's dense layer and of its output layer.
    pub fn head_names(self) -> [&'static str; 2] {
        match self {
            Self::Bert => ["pooler.dense", "classifier"],
            Self::Roberta | Self::XlmRoberta => ["classifier.dense", "classifier.out_proj"],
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
            attention_probs_dropout_prob: 0.1,
            classifier_dropout: None,
            initializer_range: 0.02,
            layer_norm_eps: 1e-12,
            pad_token_id: None,
            position_embedding_type: None,
            is_decoder: false,
            is_causal: None,
        }
    }
}

impl Config {
    pub fn load(files: &Pretrained, is_first_release_run: bool) -> Result<Self> {
        let config = files.parse_config(|config: &mut Self| config.fault())?;
        if is_first_release_run {
            return Ok(Self {
                attention_probs_dropout_prob: config.hidden_dropout_prob,
                classifier_dropout: None,
                ..config
            });
        }
        Ok(config)
    }

    fn own_dropouts(&self) -> Dropouts {
        let hidden = self.hidden_dropout_prob;
        Dropouts {
            hidden,
            attention: self.attention_probs_dropout_prob,
            head: self.classifier_dropout.unwrap_or(hidden),
        }
    }

    /// The one probability that stands for the config's three. It is zero only if they all are.
    pub fn own_dropout(&self) -> f64 {
        let Dropouts { hidden, attention, head } = self.own_dropouts();
        if hidden > 0.0 { hidden } else { attention.max(head) }
    }

    /// The config's probabilities if `dropout` is the one that stands for them, and otherwise `dropout` everywhere.
    pub fn dropouts(&self, dropout: f64) -> Dropouts {
        match dropout == self.own_dropout() {
            true => self.own_dropouts(),
            false => Dropouts { hidden: dropout, attention: dropout, head: dropout },
        }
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
        let Dropouts { hidden, attention, head } = self.own_dropouts();
        if self.is_decoder || self.is_causal == Some(true) {
            Some("`is_decoder` or `is_causal` makes the model a decoder, which is not supported".into())
        } else if self.position_embedding_type.as_ref().is_some_and(|kind| kind != "absolute") {
            Some("`position_embedding_type` asks for relative positions, which are not supported".into())
        } else if width == 0 || !width.is_multiple_of(heads) {
            Some(format!("a width of {width} does not split into {heads} heads"))
        } else if self.num_hidden_layers > MAX_LAYERS {
            Some(format!("`num_hidden_layers` must be at most {MAX_LAYERS}, not {}", self.num_hidden_layers))
        } else if ![hidden, attention, head, self.layer_norm_eps].iter().all(|value| (0.0..1.0).contains(value)) {
            Some("the probabilities of dropout and `layer_norm_eps` must be at least 0 and below 1".into())
        } else if self.padding_token() >= self.vocab_size {
            Some(format!("the padding token is outside the vocabulary of {}", self.vocab_size))
        } else if self.longest_input() == 0 || self.type_vocab_size == 0 {
            Some("there are no positions or no token types".into())
        } else {
            None
        }
    }
}
