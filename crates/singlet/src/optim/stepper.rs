//! What every optimizer does around its formula.

use std::collections::BTreeMap;
use std::iter::once;

use rustc_hash::FxHashMap;

use super::Group;
use super::group::GroupSettings;
use super::rule::{Rule, Step, Update};
use super::slab::{self, Member, Slab};
use crate::device::without_automatic_flushes;
use crate::origin::Origin;
use crate::tensor::{Checks, Rollback};
use crate::{Device, Error, Gradients, Result, Tensor, Variable, Vitals};

/// The name of a parameter's count of steps in a saved state.
pub const STEP: &str = "step";

#[derive(Debug)]
pub struct Stepper<R> {
    pub rule: R,
    pub learning_rate: f64,
    pub weight_decay: f64,
    groups: Vec<GroupSettings>,
    parameters: Vec<Parameter>,
    /// The last step, if the device may have refused it, and the parameters that have counted it.
    in_doubt: Option<(Vitals, Vec<usize>)>,
}

#[derive(Debug)]
struct Parameter {
    variable: Variable,
    group: usize,
    steps: u64,
    /// Means nothing until the first step.
    state: Vec<Tensor>,
}

/// Some parameters as they were before a step.
struct Snapshot {
    /// For each, its index, its count of steps and the number of its state's tensors.
    counts: Vec<(usize, u64, usize)>,
    /// For each, its weights and then those tensors.
    tensors: Rollback,
}

/// A slab's weights and state.
struct Values {
    weights: Tensor,
    state: Vec<Tensor>,
}

pub fn require(name: &'static str, value: f64, holds: bool, expected: &str) -> Result<()> {
    (holds && value.is_finite()).then_some(()).ok_or_else(|| Error::Setting {
        name,
        value: value.to_string(),
        expected: expected.into(),
    })
}

/// Zeros that are in memory, and lie there as `tensor` does, so that the first step needs no kernel of its own.
fn stored_zeros_like(tensor: &Tensor) -> Result<Tensor> {
    let zeros = tensor.zeros_shaped(tensor.shape()).copied_in(&tensor.layout().memory_order());
    // By themselves: an ordinary flush would also run the forward pass, apart from the backward one.
    zeros.device().executor().flush(std::slice::from_ref(&zeros.view().node))?;
    Ok(zeros)
}

impl<R: Rule> Stepper<R> {
    pub fn new(rule: R, variables: impl IntoIterator<Item = Variable>, weight_decay: f64) -> Self {
        let (groups, parameters) = (Vec::new(), Vec::new());
        let mut stepper = Self { rule, learning_rate: 1e-3, weight_decay, groups, parameters, in_doubt: None };
        stepper.add_group(Group::new(variables));
        stepper
    }

    /// A variable that is here already moves to the group, so a tied weight that is listed twice is updated once.
    pub fn add_group(&mut self, Group { parameters, settings }: Group) {
        let group = self.groups.len();
        self.groups.push(settings);
        let mut indices: FxHashMap<u64, usize> =
            self.parameters.iter().map(|known| known.variable.id()).zip(0..).collect();
        for variable in parameters {
            let index = *indices.entry(variable.id()).or_insert_with(|| {
                self.parameters.push(Parameter { variable, group, steps: 0, state: Vec::new() });
                self.parameters.len() - 1
            });
            self.parameters[index].group = group;
        }
        // Packed before the first forward pass, so that it compiles the kernels that later ones will use. That is only
        // an optimisation: a step packs whatever it finds unpacked, and reports what stands in the way.
        _ = self.pack();
    }

    pub fn step(&mut self, gradients: &Gradients) -> Result<()> {
        let _origin = Origin::forward("step");
        self.validate()?;
        self.settle()?;
        let trainable: Vec<usize> = self.trainable().collect();
        let has_gradient = |&index: &usize| gradients.unscaled(&self.parameters[index].variable).is_some();
        let moving: Vec<usize> = trainable.iter().copied().filter(has_gradient).collect();
        let mut snapshot = self.snapshot(&trainable);
        // A flush would compute the packed copies, and then no pending op would hold what they were copied from.
        if R::MAY_FLUSH && !self.are_packed(&moving)? {
            snapshot.tensors.pin();
        }

        // With no handle left on the old values, the planner writes the new ones over them.
        let recorded = without_automatic_flushes(|| self.record_step(gradients, &moving, &trainable));
        let started =
            recorded.and_then(|new| snapshot.tensors.materialize(new.iter().flat_map(Values::tensors).collect()));
        match started {
            Ok(()) => self.in_doubt = gradients.vitals().map(|vitals| (vitals.clone(), moving)),
            Err(_) => self.restore(snapshot),
        }
        started
    }

