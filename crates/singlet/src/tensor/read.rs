//! The calls that make work happen.

use super::element::decode;
use crate::{Device, Element, Result, Tensor};

impl Tensor {
    /// Computes the elements and returns them in row-major order, converted to `T`.
    ///
    /// This is where an index out of range, anywhere among the ops that the tensor rests on, is reported at the latest.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        decode(&self.to_bytes()?, self.dtype()).map_err(|value| {
            Tensor::refuse("to_vec", &[self], format!("{value} is not a value of {}", std::any::type_name::<T>()))
        })
    }

    /// Computes and returns the one element.
    pub fn item<T: Element>(&self) -> Result<T> {
        if self.len() != 1 {
            return Err(Tensor::refuse("item", &[self], "it needs exactly one element"));
        }
        Ok(self.to_vec()?[0])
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
        let moved = Tensor::from_bytes(&self.to_bytes()?, self.dtype(), self.shape(), device)?;
        Ok(moved.with_gradient(self, [], move |gradient, []| gradient.to_device(&origin)))
    }

    /// The elements as they are stored, in row-major order.
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        if self.is_empty() {
            return self.checks.verify().map(|()| Vec::new());
        }
        let dense = if self.layout().is_contiguous() { self.detach() } else { self.copied() };
        self.device.flush(self.checks.flags().chain([dense.view.node.clone()]).collect())?;
        self.checks.verify()?;
        let start = dense.layout().offset as usize;
        self.device.executor().download(&dense.view.node, start..start + self.len())
    }
}
