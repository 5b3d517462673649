//! Functions that only ATen asks for, written in Singlet's ops. They fuse like any others.

pub mod elementary;
pub mod special;
