//! Layers, with PyTorch's initialisation and parameter names, and the [`Module`] trait that lists their variables.
//!
//! A `clone` of a layer shares its weights. [`Module::deep_copy`] copies them.

mod adapter;
mod attention;
mod batch_norm;
mod conv;
mod copy;
mod dropout;
mod embedding;
mod gru;
mod linear;
mod lora;
mod lstm;
mod module;
mod norm;
mod partial_state;
mod pool;
mod recurrent;
#[cfg(test)]
mod tests;

pub use attention::MultiheadAttention;
pub use batch_norm::BatchNorm;
pub use conv::{Conv, Conv1d, Conv2d};
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use gru::Gru;
pub use linear::Linear;
pub use lora::Lora;
pub use lstm::{Lstm, LstmCell};
pub use module::{Module, Visitor};
pub use norm::{GroupNorm, LayerNorm, RmsNorm};
pub use partial_state::IncompatibleKeys;
pub use pool::{AdaptiveAvgPool2d, AvgPool2d, MaxPool2d};
pub use recurrent::RecurrentOptions;
pub use singlet_derive::Module;

use crate::{Error, Result};

/// Refuses to build `layer` unless its settings hold.
fn require(layer: &'static str, holds: bool, reason: impl FnOnce() -> String) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Error::Argument { op: layer, operands: String::new(), reason: reason() })
}
