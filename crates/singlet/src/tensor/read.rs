//! The calls that make work happen.

use std::fmt;

use singlet_ir::host_vec;
use singlet_plan::Download;

use super::element::decode;
use crate::{Device, Element, Result, Tensor};

/// A tensor's elements on their way to the host. See [`Tensor::start_read`].
#[must_use]
pub struct Reading {
    /// Kept so that nothing is written over it.
    tensor: Tensor,
    /// `None` if there are no elements.
    download: Option<Download>,
}

impl Reading {
    /// Waits for the elements and returns them in row-major order, converted to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut values = host_vec(self.tensor.len())?;
        decode(&self.bytes()?, self.tensor.dtype(), &mut values).map(|()| values).map_err(|value| {
            let reason = format!("{value} is not a value of {}", std::any::type_name::<T>());
            Tensor::refuse("to_vec", &[&self.tensor], reason)
        })
    }

    /// Waits for the one element and returns it.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.tensor.require_one_element()?;
        Ok(self.to_vec()?[0])
    }

    pub(crate) fn bytes(&self) -> Result<Vec<u8>> {
        self.tensor.checks.verify()?;
        let Some(download) = &self.download else { return Ok(Vec::new()) };
        let bytes = self.tensor.device.executor().finish_download(download)?;
        self.tensor.check_nan_trace_of_part(&bytes).map(|()| bytes)
    }
}

impl fmt::Debug for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reading").field(&self.tensor).finish()
    }
}

impl Tensor {
    /// Computes the elements and returns them in row-major order, converted to `T`.
    ///
    /// This is where an index out of range, anywhere among the ops that the tensor rests on, is reported at the latest.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.start_read()?.to_vec()
    }

    /// Computes and returns the one element.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.require_one_element()?;
        self.start_read()?.item()
    }

    /// Starts computing the elements and sending them to the host, and returns without waiting for a GPU.
    ///
    /// ```
    /// # let device = singlet::Device::best()?;
    /// let total = singlet::Tensor::arange(5, &device)?.sum(.., false)?.start_read()?;
    /// // The host is free here, to prepare the next batch or to start the next step.
    /// assert_eq!(total.item::<i32>()?, 10);
    /// # Ok::<(), singlet::Error>(())
    /// ```
    pub fn start_read(&self) -> Result<Reading> {
        if self.is_empty() {
            return Ok(Reading { tensor: self.detach(), download: None });
        }
        let tensor = if self.layout().is_contiguous() { self.detach() } else { self.copied() };
        let (flags, start) = (self.checks.flags().collect(), tensor.layout().offset as usize);
        let download = self.device.start_download(flags, &tensor.view.node, start..start + self.len())?;
        Ok(Reading { tensor, download: Some(download) })
    }

    /// Starts computing these tensors together, without reading them or waiting.
    pub fn materialize(tensors: &[&Tensor]) -> Result<()> {
        let mut rest = tensors.to_vec();
        while let Some(device) = rest.first().map(|tensor| tensor.device()) {
            let here = rest.iter().filter(|tensor| tensor.device() == device);
            let values = here.clone().filter(|tensor| tensor.is_pending()).map(|tensor| tensor.view.node.clone());
            device.flush(values.chain(here.flat_map(|tensor| tensor.checks.flags())).collect())?;
            rest.retain(|tensor| tensor.device() != device);
        }
        Ok(())
    }

    /// The same values on `device`. They are computed now and copied through the host. Gradients flow back.
    pub fn to_device(&self, device: &Device) -> Result<Tensor> {
        if self.device == *device {
            return Ok(self.clone());
        }
        let origin = self.device.clone();
        let moved = Tensor::from_bytes(&self.to_bytes()?, self.dtype(), self.shape(), device)?.with_checks_of(self);
        Ok(moved.with_gradient(self, [], move |gradient, []| gradient.to_device(&origin)).with_eager_gradient())
    }

    /// The elements as they are stored, in row-major order.
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        self.start_read()?.bytes()
    }

    fn require_one_element(&self) -> Result<()> {
        (self.len() == 1).then_some(()).ok_or_else(|| Tensor::refuse("item", &[self], "it needs exactly one element"))
    }
}
