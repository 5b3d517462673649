//! Turns WGSL into compute pipelines.

pub mod driver_cache;
mod emit;
pub mod gate;
