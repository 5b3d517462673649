//! Internal to Singlet: the wgpu backend.
