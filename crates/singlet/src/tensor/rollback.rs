//! Replacing values in place, and getting them back if the work cannot be started.
//!
//! The planner writes a result over an array only if no handle is left on that. So a step has to let go of the old
//! weights before it flushes, and yet must leave them as they were if the flush fails. Until it succeeds, the pending
//! ops hold their inputs, and a weak handle finds them again.

use std::sync::{Arc, Weak};

use singlet_ir::{Layout, Node, View};

use super::{Checks, Known};
use crate::{Device, Result, Tensor};

/// Tensors that pending ops read, and are about to replace. Nothing may flush between recording those ops and
/// [`materialize`](Self::materialize): see [`without_automatic_flushes`](crate::device::without_automatic_flushes).
#[derive(Default)]
pub struct Rollback {
    old: Vec<WeakTensor>,
    /// Nodes that no pending op is sure to hold until the last flush.
    pinned: Vec<Arc<Node>>,
}

struct WeakTensor {
    node: Weak<Node>,
    layout: Layout,
    device: Device,
    checks: Checks,
    known: Known,
}

impl Rollback {
    /// Notes one more tensor.
    pub fn add(&mut self, tensor: Tensor) {
        // Only the device that is flushed last can write in place. One that traces NaN computes each op at once.
        let is_flushed_last = self.old.first().is_none_or(|first| first.device == tensor.device);
        if !is_flushed_last || tensor.is_empty() || tensor.device.nan_tracer().is_some() {
            self.pinned.push(tensor.view.node.clone());
        }
        let Tensor { view: View { node, layout }, device, checks, known, .. } = tensor;
        self.old.push(WeakTensor { node: Arc::downgrade(&node), layout, device, checks, known });
    }

    /// Holds all the old tensors, so that none can be written over.
    pub fn pin(&mut self) {
        self.pinned.extend(self.old.iter().filter_map(|old| old.node.upgrade()));
    }

    /// Starts computing the tensors that take the place of the old ones.
    pub fn materialize(&self, mut new: Vec<&Tensor>) -> Result<()> {
        if let Some(first) = self.old.first() {
            new.sort_by_key(|tensor| tensor.device == first.device);
        }
        Tensor::materialize(&new)
    }

    /// The old tensors in their order, untracked. `None` if the work failed only after it had begun to overwrite them.
    pub fn recover(self) -> Option<Vec<Tensor>> {
        let tensors = self.old.into_iter().map(|WeakTensor { node, layout, device, checks, known }| {
            Some(Tensor { view: View { node: node.upgrade()?, layout }, device, checks, known, record: None })
        });
        tensors.collect()
    }
}
