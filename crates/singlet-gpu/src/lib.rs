//! Internal to Singlet: the wgpu backend. Depend on `singlet` instead; nothing here is stable.
//!
//! For each kernel the `registry` ranks the variants, `tuning` may reorder them, and `prepare` takes the first that has
//! passed its `trials`. `shader` writes it out, the `gate` makes a pipeline of it, and the `recorder` puts its
//! dispatches on the queue.

mod adapter;
mod backend;
mod bind_groups;
mod capabilities;
mod ceilings;
mod compiled;
mod context;
mod custom;
mod disk_cache;
mod emit;
mod exchange;
mod exercise;
mod gate;
mod memory;
mod opening;
mod pipeline_cache;
mod prepare;
mod receipts;
mod recorder;
mod registry;
mod shader;
mod timestamps;
mod trials;
mod tuning;
mod variants;

pub use adapter::{Adapter, AdapterKind, Support, adapters};
pub use backend::{Gpu, Patch, Request};
pub use capabilities::{AdapterLimits, Feature, Features, LimitSet};
pub use ceilings::Ceilings;
pub use custom::CustomShader;
pub use registry::{Choice, PassedOver, variant_names};
pub use wgpu;
