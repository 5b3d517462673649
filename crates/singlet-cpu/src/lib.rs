//! Internal to Singlet: the CPU backend.
