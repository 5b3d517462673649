//! Internal to Singlet: the work behind the `singlet` command's diagnostics. Any release may change this API.

pub mod bench;
pub mod check;
pub mod probe;

/// The result of a diagnostic.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a diagnostic gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It was asked for something that makes no sense.
    #[error("{0}")]
    Request(String),
    /// The device computed a wrong answer.
    #[error("{0}")]
    WrongResult(String),
    /// A model could not be built.
    #[error(transparent)]
    Model(#[from] singlet_models::Error),
    /// The computation failed.
    #[error(transparent)]
    Compute(#[from] singlet::Error),
}

impl Error {
    /// Whether the request is at fault, and not the device.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Request(_) | Self::Compute(singlet::Error::Setting { .. } | singlet::Error::File { .. }))
    }
}
