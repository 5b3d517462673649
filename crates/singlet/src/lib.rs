//! Train neural networks on any GPU that wgpu reaches.
