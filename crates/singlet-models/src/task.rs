//! What a model reads, and what it makes of that.

use std::fmt;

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
    /// A number.
    Regression,
    /// Any number of a fixed set of labels. A target lists them, as in `a,b` or `["a", "b"]`.
    MultiLabel,
}

impl Task {
    /// Whether the answer is a text that the model generates.
    pub fn generates(self) -> bool {
        matches!(self, Self::Seq2Seq | Self::Causal)
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Classify => "classify",
            Self::Seq2Seq => "seq2seq",
            Self::Causal => "causal",
            Self::Regression => "regression",
            Self::MultiLabel => "multi-label",
        })
    }
}

/// What a model reads beside each text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Companion {
    /// The text stands alone.
    Nothing,
    /// A second text: [`Example::pair`](crate::data::Example::pair).
    Pair,
    /// [`Example::features`](crate::data::Example::features).
    Features,
    /// A second text where there is one. A model that was trained elsewhere does not say whether it needs them.
    OptionalPair,
}

/// A model's answer to one text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The label, the labels with commas between them, the number, or the generated text.
    pub text: String,
    /// The probability of that label or set of labels, the number itself, or the geometric mean of the generated
    /// tokens' probabilities.
    pub score: f64,
    /// Whether generation reached its limit before the text ended.
    pub cut_off: bool,
    /// The probability of each of the model's [labels](crate::Model::labels).
    pub probabilities: Vec<f64>,
}

impl Prediction {
    pub(crate) fn generated(text: String, mean_log_probability: f32, cut_off: bool) -> Self {
        Self { text, score: f64::from(mean_log_probability).exp(), cut_off, probabilities: Vec::new() }
    }
}
