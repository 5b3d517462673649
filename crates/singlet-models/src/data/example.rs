//! One row of data, and the columns that its parts come from.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use icu_normalizer::ComposingNormalizerBorrowed;
use serde::Serialize;

use crate::error::{Error, Result};

/// A text and, where it is known, what a model should make of it.
///
/// Its constructors compose accents (Unicode's NFC), so that `é` is one character however it was typed.
#[derive(Clone, Debug, Eq)]
#[non_exhaustive]
pub struct Example {
    /// The model's input.
    pub text: String,
    /// A second text, for a model that compares two.
    pub pair: Option<String>,
    /// Tags that say what to make of the text, such as `N;GEN;PL`.
    pub features: Option<String>,
    /// The label or the text to produce.
    pub target: Option<String>,
    /// The turns of a conversation, which take the place of the text and the target. Other examples have none.
    pub messages: Vec<Message>,
    pub(crate) line: Option<usize>,
}

/// Where an example was read from makes no difference.
impl PartialEq for Example {
    fn eq(&self, other: &Self) -> bool {
        let Self { text, pair, features, target, messages, line: _ } = self;
        (text, pair, features, target, messages)
            == (&other.text, &other.pair, &other.features, &other.target, &other.messages)
    }
}

impl Example {
    /// An example to train or evaluate on.
    pub fn new(text: impl Into<String>, target: impl Into<String>) -> Self {
        Self { target: Some(composed(target)), ..Self::unlabelled(text) }
    }

    /// An example to predict.
    pub fn unlabelled(text: impl Into<String>) -> Self {
        Self { text: composed(text), pair: None, features: None, target: None, messages: Vec::new(), line: None }
    }

    /// A conversation, for a model that has a chat template.
    pub fn conversation(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::unlabelled("") }
    }

    /// Adds a second text.
    pub fn with_pair(self, pair: impl Into<String>) -> Self {
        Self { pair: Some(composed(pair)), ..self }
    }

    /// Adds features, separated by `;`.
    pub fn with_features(self, features: impl Into<String>) -> Self {
        Self { features: Some(composed(features)), ..self }
    }

    /// The line that it was read from or, in a Parquet file, the row. Both count from 1.
    pub(crate) fn line(&self) -> Option<usize> {
        self.line
    }
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: usually `system`, `user` or `assistant`.
    pub role: String,
    /// What is said.
    pub content: String,
}

impl Message {
    /// A turn, with its accents composed as in an [`Example`].
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: composed(content) }
    }
}

pub(super) fn composed(text: impl Into<String>) -> String {
    let text = text.into();
    match ComposingNormalizerBorrowed::new_nfc().normalize(&text) {
        Cow::Borrowed(_) => text,
        Cow::Owned(composed) => composed,
    }
}

/// A column of a data file. It parses from a name or a number.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Column {
    /// By its name in the header, whatever its case and the spaces around it.
    Name(String),
    /// By its position, counted from 1.
    Number(NonZeroUsize),
}

impl FromStr for Column {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().parse::<usize>().map(NonZeroUsize::new) {
            Ok(Some(number)) => Ok(Self::Number(number)),
            Ok(None) => Err(Error::Request("columns are numbered from 1".into())),
            Err(_) if text.trim().is_empty() => Err(Error::Request("a column needs a name or a number".into())),
            Err(_) => Ok(Self::Name(text.into())),
        }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "`{name}`"),
            Self::Number(number) => write!(f, "{number}"),
        }
    }
}

/// Which columns to read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Columns {
    /// The column of inputs. The default is `text`, or else `prompt`; in a file with no header, the first.
    pub text: Option<Column>,
    /// The column of second texts. By default there are none.
    pub pair: Option<Column>,
    /// The column of features. The default is `features` or, in a file with no header, the third, if there is one.
    pub features: Option<Column>,
    /// The column of targets. The default is `target`, or else `label`; `completion` beside `prompt`; in a file
    /// with no header, the second.
    pub target: Option<Column>,
    /// Whether a row with an empty target is kept, as a multi-label row that has no label must be.
    pub keep_empty_targets: bool,
}
