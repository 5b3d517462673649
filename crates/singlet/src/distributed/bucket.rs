//! Parameters that travel together, as one array which is cut into equal parts, one for each rank.
//!
//! A cut can fall inside a parameter, so the parts are even however large an embedding is. The weights are views of
//! that array, so the backward pass writes their gradients into one like it, ready to be sent.

use std::ops::Range;

use singlet_ir::Dims;

use super::World;
use crate::optim::end_to_end;
use crate::{DType, Device, Result, Tensor, Variable};

/// The elements in a bucket of several parameters: enough to hide a network's latency, and few enough that the first
/// is on its way early in the backward pass.
const MAX_LEN: usize = 1 << 22;

#[derive(Debug)]
pub struct Bucket {
    pub members: Vec<Member>,
    pub len: usize,
    /// The elements in each rank's part. The last parts may reach past the end.
    pub part: usize,
}

#[derive(Debug)]
pub struct Member {
    /// The model's parameter.
    pub whole: Variable,
    /// What the optimizer updates in its place: the elements that lie in this rank's part, in one axis.
    pub shard: Variable,
    /// The parameter's axes, from the slowest in memory to the fastest.
    order: Dims,
    /// Where it begins in the bucket.
    start: usize,
    /// Which of its elements the shard has.
    own: Range<usize>,
}

impl Bucket {
    /// Buckets from the last parameter to the first, which is about the order in which their gradients are complete.
    pub fn all(parameters: &[Variable], world: &World) -> Vec<Self> {
        let kind = |variable: &Variable| {
            let value = variable.value();
            (value.dtype(), value.device().clone(), variable.is_trainable())
        };
        let mut groups: Vec<(usize, Vec<&Variable>)> = Vec::new();
        for variable in parameters.iter().rev().filter(|variable| !variable.value().is_empty()) {
            let len = variable.value().len();
            let open = groups.iter_mut().rfind(|(_, group)| kind(group[0]) == kind(variable));
            match open.filter(|(total, _)| total + len <= MAX_LEN) {
                Some((total, group)) => {
                    *total += len;
                    group.push(variable);
                }
                None => groups.push((len, vec![variable])),
            }
        }
        groups.into_iter().map(|(len, group)| Self::new(group, len, world)).collect()
    }

    fn new(mut variables: Vec<&Variable>, len: usize, world: &World) -> Self {
        // Odd sizes go last, so that the others start where a vector can be loaded.
        variables.sort_by_key(|variable| !variable.value().len().is_multiple_of(4));
        let part = len.div_ceil(world.size()).next_multiple_of(4);
        let members = variables.into_iter().scan(0, |end, whole| {
            let value = whole.value().detach();
            let start = std::mem::replace(end, *end + value.len());
            let [first, last] = [0, 1].map(|next| ((world.rank() + next) * part).clamp(start, *end) - start);
            let (order, shard) = (value.layout().memory_order(), Variable::new(value.zeros_shaped(&[last - first])));
            Some(Member { whole: whole.clone(), shard, order, start, own: first..last })
        });
        Self { members: members.collect(), len, part }
    }

    pub fn dtype(&self) -> DType {
        self.members[0].whole.value().dtype()
    }

    pub fn device(&self) -> Device {
        self.members[0].whole.value().device().clone()
    }

    /// A tensor of each member's shape, end to end.
    pub fn pack(&self, tensor_of: impl Fn(&Member) -> Tensor) -> Result<Tensor> {
        end_to_end(&Vec::from_iter(self.members.iter().map(|member| tensor_of(member).permuted(member.order.clone()))))
    }

    pub fn weights(&self) -> Result<Tensor> {
        self.pack(|member| member.whole.value().detach())
    }

    /// The shards end to end: this rank's part of the weights.
    pub fn own_weights(&self) -> Result<Tensor> {
        let shards = self.members.iter().map(|member| member.shard.value().detach());
        match &shards.filter(|shard| !shard.is_empty()).collect::<Vec<_>>()[..] {
            [] => Tensor::zeros(&[0], self.dtype(), &self.device()),
            shards => end_to_end(shards),
        }
    }

    /// Each member with its piece of this rank's `part` of an array.
    pub fn pieces<'a>(&'a self, part: &'a Tensor) -> impl Iterator<Item = (&'a Member, Tensor)> {
        self.members.iter().scan(0, move |end, member| {
            let start = std::mem::replace(end, *end + member.own.len());
            Some((member, part.sliced(0, start, member.own.len(), 1)))
        })
    }

    /// Gives the parameters the values at the start of `bytes`.
    pub fn set_weights(&self, bytes: &[u8]) -> Result<()> {
        let dtype = self.dtype();
        self.rebind(&Tensor::from_bytes(&bytes[..self.len * dtype.bytes()], dtype, &[self.len], &self.device())?);
        Ok(())
    }

    /// Makes the parameters views of one array again, after they were given values one by one.
    pub fn repack(&self) -> Result<()> {
        let weights = self.weights()?;
        Tensor::materialize(&[&weights]).map(|()| self.rebind(&weights))
    }

    fn rebind(&self, weights: &Tensor) {
        for member in &self.members {
            member.whole.rebind(member.shaped(&weights.sliced(0, member.start, member.whole.value().len(), 1)));
            member.refresh_shard();
        }
    }
}

impl Member {
    /// Makes the shard a view of the parameter as that now is, since anyone may have assigned to it or frozen it.
    pub fn refresh_shard(&self) {
        self.shard.rebind(self.piece_of(&self.whole.value().detach()));
        self.shard.set_trainable(self.whole.is_trainable() && !self.own.is_empty());
    }

    /// The elements of a tensor of the parameter's shape that the shard stands for.
    pub fn piece_of(&self, whole: &Tensor) -> Tensor {
        whole.permuted(self.order.clone()).reshaped(&[whole.len()]).sliced(0, self.own.start, self.own.len(), 1)
    }

    /// All ranks' pieces, end to end, as a tensor of the parameter's shape.
    pub fn shaped(&self, pieces: &Tensor) -> Tensor {
        pieces.reshaped(&self.whole.value().layout().permute(&self.order).shape).unpermuted(&self.order)
    }
}
