//! What every optimizer does around its formula.

use rustc_hash::FxHashSet;

use super::slab;
use crate::{Error, Gradients, Result, Tensor, Variable};

/// One optimizer's formula.
pub trait Rule {
    /// The names of the tensors that it keeps for each parameter. They start at zero.
    fn state_names(&self) -> &'static [&'static str];

    /// Checks its own settings.
    fn validate(&self) -> Result<()>;

    /// The new weights, and the new `state` in place. All tensors have one shape, and are f32 or f64.
    fn update(&self, step: Step, weights: &Tensor, gradient: &Tensor, state: &mut [Tensor]) -> Result<Tensor>;
}

/// The numbers of one update.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// From 1.
    pub number: u64,
    pub learning_rate: f64,
    pub weight_decay: f64,
}

#[derive(Debug)]
pub struct Stepper<R> {
    pub rule: R,
    pub learning_rate: f64,
    pub weight_decay: f64,
    parameters: Vec<Parameter>,
}

#[derive(Debug)]
struct Parameter {
    variable: Variable,
    steps: u64,
    /// Empty until the first step.
    state: Vec<Tensor>,
}

/// New values for a parameter, not yet given to it.
struct Update {
    index: usize,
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
    let order = tensor.layout().memory_order();
    let zeros = tensor.zeros_shaped(tensor.shape()).permuted(order.clone()).copied().unpermuted(&order);
    Tensor::materialize(&[&zeros])?;
    Ok(zeros)
}

impl<R: Rule> Stepper<R> {
    pub fn new(rule: R, variables: impl IntoIterator<Item = Variable>, weight_decay: f64) -> Self {
        // A tied weight may be listed twice, and must still be updated once.
        let mut seen = FxHashSet::default();
        let variables = variables.into_iter().filter(|variable| seen.insert(variable.id()));
        let parameters = variables.map(|variable| Parameter { variable, steps: 0, state: Vec::new() }).collect();
        let stepper = Self { rule, learning_rate: 1e-3, weight_decay, parameters };
        // Only an optimisation: a step packs whatever it finds unpacked, and reports what stands in the way.
        _ = stepper.pack_weights();
        stepper
    }

    /// Packs the weights before the first forward pass, so that it compiles the kernels that later ones will use.
    fn pack_weights(&self) -> Result<()> {
        let trainable = (0..self.parameters.len()).filter(|&index| self.parameters[index].variable.is_trainable());
        for slab in slab::group(trainable.map(|index| self.member(index))) {
            let weights = slab.pack(|member| member.weights.clone())?;
            Tensor::materialize(&[&weights])?;
            slab.parts().for_each(|(index, unpack)| self.parameters[index].variable.rebind(unpack(&weights)));
        }
        Ok(())
    }

    fn member(&self, index: usize) -> slab::Member {
        let Parameter { variable, steps, .. } = &self.parameters[index];
        let step = Step { number: steps + 1, learning_rate: self.learning_rate, weight_decay: self.weight_decay };
        slab::Member { index, step, weights: variable.value().detach() }
    }

    pub fn step(&mut self, gradients: &Gradients) -> Result<()> {
        require("learning rate", self.learning_rate, self.learning_rate >= 0.0, "0 or more")?;
        require("weight decay", self.weight_decay, self.weight_decay >= 0.0, "0 or more")?;
        self.rule.validate()?;

        // Once the old values have no handle left, the planner writes the new ones over them.
        let mut updated = Vec::new();
        for Update { index, weights, state } in self.updates(gradients)? {
            let parameter = &mut self.parameters[index];
            updated.extend(state.iter().cloned().chain([weights.clone()]));
            parameter.variable.rebind(weights);
            parameter.state = state;
            parameter.steps += 1;
        }
        Tensor::materialize(&updated.iter().collect::<Vec<_>>())
    }

    fn updates(&self, gradients: &Gradients) -> Result<Vec<Update>> {
        let checks = gradients.checks().merged()?;
        let gradient_of = |index: usize| gradients.unscaled(&self.parameters[index].variable);
        let members = (0..self.parameters.len()).filter(|&index| gradient_of(index).is_some());

        let mut updates = Vec::new();
        for slab in slab::group(members.map(|index| self.member(index))) {
            let weights = slab.pack(|member| member.weights.clone())?;
            let gradient = slab.pack(|member| gradient_of(member.index).expect("members have gradients").clone())?;
            let gradient = gradients.scaled(&gradient)?;
            let old_state = (0..self.rule.state_names().len()).map(|slot| match slab.step().number {
                1 => stored_zeros_like(&weights.widened()),
                _ => slab.pack(|member| self.parameters[member.index].state[slot].clone()),
            });
            let old_state = old_state.collect::<Result<Vec<_>>>()?;

            let mut state = old_state.clone();
            let new_weights =
                self.rule.update(slab.step(), &weights.widened(), &gradient, &mut state)?.cast(weights.dtype());
            let new_weights = checks.guard(&new_weights, &weights)?;
            let state =
                state.iter().zip(&old_state).map(|(new, old)| checks.guard(new, old)).collect::<Result<Vec<_>>>()?;
            updates.extend(slab.parts().map(|(index, unpack)| Update {
                index,
                weights: unpack(&new_weights),
                state: state.iter().map(&unpack).collect(),
            }));
        }
        Ok(updates)
    }
}

/// Gives a newtype over a [`Stepper`] the settings and the behaviour that all optimizers share.
macro_rules! optimizer {
    ($name:ident) => {
        impl $name {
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
        }

        impl Optimizer for $name {
            fn step(&mut self, gradients: &Gradients) -> Result<()> {
                self.0.step(gradients)
            }

            fn set_learning_rate(&mut self, learning_rate: f64) {
                self.0.learning_rate = learning_rate;
            }
        }
    };
}
pub(super) use optimizer;
