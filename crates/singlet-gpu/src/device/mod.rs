//! Finds adapters, says what they can do, and opens one.

pub mod adapter;
pub mod context;
pub mod disk_cache;
pub mod limits;
mod opening;
pub mod request;
pub mod target;
