//! Packs parameters end to end, so that one dispatch updates many.
//!
//! After a step each parameter is a view of the new slab, so the next step finds the weights and the state packed
//! already, and the backward pass writes the gradients into a slab of the same shape.

use std::sync::Arc;

use singlet_ir::{Dims, Layout};

use crate::{Result, Tensor};

/// A parameter with more elements than this fills a dispatch by itself.
const MAX_PACKED: usize = 1 << 19;
const MAX_SLAB: usize = 1 << 22;

pub struct Member {
    /// The parameter's place in its optimizer.
    pub index: usize,
    /// Members share a slab only if their group and their count of steps are the same.
    pub group: usize,
    pub steps: u64,
    pub weights: Tensor,
}

/// Parameters that are updated as one tensor.
pub struct Slab {
    members: Vec<Member>,
    len: usize,
    /// Where each member lies in the slab, in the order of its weights.
    parts: Vec<Layout>,
}

pub fn group(members: impl Iterator<Item = Member>) -> Vec<Slab> {
    let mut slabs: Vec<Slab> = Vec::new();
    for member in members {
        let len = member.weights.len();
        match slabs.iter_mut().find(|slab| slab.admits(&member)) {
            Some(slab) => {
                slab.members.push(member);
                slab.len += len;
            }
            None => slabs.push(Slab { members: vec![member], len, parts: Vec::new() }),
        }
    }
    // Odd sizes go last, so that the others start where a vector can be loaded.
    for slab in &mut slabs {
        slab.members.sort_by_key(|member| std::cmp::Reverse(member.weights.len().trailing_zeros().min(2)));
        let mut end = 0;
        for member in &slab.members {
            slab.parts.push(Layout { offset: end, ..Layout::dense(member.weights.shape(), &member.order()) });
            end += member.weights.len() as isize;
        }
    }
    slabs
}

/// One or more tensors in one axis. If they already lie so in an array, and fill it, nothing is copied.
pub fn end_to_end(parts: &[Tensor]) -> Result<Tensor> {
    let node = &parts[0].view().node;
    let end = parts.iter().try_fold(0, |end, part| {
        let follows = Arc::ptr_eq(&part.view().node, node)
            && part.layout().is_contiguous()
            && part.layout().offset == end as isize;
        follows.then(|| end + part.len())
    });
    if end == Some(node.len) {
        return Ok(parts[0].with_layout(Layout::contiguous(&[node.len])));
    }
    Tensor::cat(&parts.iter().map(|part| part.reshaped(&[part.len()])).collect::<Vec<_>>(), 0)
}

impl Slab {
    fn admits(&self, member: &Member) -> bool {
        let first = self.first();
        [first, member].iter().all(|member| (1..=MAX_PACKED).contains(&member.weights.len()))
            && self.len + member.weights.len() <= MAX_SLAB
            && (first.group, first.steps, first.weights.dtype(), first.weights.device())
                == (member.group, member.steps, member.weights.dtype(), member.weights.device())
    }

    pub fn first(&self) -> &Member {
        &self.members[0]
    }

    /// One tensor of each member, end to end, each in the order of its weights. A lone member's keeps its shape.
    pub fn pack<'a>(&'a self, tensor_of: impl Fn(&'a Member) -> &'a Tensor) -> Result<Tensor> {
        let first = tensor_of(self.first());
        let node = &first.view().node;
        if let [only] = &self.members[..] {
            return Ok(if node.len > first.len() { first.copied_in(&only.order()) } else { first.clone() });
        }
        // At every step but the first they are packed already.
        let is_in_place = |(member, part): (&'a Member, &Layout)| {
            let view = tensor_of(member).view();
            Arc::ptr_eq(&view.node, node) && view.layout == *part
        };
        if node.len == self.len && self.members.iter().zip(&self.parts).all(is_in_place) {
            return Ok(first.with_layout(Layout::contiguous(&[self.len])));
        }
        let parts: Vec<Tensor> = self.members.iter().map(|member| tensor_of(member).permuted(member.order())).collect();
        end_to_end(&parts)
    }

    /// Each member's index, and a function that finds its part in a packed tensor.
    pub fn parts(&self) -> impl Iterator<Item = (usize, impl Fn(&Tensor) -> Tensor)> {
        self.members.iter().zip(&self.parts).map(|(member, part)| {
            let is_alone = self.members.len() == 1;
            (
                member.index,
                move |packed: &Tensor| if is_alone { packed.clone() } else { packed.with_layout(part.clone()) },
            )
        })
    }
}

impl Member {
    fn order(&self) -> Dims {
        self.weights.layout().memory_order()
    }
}
