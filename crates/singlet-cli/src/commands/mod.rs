//! One module for each subcommand, with its flags and what it prints.

pub mod bench;
pub mod check;
pub mod eval;
pub mod kernels;
pub mod predict;
pub mod probe;
pub mod train;
