//! How texts are prepared for a model.

use serde::{Deserialize, Serialize};

/// How texts are prepared for a model. It is saved with the model, so that prediction repeats what training did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Preprocessing {
    /// Put before every text, exactly as given, and before the first thing that a conversation's user says.
    pub prefix: String,
    /// The most tokens of a text that are read. The default is 512, or as many as the model or its tokenizer takes.
    pub max_length: usize,
    /// The most tokens of a target that are learnt or, by default, generated. The default is 128.
    pub max_target_length: usize,
}

impl Default for Preprocessing {
    fn default() -> Self {
        Self { prefix: String::new(), max_length: 512, max_target_length: 128 }
    }
}
