//! Internal to Singlet: the WGSL sources.
