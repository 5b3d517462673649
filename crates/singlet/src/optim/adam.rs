use std::collections::BTreeMap;

use singlet_ir::composite::{self, Outputs};

use super::Optimizer;
use super::rule::{Rule, Step, Update};
use super::stepper::{Stepper, require};
use crate::{Gradients, Result, Tensor, Variable};

/// Adam's settings that stay the same from step to step.
#[derive(Clone, Copy, Debug)]
pub struct AdamSettings {
    /// How slowly the means of the gradient and of its square forget.
    pub betas: (f64, f64),
    /// What is added to the denominator.
    pub eps: f64,
    /// Whether weight decay shrinks the weights directly, or joins the gradient.
    pub is_decoupled: bool,
}

impl Rule for AdamSettings {
    fn state_names(&self) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn validate(&self) -> Result<()> {
        [self.betas.0, self.betas.1]
            .into_iter()
            .try_for_each(|beta| require("beta", beta, (0.0..1.0).contains(&beta), "0 or more, and below 1"))?;
        require("epsilon", self.eps, self.eps >= 0.0, "0 or more")
    }

    fn record(&self, update: Update, step: Step) -> Result<Outputs<Tensor>> {
        let Step { number, learning_rate, weight_decay } = step;
        let ((beta1, beta2), correction) = (self.betas, |beta: f64| 1.0 - beta.powf(number as f64));
        let step_size = learning_rate / correction(beta1);
        let always = [beta1, 1.0 - beta1, beta2, 1.0 - beta2, 1.0 / correction(beta2).sqrt(), self.eps, step_size];
        let decay = (weight_decay != 0.0 && !self.is_decoupled).then_some(weight_decay);
        let shrinkage = (weight_decay != 0.0 && self.is_decoupled).then_some(1.0 - learning_rate * weight_decay);
        Ok(update.call(composite::Adam, always.map(Some).into_iter().chain([decay, shrinkage]).collect(), step))
    }
}

/// The weights and the two means after the step with this `number`, from 1, each in its own dtype. `stream` tells these
/// weights from others, if they are of a half type and so are rounded at random.
pub fn adam(
    [weights, gradient, mean, square]: [&Tensor; 4],
    settings: AdamSettings,
    (number, learning_rate, weight_decay): (u64, f64, f64),
    stream: u64,
) -> Result<[Tensor; 3]> {
    Tensor::require_same_device("adam", &[weights, gradient, mean, square])?;
    for operand in [weights, gradient, mean, square] {
        operand.require_float("adam")?;
        operand.require_shape("adam", "each operand", weights.shape())?;
    }
    let update =
        Update { weights, gradient, factor: None, is_refused: None, state: &[mean.clone(), square.clone()], stream };
    let mut results = settings.record(update, Step { number, learning_rate, weight_decay })?.into_iter();
    Ok(std::array::from_fn(|_| results.next().expect("Adam has three results")))
}

macro_rules! adam {
    ($(#[$doc:meta])* $name:ident, decoupled: $is_decoupled:literal, weight_decay: $weight_decay:literal) => {
        $(#[$doc])*
        #[derive(Debug)]
        #[must_use]
        pub struct $name(Stepper<AdamSettings>);

        impl $name {
            #[doc = concat!("A learning rate of 0.001, betas of 0.9 and 0.999, an epsilon of 1e-8 and a weight decay of ", $weight_decay, ".")]
            pub fn new(parameters: impl IntoIterator<Item = Variable>) -> Self {
                let rule = AdamSettings { betas: (0.9, 0.999), eps: 1e-8, is_decoupled: $is_decoupled };
                Self(Stepper::new(rule, parameters, $weight_decay))
            }

            /// Sets how slowly the means of the gradient and of its square forget.
            pub fn betas(mut self, beta1: f64, beta2: f64) -> Self {
                self.0.rule.betas = (beta1, beta2);
                self
            }

            /// Sets what is added to the denominator.
            pub fn eps(mut self, eps: f64) -> Self {
                self.0.rule.eps = eps;
                self
            }
        }

        super::stepper::optimizer!($name);
    };
}

adam! {
    /// Adam, whose weight decay is added to the gradient.
    Adam, decoupled: false, weight_decay: 0.0
}

adam! {
    /// Adam with decoupled weight decay, which shrinks the weights directly.
    AdamW, decoupled: true, weight_decay: 0.01
}
