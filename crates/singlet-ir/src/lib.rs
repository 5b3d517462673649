//! Internal to Singlet: what a computation is. Depend on `singlet` instead; nothing here is stable.
//!
//! A computation is a graph of [`Node`]s. Each is one dense array, made by an [`Op`] from strided [`View`]s of others.

mod dtype;
mod error;
mod graph;
mod layout;
mod op;

pub use dtype::{Arithmetic, DType};
pub use error::{Error, Result, host_vec};
pub use graph::{Inputs, Node, State, Storage, View};
pub use layout::{Dims, Layout, Strides};
pub use op::{MatrixAxes, Op, Pointwise, Reduction};
