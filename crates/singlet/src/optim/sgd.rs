use std::collections::BTreeMap;

use singlet_ir::composite::{self, Outputs};

use super::Optimizer;
use super::rule::{Rule, Step, Update};
use super::stepper::{Stepper, optimizer, require};
use crate::{Gradients, Result, Tensor, Variable};

/// Stochastic gradient descent, with optional momentum. Weight decay is added to the gradient.
#[derive(Debug)]
#[must_use]
pub struct Sgd(Stepper<Momentum>);

#[derive(Debug)]
struct Momentum {
    momentum: f64,
    is_nesterov: bool,
}

impl Sgd {
    /// A learning rate of 0.001, with no momentum and no weight decay.
    pub fn new(parameters: impl IntoIterator<Item = Variable>) -> Self {
        Self(Stepper::new(Momentum { momentum: 0.0, is_nesterov: false }, parameters, 0.0))
    }

    /// Sets how much of the last step's direction carries over.
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.0.rule.momentum = momentum;
        self
    }

    /// Sets whether the momentum looks a step ahead.
    pub fn nesterov(mut self, is_nesterov: bool) -> Self {
        self.0.rule.is_nesterov = is_nesterov;
        self
    }
}

optimizer!(Sgd);

impl Rule for Momentum {
    fn state_names(&self) -> &'static [&'static str] {
        if self.momentum == 0.0 { &[] } else { &["momentum_buffer"] }
    }

    fn validate(&self) -> Result<()> {
        require("momentum", self.momentum, self.momentum >= 0.0, "0 or more")
    }

    fn record(&self, update: Update, step: Step) -> Result<Outputs<Tensor>> {
        let [decay, momentum] = [step.weight_decay, self.momentum].map(|number| (number != 0.0).then_some(number));
        let numbers = vec![Some(step.learning_rate), decay, momentum];
        Ok(update.call(composite::Sgd { is_nesterov: self.is_nesterov }, numbers, step))
    }
}
