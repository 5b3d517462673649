//! The tensor type, and the crate's own means of recording primitives and composites on it. The ops that users call are in `ops`.

mod arguments;
#[cfg(feature = "ndarray")]
mod arrays;
mod buffers;
mod checks;
mod composites;
mod construct;
mod display;
mod element;
mod foreign;
mod nan_tracing;
mod primitives;
mod read;
mod rollback;

use std::fmt;
use std::sync::Arc;

pub use arguments::{Axes, Integer, Operand, Shape};
pub(crate) use checks::Checks;
pub use element::Element;
pub use read::Reading;
pub(crate) use rollback::Rollback;
use singlet_ir::{Layout, Node, State, View};

use crate::autograd::Record;
use crate::{DType, Device, Error, Result};

/// An array of numbers on a device. It is immutable, and cheap to clone.
///
/// Ops follow PyTorch: operands broadcast, mixed dtypes promote, and a negative axis counts from the end. Each checks
/// its operands at the call, and then only records what is to be done. A tensor holds fewer than 2^31 elements.
#[derive(Clone)]
pub struct Tensor {
    view: View,
    device: Device,
    checks: Checks,
    known: Known,
    pub(crate) record: Option<Arc<Record>>,
}

/// What the host knows about the node behind a tensor.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Nothing,
    /// It is a variable's value.
    Parameter,
    /// It holds integers, of which these are the least and the greatest. An op need not check them on the device.
    Range(i32, i32),
}

impl Tensor {
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.view.layout.shape
    }

    /// The size of one axis.
    pub fn size(&self, dim: isize) -> Result<usize> {
        Ok(self.shape()[self.existing_axis("size", dim)?])
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.view.layout.len()
    }

    /// Whether some axis has no elements.
    pub fn is_empty(&self) -> bool {
        self.view.layout.is_empty()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.view.node.dtype
    }

    /// Where the elements are.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The step in memory, in elements, along each axis. It is 0 along an axis that is broadcast or has one element.
    pub fn strides(&self) -> &[isize] {
        &self.view.layout.strides
    }

    pub(crate) fn view(&self) -> &View {
        &self.view
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.view.layout
    }

    /// Another look at the same elements, untracked.
    pub(crate) fn with_layout(&self, layout: Layout) -> Tensor {
        let view = self.view.with_layout(layout);
        Tensor { view, device: self.device.clone(), checks: self.checks.clone(), known: self.known, record: None }
    }

    /// The same look at a node that has the same values, untracked.
    pub(crate) fn with_node(&self, node: Arc<Node>) -> Tensor {
        Tensor { view: View { node, layout: self.layout().clone() }, ..self.detach() }
    }

    /// A tensor like this one whose work has failed, so that reading it, or what is made from it, gives `error`.
    pub(crate) fn failed(&self, error: Error) -> Tensor {
        self.with_node(Node::new(self.dtype(), self.view.node.len, State::Failed(error)))
    }

    pub(crate) fn is_pending(&self) -> bool {
        matches!(&*self.view.node.state(), State::Pending(producer) if !producer.is_generated())
    }

    pub(crate) fn into_parameter(self) -> Tensor {
        Tensor { known: Known::Parameter, ..self }
    }

    /// The id and the size of the node, unless it would be in memory anyway.
    pub(crate) fn activation_bytes(&self) -> Option<(u64, u64)> {
        let node = &self.view.node;
        (self.known != Known::Parameter).then(|| (node.id, (node.len * node.dtype.bytes()) as u64))
    }

    /// The error of an op that does not accept its operands.
    pub(crate) fn refuse(op: &'static str, operands: &[&Tensor], reason: impl Into<String>) -> Error {
        let operands: Vec<_> =
            operands.iter().map(|tensor| format!("{}{:?}", tensor.dtype(), tensor.shape())).collect();
        let operands = match operands.split_last() {
            Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
            _ => operands.concat(),
        };
        Error::Argument { op, operands, reason: reason.into() }
    }

    /// Why an op refuses this tensor as its `role`, for which it needs the shape `needed`.
    pub(crate) fn wrong_shape(&self, role: &str, needed: &[usize]) -> String {
        format!("for {role} it needs {needed:?}, and got {:?}", self.shape())
    }

    pub(crate) fn require_shape(&self, op: &'static str, role: &str, needed: &[usize]) -> Result<()> {
        (self.shape() == needed)
            .then_some(())
            .ok_or_else(|| Tensor::refuse(op, &[self], self.wrong_shape(role, needed)))
    }

    pub(crate) fn require_float(&self, op: &'static str) -> Result<()> {
        self.dtype()
            .is_float()
            .then_some(())
            .ok_or_else(|| Tensor::refuse(op, &[self], "it needs a floating-point dtype"))
    }

    pub(crate) fn require_same_device(op: &'static str, operands: &[&Tensor]) -> Result<()> {
        operands.iter().find(|tensor| tensor.device != operands[0].device).map_or(Ok(()), |other| {
            let (one, another) = (operands[0].device.name(), other.device.name());
            let reason = format!("they are on two devices, \"{one}\" and \"{another}\"; move one with `to_device`");
            Err(Tensor::refuse(op, operands, reason))
        })
    }

    /// The number of elements in `shape`, which kernels must be able to count in an i32.
    pub(crate) fn checked_len(op: &'static str, shape: &[usize]) -> Result<usize> {
        // Empty axes are passed over, so that no reduction of an empty tensor can overflow either.
        let len = shape.iter().try_fold(1_usize, |len, &size| len.checked_mul(size.max(1)));
        match len.filter(|&len| i32::try_from(len).is_ok()) {
            Some(len) => Ok(if shape.contains(&0) { 0 } else { len }),
            None => Err(Tensor::refuse(
                op,
                &[],
                format!("the shape {shape:?} is too large: a tensor must have fewer than 2^31 elements"),
            )),
        }
    }
}

impl AsRef<Tensor> for Tensor {
    fn as_ref(&self) -> &Tensor {
        self
    }
}

impl fmt::Debug for Tensor {
    /// The dtype, shape and device. Nothing is computed.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?} on \"{}\")", self.dtype(), self.shape(), self.device.name())
    }
}
