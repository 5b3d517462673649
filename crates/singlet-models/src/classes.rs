//! A classifier's labels, and what is done with logits over them.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use singlet::Tensor;

use crate::architecture::{Encoded, Prediction, Tokens};
use crate::data::Example;
use crate::error::{Result, require};
use crate::generate::read_scores;

/// At least two labels, all different. A label's class is its place in the list that this is saved as.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub(crate) struct Classes {
    names: Vec<String>,
    classes: HashMap<String, i32>,
}

impl Classes {
    /// The targets of `examples`, sorted.
    pub fn learn(examples: &[Example]) -> Result<Self> {
        let labels: BTreeSet<&str> = examples.iter().filter_map(|example| example.target.as_deref()).collect();
        require(labels.len() >= 2, format!("a classifier needs at least 2 labels, and the data has {}", labels.len()))?;
        warn_of_doubtful_labels(&labels, examples.len());
        Ok(Self::numbered(labels.into_iter().map(Into::into).collect()))
    }

    fn numbered(names: Vec<String>) -> Self {
        Self { classes: names.iter().cloned().zip(0..).collect(), names }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The class of `label`, or nothing if it is unknown.
    pub fn encode(&self, label: &str) -> Tokens {
        Tokens { ids: self.classes.get(label).copied().into_iter().collect(), truncated: false }
    }

    /// The likeliest label in each row of `logits`.
    pub fn predict(&self, logits: &Tensor) -> Result<Vec<Prediction>> {
        let likeliest = |row: &[f32]| {
            let class = (0..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best });
            Prediction { text: self.names[class].clone(), score: row[class].into(), cut_off: false }
        };
        Ok(read_scores(&logits.softmax(-1)?)?.chunks(self.names.len()).map(likeliest).collect())
    }
}

impl TryFrom<Vec<String>> for Classes {
    type Error = &'static str;

    fn try_from(names: Vec<String>) -> Result<Self, Self::Error> {
        let labels = Self::numbered(names);
        let is_sound = labels.names.len() >= 2 && labels.classes.len() == labels.names.len();
        is_sound.then_some(labels).ok_or("there must be at least 2 labels, all different")
    }
}

impl From<Classes> for Vec<String> {
    fn from(labels: Classes) -> Self {
        labels.names
    }
}

/// The mean cross-entropy of a row of `logits` for each example.
pub(crate) fn classification_loss(logits: &Tensor, batch: &[&Encoded]) -> Result<Tensor> {
    let classes: Vec<i32> = batch.iter().map(|row| row.target.ids[0]).collect();
    Ok(logits.cross_entropy(&Tensor::from_slice(&classes, &[batch.len()], logits.device())?)?)
}

fn warn_of_doubtful_labels(labels: &BTreeSet<&str>, rows: usize) {
    if labels.len() >= 20 && labels.len() * 2 > rows {
        tracing::warn!(
            "{rows} rows have {} different targets, and each is taken as a label; to generate text, use a T5 model",
            labels.len()
        );
    }
}
