//! What can go wrong, and whether the input is to blame.

use std::path::{Path, PathBuf};

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read data, or to load, train or save a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A data file is missing, broken or ambiguous.
    #[error("{}{}: {reason}", path.display(), line.map(|line| format!(", line {line}")).unwrap_or_default())]
    Data {
        /// The file.
        path: PathBuf,
        /// The line at fault, counted from 1.
        line: Option<usize>,
        /// What is wrong.
        reason: String,
    },
    /// A model is unknown or unsupported, or one of its files is broken.
    #[error("cannot load {location}: {reason}")]
    Model {
        /// The model's name, or the file at fault.
        location: String,
        /// What is wrong.
        reason: String,
    },
    /// An option is out of range, or does not suit the model or the data.
    #[error("{0}")]
    Request(String),
    /// The Hub could not be reached, or a transfer broke off.
    #[error("cannot download {file} of `{model}`: {reason}\nhelp: check the connection, or give a folder instead")]
    Download {
        /// The model's name on the Hub.
        model: String,
        /// The file that was wanted.
        file: String,
        /// What went wrong.
        reason: String,
    },
    /// A model could not be written.
    #[error("cannot write {}: {reason}", path.display())]
    Save {
        /// The file or folder.
        path: PathBuf,
        /// What went wrong.
        reason: String,
    },
    /// A loss, gradient or prediction was infinite or NaN.
    #[error("{0}")]
    NonFinite(String),
    /// The computation itself failed.
    #[error(transparent)]
    Compute(#[from] singlet::Error),
}

impl Error {
    /// Whether the caller's arguments or files are at fault, and not the work done with them.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Data { .. } | Self::Model { .. } | Self::Request(_))
    }

    pub(crate) fn model_file(path: &Path, reason: impl ToString) -> Self {
        Self::Model { location: path.display().to_string(), reason: reason.to_string() }
    }

    pub(crate) fn save(path: &Path, reason: impl ToString) -> Self {
        Self::Save { path: path.to_owned(), reason: reason.to_string() }
    }
}

/// Refuses a request unless `condition` holds.
pub(crate) fn require(condition: bool, otherwise: impl Into<String>) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Request(otherwise.into())) }
}

/// The first few `items`, for a message that must stay short however many there are.
pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `text` in backticks, cut short if it is long.
pub(crate) fn quoted(text: impl AsRef<str>) -> String {
    let text = text.as_ref().replace('\n', " ");
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}