    /// Gives the parameters their new values, which are still to be computed, and returns those.
    fn record_step(&mut self, gradients: &Gradients, moving: &[usize], trainable: &[usize]) -> Result<Vec<Values>> {
        let checks = gradients.checks().merged()?;
        let slabs = self.slabs(moving);
        let updates = slabs.iter().map(|slab| self.updated(slab, gradients, &checks)).collect::<Result<Vec<_>>>()?;
        slabs.iter().zip(&updates).for_each(|(slab, values)| self.assign(slab, values));
        moving.iter().for_each(|&index| self.parameters[index].steps += 1);
        if moving.len() == trainable.len() {
            return Ok(updates);
        }
        // Those that stood still now differ from the others in their count of steps. They are packed anew in the same
        // flush, since a second one could fail when the step can no longer be taken back.
        let slabs = self.slabs(trainable);
        let packed = slabs.iter().map(|slab| self.packed(slab)).collect::<Result<Vec<_>>>()?;
        slabs.iter().zip(&packed).for_each(|(slab, values)| self.assign(slab, values));
        Ok(packed)
    }

    fn snapshot(&self, indices: &[usize]) -> Snapshot {
        let mut snapshot = Snapshot { counts: Vec::with_capacity(indices.len()), tensors: Rollback::default() };
        for &index in indices {
            let Parameter { variable, steps, state, .. } = &self.parameters[index];
            let state = if *steps == 0 { &[] } else { &state[..] };
            snapshot.counts.push((index, *steps, state.len()));
            snapshot.tensors.add(variable.with_value(Tensor::clone));
            state.iter().for_each(|tensor| snapshot.tensors.add(tensor.clone()));
        }
        snapshot
    }

    /// Takes back a step whose work could not be started. If that has begun, the new values keep its error instead.
    fn restore(&mut self, Snapshot { counts, tensors }: Snapshot) {
        let Some(mut tensors) = tensors.recover().map(Vec::into_iter) else { return };
        for (index, steps, state_len) in counts {
            let parameter = &mut self.parameters[index];
            parameter.variable.rebind(tensors.next().expect("the snapshot has each parameter's weights"));
            (parameter.steps, parameter.state) = (steps, tensors.by_ref().take(state_len).collect());
        }
    }

    pub fn variables_mut(&mut self) -> Vec<&mut Variable> {
        const { assert!(R::IS_ELEMENTWISE, "only an elementwise rule can update a piece of a parameter") };
        self.parameters.iter_mut().map(|parameter| &mut parameter.variable).collect()
    }

    fn validate(&self) -> Result<()> {
        require("learning rate", self.learning_rate, self.learning_rate >= 0.0, "0 or more")?;
        for &GroupSettings { learning_rate_factor: factor, weight_decay } in &self.groups {
            let weight_decay = weight_decay.unwrap_or(self.weight_decay);
            require("factor of the learning rate", factor, factor >= 0.0, "0 or more")?;
            require("weight decay", weight_decay, weight_decay >= 0.0, "0 or more")?;
        }
        self.rule.validate()
    }

    pub fn state(&self, names: &[(String, Variable)]) -> Result<BTreeMap<String, Tensor>> {
        let (refused, mut saved) = (self.refused()?, BTreeMap::new());
        for (index, (parameter, name)) in self.parameters.iter().zip(self.names(names)).enumerate() {
            let steps = parameter.steps - u64::from(refused.binary_search(&index).is_ok());
            if steps > 0 {
                let unnamed = || Tensor::refuse("state", &[&parameter.variable.value()], "the parameter has no name");
                let (name, steps) = (name.ok_or_else(unnamed)?, i32::try_from(steps).unwrap_or(i32::MAX));
                saved.insert(format!("{name}.{STEP}"), Tensor::from_slice(&[steps], &[], &Device::cpu())?);
                let keys = self.rule.state_names().iter().map(|slot| format!("{name}.{slot}"));
                saved.extend(keys.zip(parameter.state.iter().cloned()));
            }
        }
        Ok(saved)
    }

