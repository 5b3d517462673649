//! Internal to Singlet: the work behind probe, check and bench.
