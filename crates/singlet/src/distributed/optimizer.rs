//! A step over several ranks: average the gradients, update a shard each, and share the new weights.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::bucket::{Bucket, Member};
use super::collectives::{Mean, Peers, failure};
use super::exchange::{Exchange, can_be_resumed};
use super::{World, state};
use crate::optim::{Elementwise, Optimizer};
use crate::origin::Origin;
use crate::{DType, Gradients, Result, Tensor, Variable};

/// An optimizer that trains one model on all the ranks of a [`World`].
///
/// Each rank keeps the state of a shard of the weights, updates those from the mean of all ranks' gradients, and sends
/// them to the others. Every weight is thus computed once, so the ranks hold the same bits even if their devices round
/// differently. Buffers, such as a batch norm's running statistics, stay each rank's own.
///
/// [`new`](Self::new), [`average`](Self::average), [`step`](Optimizer::step) and [`state`](Optimizer::state) are
/// collective. So every rank makes a [checkpoint](crate::checkpoint), and one saves it. It holds whole tensors, and any
/// number of ranks can go on from it.
///
/// If `average` or `step` runs out of memory on a rank, the others wait for it. Make room and repeat that call, before
/// any other collective: it goes on from where it stopped.
pub struct DataParallel {
    optimizer: Box<dyn Elementwise + Send + Sync>,
    world: World,
    /// Empty in a world of one, where the optimizer keeps the parameters themselves.
    buckets: Vec<Bucket>,
    progress: Mutex<Progress>,
}

/// How far a call has come. It outlives one that runs out of memory.
#[derive(Default)]
struct Progress {
    averaging: Averaging,
    /// Once the shards have been updated: the ids of the parameters that had gradients.
    updated: Option<FxHashSet<u64>>,
    weights: Exchange<Vec<u8>>,
}

#[derive(Default)]
struct Averaging {
    /// The ids of the parameters that have a gradient on some rank.
    present: Option<FxHashSet<u64>>,
    exchange: Exchange<Mean>,
    shards: Vec<(u64, Tensor)>,
    sum_of_squares: f64,
    /// That of all ranks' shards.
    norm: Option<f64>,
}

impl Progress {
    /// Starts afresh, unless the call that had this outcome is to be repeated.
    fn conclude<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if !can_be_resumed(&outcome) {
            *self = Self::default();
        }
        outcome
    }
}

impl DataParallel {
    /// Takes over `optimizer`, and gives its parameters the values that they have on rank 0.
    pub fn new(mut optimizer: impl Elementwise + Send + Sync + 'static, world: &World) -> Result<Self> {
        if world.size() == 1 {
            let (buckets, progress) = Default::default();
            return Ok(Self { optimizer: Box::new(optimizer), world: world.clone(), buckets, progress });
        }
        let parameters: Vec<Variable> = optimizer.parameters_mut().into_iter().map(|whole| whole.clone()).collect();
        require_alike(&parameters, world)?;
        let names: Vec<(String, Variable)> = (0_usize..).map(|at| at.to_string()).zip(parameters.clone()).collect();
        let state = optimizer.state(&names)?;

        let buckets = Bucket::all(&parameters, world);
        let members = buckets.iter().flat_map(|bucket| &bucket.members);
        let shards: FxHashMap<u64, &Variable> = members.map(|member| (member.whole.id(), &member.shard)).collect();
        for parameter in optimizer.parameters_mut() {
            *parameter = shards.get(&parameter.id()).copied().unwrap_or(parameter).clone();
        }
        let mut this =
            Self { optimizer: Box::new(optimizer), world: world.clone(), buckets, progress: Mutex::default() };
        Exchange::default().run(
            world,
            &Vec::from_iter(&this.buckets),
            Bucket::weights,
            |_| Peers::broadcast,
            |bucket, bytes| bucket.set_weights(bytes),
        )?;
        this.load_state(&names, state)?;
        Ok(this)
    }

