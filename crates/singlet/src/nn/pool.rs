//! Pooling as layers. They have no variables.

use super::{Module, Visitor};
use crate::{PoolOptions, Result, Tensor};

/// The maximum of each window of an image.
#[derive(Clone, Copy, Debug)]
pub struct MaxPool2d(PoolOptions);

/// The mean of each window of an image. Padding counts as zeros, as it does by default in PyTorch.
#[derive(Clone, Copy, Debug)]
pub struct AvgPool2d(PoolOptions);

/// Averages an image of any size to a fixed one.
#[derive(Clone, Copy, Debug)]
pub struct AdaptiveAvgPool2d([usize; 2]);

impl MaxPool2d {
    /// A layer with these windows.
    pub fn new(windows: PoolOptions) -> Self {
        Self(windows)
    }

    /// See [`Tensor::max_pool2d`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.max_pool2d(self.0)
    }
}

impl AvgPool2d {
    /// A layer with these windows.
    pub fn new(windows: PoolOptions) -> Self {
        Self(windows)
    }

    /// See [`Tensor::avg_pool2d`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.avg_pool2d(self.0, true)
    }
}

impl AdaptiveAvgPool2d {
    /// A layer whose output has this height and width.
    pub fn new(output_size: [usize; 2]) -> Self {
        Self(output_size)
    }

    /// See [`Tensor::adaptive_avg_pool2d`].
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.adaptive_avg_pool2d(self.0)
    }
}

impl Module for MaxPool2d {
    fn visit(&self, _: &mut Visitor) {}
}

impl Module for AvgPool2d {
    fn visit(&self, _: &mut Visitor) {}
}

impl Module for AdaptiveAvgPool2d {
    fn visit(&self, _: &mut Visitor) {}
}
