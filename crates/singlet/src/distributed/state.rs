//! Between the state of one rank's shards and that of whole parameters, which is what a checkpoint holds.
//!
//! An entry of floats has one for each weight, and is cut as the weights are. Any other, such as a count of steps, is
//! the same on every rank that has a piece of its parameter.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::World;
use super::bucket::{Bucket, Member};
use crate::checkpoint::scratch_device;
use crate::{DType, Result, Tensor, Variable};

/// Members by the names of their parameters.
pub struct Named<'a>(BTreeMap<&'a str, &'a Member>);

impl<'a> Named<'a> {
    pub fn new(buckets: &'a [Bucket], names: &'a [(String, Variable)]) -> Self {
        let members = buckets.iter().flat_map(|bucket| &bucket.members);
        let by_id: FxHashMap<u64, &Member> = members.map(|member| (member.whole.id(), member)).collect();
        Self(names.iter().filter_map(|(name, whole)| Some((name.as_str(), *by_id.get(&whole.id())?))).collect())
    }

    /// The shards, under their parameters' names.
    pub fn shards(&self) -> Vec<(String, Variable)> {
        self.0.iter().map(|(&name, member)| (name.to_owned(), member.shard.clone())).collect()
    }

    /// The whole state, on the host, from what each rank has as its `own`.
    pub fn gather(&self, own: BTreeMap<String, Tensor>, world: &World) -> Result<BTreeMap<String, Tensor>> {
        let outline = own.iter().map(|(key, piece)| (key.clone(), (piece.dtype().to_string(), piece.shape().to_vec())));
        let outlines = world.all_gather(outline.collect::<Vec<_>>())?;
        let host = scratch_device()?;
        let gather = |(key, (dtype, shape)): (String, (String, Vec<usize>))| {
            let (dtype, bytes): (DType, _) = (dtype.parse()?, own.get(&key).map_or(Ok(Vec::new()), Tensor::to_bytes)?);
            let pieces = world.start(move |peers| peers.collect(bytes))?.wait()?;
            let whole = match self.owner(&key).filter(|_| dtype.is_float()) {
                Some(member) => {
                    member.shaped(&Tensor::from_bytes(&pieces.concat(), dtype, &[member.whole.value().len()], &host)?)
                }
                None => Tensor::from_bytes(&pieces.into_iter().max().unwrap_or_default(), dtype, &shape, &host)?,
            };
            Ok((key, whole))
        };
        BTreeMap::from_iter(outlines.into_iter().flatten()).into_iter().map(gather).collect()
    }

    /// This rank's share of the `whole` state. What it does not know is left in, for the optimizer to refuse.
    pub fn split(&self, whole: BTreeMap<String, Tensor>) -> Result<BTreeMap<String, Tensor>> {
        let mut own = BTreeMap::new();
        for (key, tensor) in whole {
            let Some(member) = self.owner(&key) else {
                own.insert(key, tensor);
                continue;
            };
            let (weights, is_cut) = (member.whole.value(), tensor.dtype().is_float());
            if is_cut && tensor.shape() != weights.shape() {
                let reason = tensor.wrong_shape(&format!("`{key}`"), weights.shape());
                return Err(Tensor::refuse("load_state", &[], reason));
            }
            if !member.shard.value().is_empty() {
                own.insert(key, if is_cut { member.piece_of(&tensor) } else { tensor });
            }
        }
        Ok(own)
    }

    /// The member that a key of the form `NAME.SLOT` is about.
    fn owner(&self, key: &str) -> Option<&Member> {
        self.0.get(key.rsplit_once('.')?.0).copied()
    }
}
