//! Examples as a model reads them.

/// A text as token ids.
#[derive(Default)]
pub(crate) struct Tokens {
    pub ids: Vec<i32>,
    pub truncated: bool,
}

/// What a model is to make of a text.
#[derive(Default)]
pub(crate) struct Target {
    /// Tokens, or classes.
    pub ids: Vec<i32>,
    /// In a conversation, whether each of the tokens is only read, and not learnt. Otherwise it is empty.
    pub is_context: Vec<bool>,
    /// Present if the row is one term of the loss, however many ids it has. A regression has its numbers here.
    pub values: Option<Vec<f32>>,
    pub truncated: bool,
    /// Whether the model can never give it: a label that it lacks, or a text that its tokenizer cannot spell.
    pub is_unreachable: bool,
}

pub(crate) struct Encoded {
    pub source: Tokens,
    /// The token types of an encoder, or the features of a pointer-generator.
    pub tags: Vec<i32>,
    pub target: Target,
}

impl Target {
    /// The number of terms that it adds to the loss.
    pub fn terms(&self) -> usize {
        match self.values {
            Some(_) => 1,
            None => self.ids.len() - self.is_context.iter().filter(|&&is_context| is_context).count(),
        }
    }
}

impl From<Tokens> for Target {
    fn from(Tokens { ids, truncated }: Tokens) -> Self {
        Self { ids, truncated, ..Self::default() }
    }
}

impl From<Tokens> for Encoded {
    fn from(source: Tokens) -> Self {
        Self { source, tags: Vec::new(), target: Target::default() }
    }
}

/// The number of terms in the loss of `batch`.
pub(crate) fn count_terms(batch: &[&Encoded]) -> usize {
    batch.iter().map(|example| example.target.terms()).sum()
}