    /// The mean over the ranks of their losses, and of their gradients.
    ///
    /// A step averages by itself, so this is for what must come in between: [`Gradients::norm`],
    /// [`clip_norm`](Gradients::clip_norm) and [`require_finite`](Gradients::require_finite) then speak of the whole
    /// model, and agree on every rank. [`Gradients::get`] gives only this rank's shard, in one axis.
    ///
    /// A gradient that some ranks lack counts as zero there, so a rank with no rows can pass `Gradients::default()`.
    /// The backward pass runs here, and each bucket of gradients is sent while the next is computed.
    pub fn average(&self, loss: &Tensor, gradients: Gradients) -> Result<(Tensor, Gradients)> {
        if self.world.size() == 1 {
            return Ok((loss.detach(), gradients));
        }
        if loss.len() != 1 {
            return Err(Tensor::refuse("average", &[loss], "a loss must have one element"));
        }
        self.require_whole_step()?;
        let mut progress = self.progress.lock();
        let outcome = self.mean_of(gradients, &mut progress.averaging).and_then(|gradients| {
            let mean = self.sum(loss.item()?)? / self.world.size() as f64;
            Ok((loss.constant(mean, loss.widened().dtype()), gradients))
        });
        progress.conclude(outcome)
    }

    fn require_whole_step(&self) -> Result<()> {
        match self.progress.lock().updated {
            Some(_) => Err(failure("a step ran out of memory halfway, and must be repeated first")),
            None => Ok(()),
        }
    }

    fn mean_of(&self, gradients: Gradients, progress: &mut Averaging) -> Result<Gradients> {
        let _origin = Origin::forward("average");
        if gradients.are_shards() {
            return Err(failure("these gradients have been averaged already"));
        }
        if gradients.vitals().is_some() {
            return Err(failure("`require_finite` must come after `average`, so that every rank decides alike"));
        }
        let Averaging { present, exchange, shards, sum_of_squares, norm } = progress;
        let present = match present {
            Some(present) => present,
            None => present.insert(self.present_anywhere(&gradients)?),
        };
        let buckets = self.buckets_with(|member| present.contains(&member.whole.id()));
        let gradient_of = |member: &Member| {
            let weights = member.whole.value();
            gradients.unscaled(&member.whole).cloned().unwrap_or_else(|| weights.zeros_shaped(weights.shape()))
        };
        let packed = exchange.unsent(&buckets).iter().map(|bucket| gradients.scaled(&bucket.pack(gradient_of)?));
        let mut packed = packed.collect::<Result<Vec<_>>>()?.into_iter();
        // With no other handle left, each bucket leaves the device as soon as it has been read.
        drop(gradients);

        let wide = |bucket: &Bucket| if bucket.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        exchange.run(
            &self.world,
            &buckets,
            |_| Ok(packed.next().expect("each bucket was packed")),
            |bucket| {
                let (dtype, part) = (wide(bucket), bucket.part);
                move |peers: &Peers, bytes| peers.mean(bytes, dtype, part)
            },
            |bucket, mean| {
                let part = Tensor::from_bytes(&mean.bytes, wide(bucket), &[bucket.part], &bucket.device())?;
                shards.extend(bucket.pieces(&part).map(|(member, piece)| (member.whole.id(), piece)));
                *sum_of_squares += mean.sum_of_squares;
                Ok(())
            },
        )?;
        shards.retain(|(id, _)| present.contains(id));
        let norm = match norm {
            Some(norm) => norm,
            None => norm.insert(self.sum(*sum_of_squares)?.sqrt()),
        };
        Ok(Gradients::of_shards(shards.clone(), *norm))
    }

    /// Updates this rank's shards, and shares the new weights.
    fn update(&mut self, gradients: &Gradients, progress: &mut Progress) -> Result<()> {
        let updated = match &mut progress.updated {
            Some(updated) => updated,
            not_yet => not_yet.insert(self.update_shards(gradients, &mut progress.averaging)?),
        };
        progress.weights.run(
            &self.world,
            &self.buckets_with(|member| updated.contains(&member.whole.id())),
            Bucket::own_weights,
            |bucket| {
                let part = bucket.part * bucket.dtype().bytes();
                move |peers: &Peers, bytes| peers.join(bytes, part)
            },
            |bucket, bytes| bucket.set_weights(bytes),
        )
    }

