//! A model's files: where they come from and where they go.

mod destination;
mod hub;
mod source;
mod weights;

pub use destination::Destination;
pub(crate) use destination::Staging;
pub(crate) use source::Source;
pub(crate) use weights::Weights;

pub(crate) const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_INDEX: &str = "model.safetensors.index.json";
