//! Internal to Singlet: what a computation is.