    /// Returns the ids of the parameters that had gradients.
    fn update_shards(&mut self, gradients: &Gradients, progress: &mut Averaging) -> Result<FxHashSet<u64>> {
        let mean = if gradients.are_shards() { gradients.clone() } else { self.mean_of(gradients.clone(), progress)? };
        self.members().for_each(Member::refresh_shard);
        let of_shards = mean.passed_on(self.members().map(|member| (&member.whole, &member.shard)));
        self.optimizer.step(&of_shards)?;
        let updated = self.members().filter(|member| mean.unscaled(&member.whole).is_some());
        Ok(updated.map(|member| member.whole.id()).collect())
    }

    /// The ids of the parameters that have a gradient on some rank. The tape tells, so no device is waited for.
    fn present_anywhere(&self, gradients: &Gradients) -> Result<FxHashSet<u64>> {
        let here: Vec<u8> = self.members().map(|member| gradients.unscaled(&member.whole).is_some().into()).collect();
        let all = self.world.start(move |peers| peers.collect(here))?.wait()?;
        let present = self.members().enumerate().filter(|&(at, _)| all.iter().any(|rank| rank.get(at) == Some(&1)));
        Ok(present.map(|(_, member)| member.whole.id()).collect())
    }

    /// The same sum on every rank. The terms travel as bits, since they need not be finite.
    fn sum(&self, term: f64) -> Result<f64> {
        Ok(self.world.all_gather(term.to_bits())?.into_iter().map(f64::from_bits).sum())
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.buckets.iter().flat_map(|bucket| &bucket.members)
    }

    fn buckets_with(&self, is_wanted: impl Fn(&Member) -> bool) -> Vec<&Bucket> {
        self.buckets.iter().filter(|bucket| bucket.members.iter().any(&is_wanted)).collect()
    }
}

impl Optimizer for DataParallel {
    /// Unlike other optimizers' steps, this one waits for its work.
    fn step(&mut self, gradients: &Gradients) -> Result<()> {
        if self.world.size() == 1 {
            return self.optimizer.step(gradients);
        }
        let mut progress = std::mem::take(self.progress.get_mut());
        let outcome = self.update(gradients, &mut progress);
        *self.progress.get_mut() = progress;
        self.progress.get_mut().conclude(outcome)
    }

    fn set_learning_rate(&mut self, learning_rate: f64) {
        self.optimizer.set_learning_rate(learning_rate);
    }

    fn state(&self, names: &[(String, Variable)]) -> Result<BTreeMap<String, Tensor>> {
        if self.world.size() == 1 {
            return self.optimizer.state(names);
        }
        self.require_whole_step()?;
        let named = state::Named::new(&self.buckets, names);
        named.gather(self.optimizer.state(&named.shards())?, &self.world)
    }

    fn load_state(&mut self, names: &[(String, Variable)], state: BTreeMap<String, Tensor>) -> Result<()> {
        if self.world.size() == 1 {
            return self.optimizer.load_state(names, state);
        }
        // A resumed run then has the kernels, and so the rounding, of one that never stopped.
        self.buckets.iter().try_for_each(Bucket::repack)?;
        let named = state::Named::new(&self.buckets, names);
        self.optimizer.load_state(&named.shards(), named.split(state)?)
    }
}

impl fmt::Debug for DataParallel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataParallel").field("world", &self.world).finish_non_exhaustive()
    }
}

/// Ranks that cut their buckets differently would mix up their weights, or wait for each other for ever.
fn require_alike(parameters: &[Variable], world: &World) -> Result<()> {
    let describe = |variable: &Variable| {
        let (value, frozen) = (variable.value(), if variable.is_trainable() { "" } else { "frozen " });
        format!("{frozen}{}{:?} in the order {:?}", value.dtype(), value.shape(), value.layout().memory_order())
    };
    let all = world.all_gather(parameters.iter().map(describe).collect::<Vec<_>>())?;
    let Some(rank) = all.iter().position(|theirs| *theirs != all[0]) else { return Ok(()) };
    let at = all[0].iter().zip(&all[rank]).take_while(|(first, theirs)| first == theirs).count();
    let [first, theirs] = [0, rank].map(|rank| all[rank].get(at).map_or("missing", String::as_str));
    Err(failure(format!("the ranks' models differ: parameter {at} is {first} on rank 0, and {theirs} on rank {rank}")))
}
