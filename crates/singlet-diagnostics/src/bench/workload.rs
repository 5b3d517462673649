//! What the problems have in common.

use singlet::{Device, Precision, Tensor};

use super::{Layout, Mode};
use crate::{Error, Result};

/// How a problem is to be run.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub device: &'a Device,
    pub mode: Mode,
    pub batch_size: usize,
    pub side: Option<usize>,
    pub layout: Layout,
    pub precision: Precision,
    pub replays: bool,
}

/// A problem's inputs and parameters, made once and already on the device.
pub trait Workload {
    /// Submits all the work of one step, and gives the results that can be checked.
    fn step(&mut self) -> Result<Vec<Tensor>>;

    /// Compares a step's `results` with the host's, since a driver that cuts a loop short is fast too.
    fn check(&self, _results: &[Tensor]) -> Result<()> {
        Ok(())
    }

    /// How many numbers are learnt.
    fn parameters(&self) -> usize {
        0
    }

    /// How the input lies in memory, if it is an image.
    fn layout(&self) -> Option<Layout> {
        None
    }
}

impl Setting<'_> {
    /// A batch of N(0, 1) samples, each of this shape.
    pub fn batch(&self, shape: &[usize]) -> Result<Tensor> {
        self.normal(&[&[self.batch_size], shape].concat())
    }

    /// A batch of N(0, 1) images in the chosen layout.
    pub fn images(&self, shape: [usize; 3]) -> Result<Tensor> {
        let images = self.batch(&shape)?;
        if self.layout == Layout::Nhwc { ready(images.channels_last()?) } else { Ok(images) }
    }

    /// In the dtype that products take.
    pub fn normal(&self, shape: &[usize]) -> Result<Tensor> {
        ready(Tensor::normal(shape, 0.0, 1.0, self.device)?.cast(self.precision.products()))
    }

    /// A batch of uniform classes or tokens. They are uploaded, as a user's are.
    pub fn labels(&self, shape: &[usize], classes: i32) -> Result<Tensor> {
        let shape = [&[self.batch_size], shape].concat();
        let labels = Tensor::randint(&shape, 0, classes, &Device::cpu())?.to_vec::<i32>()?;
        Ok(Tensor::from_slice(&labels, &shape, self.device)?)
    }
}

fn ready(tensor: Tensor) -> Result<Tensor> {
    Tensor::materialize(&[&tensor])?;
    Ok(tensor)
}

pub fn submit(results: Vec<Tensor>) -> Result<Vec<Tensor>> {
    Tensor::materialize(&results.iter().collect::<Vec<_>>())?;
    Ok(results)
}

pub fn read_loss(loss: &Tensor) -> Result<()> {
    match loss.item::<f32>()? {
        loss if loss.is_finite() => Ok(()),
        loss => Err(Error::WrongResult(format!("the loss is {loss}"))),
    }
}
