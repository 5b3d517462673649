//! A model's files: where they come from and where they go.

mod adapter;
mod destination;
#[cfg(feature = "hub")]
mod download;
mod hub;
mod names;
mod parts;
mod pretrained;
mod source;
#[cfg(test)]
mod tests;
mod tokenizer_json;
mod weights;

pub(crate) use adapter::{Adapter, PEFT_PREFIX};
pub use destination::Destination;
pub(crate) use destination::Staging;
pub(crate) use names::*;
pub(crate) use parts::Parts;
pub(crate) use pretrained::{CONFIG_KEY, Pretrained, VERSION_KEY, is_set};
pub(crate) use source::Source;
pub(crate) use tokenizer_json::{parse_tokenizer, use_tokenizer};
pub(crate) use weights::{Weights, blame_file};

/// The most layers that a config may give a stack.
pub(crate) const MAX_LAYERS: usize = 1024;
/// A tensor has no more elements than this, and the product of two such sizes cannot overflow.
pub(crate) const MAX_SIZE: usize = i32::MAX as usize;

/// Editors on Windows put it before UTF-8.
pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
