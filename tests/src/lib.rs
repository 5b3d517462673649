//! End-to-end tests of Singlet, run on every device present.
