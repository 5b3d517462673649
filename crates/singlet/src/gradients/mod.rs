//! What a backward pass gives, and what can be done with it before an optimizer steps.

mod editing;
mod packing;
mod terms;
mod vitals;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxBuildHasher, FxHashMap};
use singlet_ir::Layout;

pub(crate) use self::packing::{Collector, SlabPart};
pub(crate) use self::terms::{Slice, Terms};
pub use self::vitals::Vitals;
use crate::device::without_automatic_flushes;
use crate::origin::Origin;
use crate::tensor::{Checks, Rollback};
use crate::{Error, Operand, Result, Tensor, Variable};

/// A norm first sums squares in runs of this many, so that one kernel covers a whole pack.
const RUN: usize = 1 << 12;

/// The result of [`Tensor::backward`]: a gradient for each variable that the loss depends on.
#[derive(Clone, Debug, Default)]
pub struct Gradients {
    packs: Vec<Pack>,
    /// Views of the packs, by the id of the variable.
    tensors: FxHashMap<u64, Tensor>,
    /// Scaling and clipping wait here, so that the optimizer's kernel applies them and no scaled copy is stored.
    factor: Option<Tensor>,
    /// The norm without that factor, once it has been asked for.
    unscaled_norm: OnceLock<Tensor>,
    vitals: Option<Vitals>,
    /// They are one rank's pieces of the mean over all ranks, and the norm is that of the whole.
    are_shards: bool,
}

/// Gradients that are worked on as one tensor.
#[derive(Clone, Debug)]
struct Pack {
    values: Tensor,
    owners: Owners,
}

/// The ids of the variables that a pack is for.
#[derive(Clone, Debug, PartialEq)]
enum Owners {
    One(u64),
    Packed(Arc<Parts>),
}

/// Gradients without their tensors.
pub(crate) struct Blueprint(Vec<Owners>);

/// The ids of variables, each with its part of one array.
type Parts = Vec<(u64, Layout)>;

impl Gradients {
    fn new(packs: Vec<Pack>) -> Self {
        let count = |pack: &Pack| if let Owners::Packed(parts) = &pack.owners { parts.len() } else { 1 };
        let mut tensors = FxHashMap::with_capacity_and_hasher(packs.iter().map(count).sum(), FxBuildHasher);
        for Pack { values, owners } in &packs {
            match owners {
                Owners::One(id) => tensors.extend([(*id, values.clone())]),
                Owners::Packed(parts) => {
                    tensors.extend(parts.iter().map(|(id, layout)| (*id, values.with_layout(layout.clone()))));
                }
            }
        }
        Self { packs, tensors, ..Self::default() }
    }

    /// The gradient of `variable`, or `None` if the loss does not depend on it.
    ///
    /// After [`require_finite`](Self::require_finite), [assigning](Variable::assign) anything that is computed from it is
    /// skipped as an optimizer's step would be.
    pub fn get(&self, variable: &Variable) -> Option<Tensor> {
        let unscaled = self.unscaled(variable)?;
        let gradient = match self.scaled(unscaled) {
            Ok(scaled) => scaled.cast(unscaled.dtype()),
            Err(error) => unscaled.failed(error),
        };
        Some(match &self.vitals {
            Some(vitals) => gradient.with_checks(vitals.gate()),
            None => gradient,
        })
    }

