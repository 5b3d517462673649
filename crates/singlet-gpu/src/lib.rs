//! Internal to Singlet: the wgpu backend. Depend on `singlet` instead; nothing here is stable.
//!
//! [`Gpu`] is the backend. A kernel passes through the folders in this order:
//!
//! 1. `select` ranks the kernel's variants, and takes the first that works on this driver.
//! 2. `shader` writes that variant's WGSL.
//! 3. `pipeline` validates the WGSL at the FP64 gate, and compiles it.
//! 4. `launch` turns each call of the compiled kernel into a dispatch.
//! 5. `queue` records and submits the dispatches, and reads results back.
//!
//! All of them rest on `device`, which finds and opens adapters.

mod device;
mod gpu;
mod launch;
mod pipeline;
mod queue;
mod roofline;
mod select;
mod shader;

pub use device::adapter::{Adapter, AdapterKind, Support, adapters};
pub use device::limits::{AdapterLimits, LimitSet};
pub use device::request::{Patch, Request};
pub use gpu::Gpu;
pub use launch::custom::CustomShader;
pub use roofline::PeakRates;
pub use select::registry::{Choice, PassedOver, variant_names};
pub use select::trials::Trial;
pub use wgpu;
