//! Choosing among gradients, and replacing them.

use std::sync::OnceLock;

use rustc_hash::FxHashSet;

use super::{Gradients, Owners, Pack};
use crate::{Result, Tensor, Variable};

impl Gradients {
    /// The gradients of these parameters alone, so that a [`norm`](Self::norm) or a clip counts no other model's. The
    /// others are never computed, once nothing holds them.
    ///
    /// Scaling, clipping and [`require_finite`](Self::require_finite) that came before still hold.
    pub fn only(&self, parameters: impl IntoIterator<Item = Variable>) -> Result<Gradients> {
        if self.are_shards {
            return Err(Tensor::refuse("only", &[], "`average` must come after it, to give the norm of those chosen"));
        }
        let chosen: FxHashSet<u64> = parameters.into_iter().map(|variable| variable.id()).collect();
        let mut packs = Vec::new();
        for pack in &self.packs {
            match &pack.owners {
                Owners::Packed(parts) if parts.iter().all(|(id, _)| chosen.contains(id)) => packs.push(pack.clone()),
                _ => packs.extend(pack.split().into_iter().filter(|part| chosen.contains(&part.owners.first()))),
            }
        }
        packs.sort_by_key(|pack| pack.owners.first());
        Ok(Self { factor: self.factor.clone(), vitals: self.vitals.clone(), ..Self::new(packs) })
    }

    /// Replaces the gradient of `variable`, or gives it one. `gradient` has the variable's shape, dtype and device, and
    /// is what [`get`](Self::get) returns from now on: earlier scaling and clipping do not apply to it.
    ///
    /// Call [`require_finite`](Self::require_finite) afterwards, so that it covers the new values.
    pub fn set(&mut self, variable: &Variable, gradient: &Tensor) -> Result<()> {
        let value = variable.with_value(Tensor::clone);
        let refuse = |reason: &str| Err(Tensor::refuse("set", &[&value, gradient], reason));
        value.require_float("set")?;
        if (gradient.shape(), gradient.dtype(), gradient.device()) != (value.shape(), value.dtype(), value.device()) {
            return refuse("the gradient must have the variable's shape, dtype and device");
        }
        if self.vitals.is_some() {
            return refuse("`require_finite` must come after it, to cover the new gradient");
        }
        if self.are_shards {
            return refuse("`average` must come after it, to cover the new gradient");
        }
        self.apply_factor()?;

        // A bad index behind the old gradient still holds back the step.
        let id = variable.id();
        let values = self.unscaled(variable).into_iter().fold(gradient.detach(), Tensor::with_checks_of);
        if let Some(at) = self.packs.iter().position(|pack| pack.owners.contains(id)) {
            let others = self.packs.remove(at).split().into_iter().filter(|part| !part.owners.contains(id));
            self.packs.extend(others);
        }
        self.packs.push(Pack { values: values.clone(), owners: Owners::One(id) });
        self.packs.sort_by_key(|pack| pack.owners.first());
        self.tensors.insert(id, values);
        self.unscaled_norm = OnceLock::new();
        Ok(())
    }

    /// Multiplies the packs by the factor that was waiting for the optimizer.
    fn apply_factor(&mut self) -> Result<()> {
        if self.factor.is_some() {
            let scaled = |Pack { values, owners }: &Pack| {
                Ok(Pack { values: self.scaled(values)?.cast(values.dtype()), owners: owners.clone() })
            };
            *self = Self::new(self.packs.iter().map(scaled).collect::<Result<_>>()?);
        }
        Ok(())
    }
}

impl Pack {
    /// A pack for each of its variables.
    fn split(&self) -> Vec<Pack> {
        let Owners::Packed(parts) = &self.owners else { return vec![self.clone()] };
        let views = parts.iter().map(|(id, layout)| (*id, self.values.with_layout(layout.clone())));
        views.map(|(id, values)| Pack { values, owners: Owners::One(id) }).collect()
    }
}

impl Owners {
    fn contains(&self, id: u64) -> bool {
        match self {
            Self::One(own) => *own == id,
            Self::Packed(parts) => parts.iter().any(|(own, _)| *own == id),
        }
    }
}