    pub fn load_state(&mut self, names: &[(String, Variable)], mut saved: BTreeMap<String, Tensor>) -> Result<()> {
        let refuse = |reason: String| Tensor::refuse("load_state", &[], reason);
        let mut loaded = Vec::new();
        for (parameter, name) in self.parameters.iter().zip(self.names(names)) {
            let Some((name, steps)) = name.and_then(|name| Some((name, saved.remove(&format!("{name}.{STEP}"))?)))
            else {
                loaded.push((0, Vec::new()));
                continue;
            };
            let steps =
                u64::try_from(steps.item::<i32>()?).map_err(|_| refuse(format!("`{name}.{STEP}` is negative")))?;
            let weights = parameter.variable.value().detach();
            let state = self.rule.state_names().iter().map(|slot| match saved.remove(&format!("{name}.{slot}")) {
                Some(state) if state.shape() == weights.shape() => {
                    Ok(state.placed_like(&weights)?.cast(weights.widened().dtype()))
                }
                Some(state) => Err(refuse(state.wrong_shape(&format!("`{name}.{slot}`"), weights.shape()))),
                None => Err(refuse(format!("`{name}.{slot}` is missing"))),
            });
            loaded.push((steps, state.collect::<Result<_>>()?));
        }
        if let Some(name) = saved.keys().next() {
            return Err(refuse(format!("the optimizer has nothing named `{name}`")));
        }
        self.swap_state(&mut loaded);
        // Packing only moves the weights, so the old state still fits whatever part of it was done.
        self.pack().inspect_err(|_| self.swap_state(&mut loaded))?;
        self.in_doubt = None;
        Ok(())
    }

    /// Exchanges each parameter's count of steps and state with those in `other`.
    fn swap_state(&mut self, other: &mut [(u64, Vec<Tensor>)]) {
        for (parameter, (steps, state)) in self.parameters.iter_mut().zip(other) {
            std::mem::swap(&mut parameter.steps, steps);
            std::mem::swap(&mut parameter.state, state);
        }
    }