    /// The names of those `parameters` that have no gradient, because they are frozen or the loss does not use them.
    /// An optimizer leaves them exactly as they are.
    pub fn missing<'a>(&self, parameters: &'a [(String, Variable)]) -> Vec<&'a str> {
        let missing = parameters.iter().filter(|(_, variable)| self.unscaled(variable).is_none());
        missing.map(|(name, _)| name.as_str()).collect()
    }

    /// The L2 norm of all the gradients together, as a tensor with no axes.
    pub fn norm(&self) -> Result<Tensor> {
        let _origin = Origin::forward("norm");
        if self.unscaled_norm.get().is_none() {
            _ = self.unscaled_norm.set(self.sum_of_squares()?.sqrt()?);
        }
        self.scaled(self.unscaled_norm.get().expect("it was just set"))?.abs()
    }

    /// Scales the gradients down so that their [`norm`](Self::norm) is at most `max_norm`, and returns what it was.
    pub fn clip_norm(&mut self, max_norm: f64) -> Result<Tensor> {
        if max_norm.is_nan() || max_norm < 0.0 {
            return Err(Error::Setting {
                name: "largest norm",
                value: max_norm.to_string(),
                expected: "0 or more".into(),
            });
        }
        let norm = self.norm()?;
        self.scale(norm.add(1e-6)?.reciprocal()?.mul(max_norm)?.minimum(1.0)?)?;
        Ok(norm)
    }

    /// Multiplies every gradient by a number, or by a tensor with no axes.
    pub fn scale(&mut self, factor: impl Into<Operand>) -> Result<()> {
        let Some(Pack { values: first, .. }) = self.packs.first() else { return Ok(()) };
        let factor = self.factor.clone().unwrap_or_else(|| first.constant(1.0, first.widened().dtype())).mul(factor)?;
        if factor.rank() > 0 {
            return Err(Tensor::refuse("scale", &[&factor], "the factor must be a number, or a tensor with no axes"));
        }
        self.factor = Some(factor.detach());
        Ok(())
    }

    /// Makes an optimizer's step with these gradients do nothing unless they and `loss` are all finite. The same holds
    /// for an update by hand, from what [`get`](Self::get) gives afterwards.
    ///
    /// The device decides, so nothing waits here. The result tells how it went. Call this after accumulating and before
    /// clipping.
    pub fn require_finite(&mut self, loss: &Tensor) -> Result<Vitals> {
        Ok(self.vitals.insert(Vitals::new(loss, &self.norm()?)?).clone())
    }

    /// Adds the gradients of another loss, and starts the work, so that only one batch's activations are ever held.
    ///
    /// After an error these gradients are as they were. To be able to repeat the call, pass a clone.
    pub fn accumulate(&mut self, other: Gradients) -> Result<()> {
        if self.vitals.is_some() || other.vitals.is_some() {
            return Err(Tensor::refuse("accumulate", &[], "`require_finite` must come after it, to cover the sum"));
        }
        if self.are_shards || other.are_shards {
            return Err(Tensor::refuse("accumulate", &[], "`average` must come after it, to cover the sum"));
        }
        let sum = without_automatic_flushes(|| self.plus(other))?;
        // With no handle left on the old sum, the planner writes the new one over it.
        let (packs, factor) = (std::mem::take(&mut self.packs), self.factor.take());
        *self = sum;
        let (mut rollback, mut all_owners) = (Rollback::default(), Vec::new());
        for Pack { values, owners } in packs {
            rollback.add(values);
            all_owners.push(owners);
        }
        let started = rollback.materialize(self.packs.iter().map(|pack| &pack.values).collect());
        if started.is_err()
            && let Some(old) = rollback.recover()
        {
            let packs = old.into_iter().zip(all_owners).map(|(values, owners)| Pack { values, owners });
            *self = Self { factor, ..Self::new(packs.collect()) };
        }
        started
    }

    /// The sum of the two, which is still to be computed.
    fn plus(&self, other: Gradients) -> Result<Self> {
        let owners = |pack: &Pack| pack.owners.clone();
        let is_packed_alike = self.packs.is_empty() || self.packs.iter().map(owners).eq(other.packs.iter().map(owners));
        let mut sums: BTreeMap<u64, Pack> = BTreeMap::new();
        for part in [self, &other] {
            for Pack { values, owners } in if is_packed_alike { part.packs.clone() } else { part.unpacked() } {
                let (key, scaled) = (owners.first(), part.scaled(&values)?);
                let sum = sums.remove(&key).map_or_else(|| Ok(scaled.clone()), |sum| sum.values.add(&scaled))?;
                sums.insert(key, Pack { values: sum.cast(values.dtype()), owners });
            }
        }
        Ok(Self::new(sums.into_values().collect()))
    }

    /// This rank's pieces of gradients, by the id of the variable, with the `norm` of all ranks' pieces together.
    pub(crate) fn of_shards(shards: Vec<(u64, Tensor)>, norm: f64) -> Self {
        let norm = shards.first().map(|(_, first)| first.constant(norm, first.dtype()));
        let packs = shards.into_iter().map(|(id, values)| Pack { values, owners: Owners::One(id) });
        let unscaled_norm = norm.map_or_else(OnceLock::new, OnceLock::from);
        Self { unscaled_norm, are_shards: true, ..Self::new(packs.collect()) }
    }

    /// The packs and then any factor, and how to put such tensors together again. `None` if there is more to them.
    pub(crate) fn dismantled(&self) -> Option<(Vec<&Tensor>, Blueprint)> {
        let tensors = self.packs.iter().map(|pack| &pack.values).chain(&self.factor).collect();
        let blueprint = Blueprint(self.packs.iter().map(|pack| pack.owners.clone()).collect());
        (self.vitals.is_none() && !self.are_shards).then_some((tensors, blueprint))
    }

    pub(crate) fn are_shards(&self) -> bool {
        self.are_shards
    }

    /// The same for an optimizer's step, with the gradient of the first variable of each pair given to the second.
    pub(crate) fn passed_on<'a>(&self, pairs: impl Iterator<Item = (&'a Variable, &'a Variable)>) -> Self {
        let tensors = pairs.filter_map(|(from, to)| Some((to.id(), self.unscaled(from)?.clone())));
        Self { tensors: tensors.collect(), ..self.clone() }
    }

    pub(crate) fn unscaled(&self, variable: &Variable) -> Option<&Tensor> {
        self.tensors.get(&variable.id())
    }

    /// What every gradient has yet to be multiplied by.
    pub(crate) fn factor(&self) -> Option<&Tensor> {
        self.factor.as_ref()
    }

    /// Applies the waiting factor, without rounding the result to a half type.
    pub(crate) fn scaled(&self, gradient: &Tensor) -> Result<Tensor> {
        let gradient = gradient.widened();
        self.factor.as_ref().map_or(Ok(gradient.clone()), |factor| gradient.mul(factor.to_device(gradient.device())?))
    }

    /// What must hold for a step with these gradients to be taken.
    pub(crate) fn checks(&self) -> Checks {
        let packs = self.packs.iter().map(|pack| &pack.values);
        let checks = Checks::of(packs.chain(&self.factor));
        self.vitals.iter().fold(checks, |checks, vitals| checks.and(&vitals.checks()))
    }

    pub(crate) fn vitals(&self) -> Option<&Vitals> {
        self.vitals.as_ref()
    }

    /// A pack for each variable.
    fn unpacked(&self) -> Vec<Pack> {
        self.tensors.iter().map(|(&id, values)| Pack { values: values.clone(), owners: Owners::One(id) }).collect()
    }

    fn sum_of_squares(&self) -> Result<Tensor> {
        let first = self.packs.first().ok_or_else(|| Tensor::refuse("norm", &[], "there are no gradients"))?;
        let mut sums = Vec::new();
        for Pack { values, .. } in &self.packs {
            let flat = values.permuted(values.layout().memory_order()).reshaped(&[values.len()]);
            let (runs, rest) = (flat.len() / RUN, flat.len() % RUN);
            for (start, rows, columns) in [(0, runs, RUN), (runs * RUN, 1, rest)] {
                // An empty gradient still has its sum, so that the list is never empty.
                if rows * columns > 0 || (flat.is_empty() && rows > 0) {
                    let squares =
                        flat.sliced(0, start, rows * columns, 1).reshaped(&[rows, columns]).widened().square()?;
                    sums.push(squares.sum(1, false)?.to_device(first.values.device())?);
                }
            }
        }
        Tensor::cat(&sums, 0)?.sum(.., false)
    }
}

impl Blueprint {
    /// Undoes [`Gradients::dismantled`].
    pub fn assembled(&self, mut tensors: impl Iterator<Item = Tensor>) -> Gradients {
        let packs =
            self.0.iter().cloned().zip(tensors.by_ref()).map(|(owners, values)| Pack { values, owners }).collect();
        Gradients { factor: tensors.next(), ..Gradients::new(packs) }
    }
}

impl Owners {
    /// The least id, which names the pack and gives it its place among the others.
    fn first(&self) -> u64 {
        match self {
            Self::One(id) => *id,
            Self::Packed(parts) => parts.iter().map(|(id, _)| *id).min().expect("a pack has owners"),
        }
    }
}
