//! The singlet command.

fn main() {}
