//! The order of a tensor's axes in memory. It never changes a value, only how fast the next op runs.

use singlet_ir::Dims;

use crate::{Result, Tensor};

impl Tensor {
    /// The same values, lying in memory in row-major order.
    pub fn contiguous(&self) -> Tensor {
        if self.layout().is_contiguous() {
            self.clone()
        } else {
            self.copied().with_gradient(self, [], |g, []| Ok(g.clone()))
        }
    }

    /// The same `[batch, channels, ..]` tensor, with the channels of each position side by side in memory: NHWC.
    ///
    /// Convolution, pooling, padding, norms and pointwise ops keep that order, and so do their gradients. With one
    /// channel, or one position, the two orders are the same thing, and a convolution takes it for NCHW.
    pub fn channels_last(&self) -> Result<Tensor> {
        if self.rank() < 3 {
            return Err(Tensor::refuse(
                "channels_last",
                &[self],
                "it needs a batch, channels, and at least one more axis",
            ));
        }
        self.in_order(&[0].into_iter().chain(2..self.rank()).chain([1]).collect::<Dims>(), |stored| {
            Ok(stored.contiguous())
        })
    }

    /// Whether neighbouring channels (axis 1) are closer in memory than neighbours along any later axis.
    pub fn is_channels_last(&self) -> bool {
        self.layout().is_channels_last()
    }

    /// Applies `function` with the axes permuted into `order`, and permutes its result back.
    pub(crate) fn in_order(&self, order: &[usize], function: impl FnOnce(Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let mut inverse = Dims::from_slice(order);
        order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        Ok(function(self.permuted(order.into()))?.permuted(inverse))
    }

    /// These values on the device of `model`, which has their shape, and lying in memory as it does. Sums over them then
    /// add up in the same order.
    pub(crate) fn placed_like(&self, model: &Tensor) -> Result<Tensor> {
        let (moved, order) = (self.detach().to_device(model.device())?, model.layout().memory_order());
        Ok(if moved.layout().permute(&order).is_contiguous() { moved } else { moved.copied_in(&order) })
    }
}
