//! Benchmarks of Singlet.
