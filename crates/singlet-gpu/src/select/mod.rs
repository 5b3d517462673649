//! Chooses the variant that runs each kernel.
//!
//! The `registry` ranks the table of `variants` by rule, `tuning` may reorder them by timing, and the `selector` takes
//! the first that passes its `trials` and compiles.

pub mod compiler;
mod path;
pub mod registry;
mod sample;
pub mod selector;
pub mod trials;
mod tuning;
mod variants;
