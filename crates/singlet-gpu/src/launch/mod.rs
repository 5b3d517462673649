//! Turns a call of a compiled kernel, Singlet's or a user's, into a dispatch.

pub mod compiled;
pub mod custom;
