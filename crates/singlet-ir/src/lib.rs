//! Internal to Singlet: what a computation is. Depend on `singlet` instead; nothing here is stable.
//!
//! A computation is a graph of [`Node`]s. Each is one dense array, made from strided [`View`]s of others by a primitive
//! [`Op`] or by a [`Composite`]. The graph says what to compute. How, on some [`Target`], is left to the planner, which
//! replaces each composite by its definition in primitives, and each sum that is too long by its [`stages`].

mod card;
pub mod composite;
mod dtype;
mod error;
mod feature;
mod graph;
mod layout;
mod names;
mod op;
pub mod stages;
mod target;
mod view;

pub use card::Card;
pub use composite::Composite;
pub use dtype::{Arithmetic, DType};
pub use error::{Error, Result, host_vec};
pub use feature::{Feature, Features};
pub use graph::{Call, CallCopies, Inputs, Node, Producer, Scalar, State, Storage};
pub use layout::{Dims, Layout, Strides, broadcast_shapes};
pub use op::{MatrixAxes, Op, Pointwise, Reduction};
pub use target::{Limits, Processor, Target};
pub use view::View;