    /// The name of each of its parameters.
    fn names<'a>(&self, names: &'a [(String, Variable)]) -> Vec<Option<&'a str>> {
        let by_id: FxHashMap<u64, &str> = names.iter().map(|(name, variable)| (variable.id(), name.as_str())).collect();
        self.parameters.iter().map(|parameter| by_id.get(&parameter.variable.id()).copied()).collect()
    }

    /// The parameters, in order, that have counted a step which the device refused. Whoever asked about that step has
    /// done the waiting already.
    fn refused(&self) -> Result<&[usize]> {
        let Some((vitals, counted)) = &self.in_doubt else { return Ok(&[]) };
        match vitals.are_finite() {
            Ok(true) => Ok(&[]),
            // A step whose numbers rest on a failed check was refused too.
            Ok(false) | Err(Error::Value { .. }) => Ok(counted),
            Err(error) => Err(error),
        }
    }

    /// Takes back the count of a refused step.
    fn settle(&mut self) -> Result<()> {
        for index in self.refused()?.to_owned() {
            self.parameters[index].steps -= 1;
        }
        self.in_doubt = None;
        Ok(())
    }

    fn trainable(&self) -> impl Iterator<Item = usize> {
        (0..self.parameters.len()).filter(|&index| self.parameters[index].variable.is_trainable())
    }

    fn slabs(&self, indices: &[usize]) -> Vec<Slab> {
        let members = indices.iter().map(|&index| {
            let Parameter { variable, group, steps, .. } = &self.parameters[index];
            Member { index, group: *group, steps: *steps, weights: variable.with_value(Tensor::clone) }
        });
        if R::IS_ELEMENTWISE { slab::group(members) } else { members.flat_map(|one| slab::group(once(one))).collect() }
    }

    fn are_packed(&self, indices: &[usize]) -> Result<bool> {
        let packed = self.slabs(indices).iter().map(|slab| self.packed(slab)).collect::<Result<Vec<_>>>()?;
        Ok(!packed.iter().flat_map(Values::tensors).any(Tensor::is_pending))
    }

    /// Packs every parameter by its group and its count of steps. Sums then add up in an order that does not depend on
    /// how the run got here, which a resumed run relies on.
    fn pack(&mut self) -> Result<()> {
        // One slab at a time, so that its parts are freed before the next is copied.
        for slab in self.slabs(&self.trainable().collect::<Vec<_>>()) {
            let values = self.packed(&slab)?;
            if values.tensors().any(Tensor::is_pending) {
                Tensor::materialize(&values.tensors().collect::<Vec<_>>())?;
                self.assign(&slab, &values);
            }
        }
        Ok(())
    }

    /// The slab as it is. Before its first step it has no state.
    fn packed(&self, slab: &Slab) -> Result<Values> {
        let slots = if slab.first().steps == 0 { 0 } else { self.parameters[slab.first().index].state.len() };
        let state = (0..slots).map(|slot| slab.pack(|member| &self.parameters[member.index].state[slot]));
        Ok(Values { weights: slab.pack(|member| &member.weights)?, state: state.collect::<Result<_>>()? })
    }

    /// The slab after a step, or as it is if `checks` fail.
    fn updated(&self, slab: &Slab, gradients: &Gradients, checks: &Checks) -> Result<Values> {
        let &Member { index, group, steps, .. } = slab.first();
        let step = Step {
            number: steps + 1,
            learning_rate: self.learning_rate * self.groups[group].learning_rate_factor,
            weight_decay: self.groups[group].weight_decay.unwrap_or(self.weight_decay),
        };
        let mut old = self.packed(slab)?;
        while old.state.len() < self.rule.state_names().len() {
            old.state.push(stored_zeros_like(&old.weights.widened())?);
        }
        let gradient_of = |member: &Member| gradients.unscaled(&self.parameters[member.index].variable);
        let gradient = slab.pack(|member| gradient_of(member).expect("members have gradients"))?;

        // The update is sound whether or not the checks pass, so it does not carry them on.
        let device = old.weights.device();
        let factor = gradients.factor().map(|factor| factor.to_device(device)).transpose()?;
        let (factor, is_refused) = (factor.as_ref().map(Tensor::unchecked), checks.flag(device)?);
        let update = Update {
            weights: &old.weights,
            gradient: &gradient.unchecked(),
            factor: factor.as_ref(),
            is_refused: is_refused.as_ref(),
            state: &old.state[..self.rule.state_names().len()],
            stream: index as u64,
        };
        let mut state = self.rule.record(update, step)?.into_vec();
        Ok(Values { weights: state.remove(0), state })
    }

    fn assign(&mut self, slab: &Slab, values: &Values) {
        for (index, unpack) in slab.parts() {
            self.parameters[index].variable.rebind(unpack(&values.weights));
            self.parameters[index].state.clear();
            self.parameters[index].state.extend(values.state.iter().map(&unpack));
        }
    }
}

impl Values {
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.state.iter().chain([&self.weights])
    }
}

/// Gives a newtype over a [`Stepper`] the settings and the behaviour that all optimizers share.
macro_rules! optimizer {
    ($name:ident $(<$rule:ident: $bound:ident>)?) => {
        impl$(<$rule: $bound>)? $name$(<$rule>)? {
            /// Sets the learning rate.
            pub fn learning_rate(mut self, learning_rate: f64) -> Self {
                self.0.learning_rate = learning_rate;
                self
            }

            /// Sets the weight decay.
            pub fn weight_decay(mut self, weight_decay: f64) -> Self {
                self.0.weight_decay = weight_decay;
                self
            }

            /// Adds parameters with settings of their own. Any that the optimizer has already move to the group.
            pub fn group(mut self, group: super::Group) -> Self {
                self.0.add_group(group);
                self
            }
        }

        impl$(<$rule: $bound>)? Optimizer for $name$(<$rule>)? {
            fn step(&mut self, gradients: &Gradients) -> Result<()> {
                self.0.step(gradients)
            }

            fn set_learning_rate(&mut self, learning_rate: f64) {
                self.0.learning_rate = learning_rate;
            }

            fn state(&self, names: &[(String, Variable)]) -> Result<BTreeMap<String, Tensor>> {
                self.0.state(names)
            }

            fn load_state(&mut self, names: &[(String, Variable)], state: BTreeMap<String, Tensor>) -> Result<()> {
                self.0.load_state(names, state)
            }
        }

        impl$(<$rule: $bound>)? super::Elementwise for $name$(<$rule>)? {
            fn parameters_mut(&mut self) -> Vec<&mut Variable> {
                self.0.variables_mut()
            }
        }
    };
}
pub(super) use optimizer;
