//! Device memory, and the commands that are submitted to the device.

pub mod bind_groups;
pub mod exchange;
pub mod memory;
pub mod pass_counter;
mod readback;
pub mod recorder;
mod timestamps;
