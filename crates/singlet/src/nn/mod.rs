//! Layers, with PyTorch's initialisation and parameter names, and the [`Module`] trait that lists their variables.

mod embedding;
mod linear;
mod module;
mod norm;

pub use embedding::Embedding;
pub use linear::Linear;
pub use module::{Module, Visitor};
pub use norm::{LayerNorm, RmsNorm};
