//! Finds adapters, says what they can do, and opens one.

pub mod adapter;
pub mod capabilities;
pub mod context;
pub mod disk_cache;
mod opening;
pub mod request;
