//! Set-up, tests and lints of Singlet.

fn main() {}
