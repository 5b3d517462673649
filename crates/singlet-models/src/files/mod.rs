//! A model's files: where they come from and where they go.

mod destination;
#[cfg(feature = "hub")]
mod download;
mod hub;
mod parts;
mod source;
#[cfg(test)]
mod tests;
mod tokenizer_json;
mod weights;

pub use destination::Destination;
pub(crate) use destination::Staging;
pub(crate) use parts::Parts;
pub(crate) use source::Source;
pub(crate) use tokenizer_json::{parse_tokenizer, use_tokenizer};
pub(crate) use weights::{Weights, blame_file};

pub(crate) const CONFIG: &str = "config.json";
const CHECKPOINT: &str = "checkpoint.singlet";
const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_INDEX: &str = "model.safetensors.index.json";
/// A folder of its own, since `transformers` would add an adapter that it found beside the weights to them again.
const ADAPTER: &str = "adapter";
const ADAPTER_FILES: [&str; 2] = ["adapter/adapter_config.json", "adapter/adapter_model.safetensors"];

/// The most layers that a config may give a stack.
pub(crate) const MAX_LAYERS: usize = 1024;
/// A tensor has no more elements than this, and the product of two such sizes cannot overflow.
pub(crate) const MAX_SIZE: usize = i32::MAX as usize;

/// Editors on Windows put it before UTF-8.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
