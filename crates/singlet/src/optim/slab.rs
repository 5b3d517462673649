//! Packs small parameters end to end, so that one dispatch updates many.
//!
//! After a step each parameter is a view of the new slab, so the next step finds the weights and the state packed
//! already. Only the gradients are written into place, by the kernels that compute them where fusion allows.

use std::sync::Arc;

use singlet_ir::Layout;

use super::stepper::Step;
use crate::{Result, Tensor};

/// A parameter with more elements than this fills a dispatch by itself, and packing would only copy its gradient.
const MAX_PACKED: usize = 1 << 14;
const MAX_SLAB: usize = 1 << 22;

pub struct Member {
    /// The parameter's place in its optimizer.
    pub index: usize,
    pub step: Step,
    pub weights: Tensor,
}

/// Parameters that are updated as one tensor.
pub struct Slab(Vec<Member>);

pub fn group(members: impl Iterator<Item = Member>) -> Vec<Slab> {
    let (mut alone, mut packed) = (Vec::new(), Vec::<Slab>::new());
    for member in members {
        if member.weights.len() > MAX_PACKED {
            alone.push(Slab(vec![member]));
        } else if let Some(slab) = packed.iter_mut().find(|slab| slab.admits(&member)) {
            slab.0.push(member);
        } else {
            packed.push(Slab(vec![member]));
        }
    }
    packed.into_iter().chain(alone).collect()
}

impl Slab {
    fn admits(&self, member: &Member) -> bool {
        let first = &self.0[0];
        (first.step, first.weights.dtype(), first.weights.device())
            == (member.step, member.weights.dtype(), member.weights.device())
            && (self.0.len() + 1) * MAX_PACKED <= MAX_SLAB
    }

    pub fn step(&self) -> Step {
        self.0[0].step
    }

    /// One tensor of each member, end to end. A lone member's keeps its shape and its layout.
    pub fn pack(&self, tensor_of: impl Fn(&Member) -> Tensor) -> Result<Tensor> {
        if let [only] = &self.0[..] {
            return Ok(tensor_of(only));
        }
        let parts: Vec<Tensor> = self.0.iter().map(tensor_of).map(|part| part.reshaped(&[part.len()])).collect();
        let node = &parts[0].view().node;
        let end = parts.iter().try_fold(0, |end, part| {
            let follows = Arc::ptr_eq(&part.view().node, node)
                && part.layout().is_contiguous()
                && part.layout().offset == end as isize;
            (follows || part.is_empty()).then(|| end + part.len())
        });
        if end == Some(node.len) {
            Ok(parts[0].with_layout(Layout::contiguous(&[node.len])))
        } else {
            Tensor::cat(&parts, 0)
        }
    }

    /// Each member's index, and a function that finds its part in a packed tensor.
    pub fn parts(&self) -> impl Iterator<Item = (usize, impl Fn(&Tensor) -> Tensor)> {
        self.0.iter().scan(0, move |end, member| {
            let start = std::mem::replace(end, *end + member.weights.len());
            let unpack = move |packed: &Tensor| match self.0.len() {
                1 => packed.clone(),
                _ => packed.sliced(0, start, member.weights.len(), 1).reshaped(member.weights.shape()),
            };
            Some((member.index, unpack))
        })
    }
}
