use std::collections::BTreeMap;

use super::Optimizer;
use super::stepper::{Rule, State, Step, Stepper, require};
use crate::{Gradients, Result, Tensor, Variable};

#[derive(Debug)]
struct Moments {
    betas: (f64, f64),
    eps: f64,
    /// Whether weight decay shrinks the weights directly, or joins the gradient.
    is_decoupled: bool,
}

impl Rule for Moments {
    fn state_names(&self) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn validate(&self) -> Result<()> {
        [self.betas.0, self.betas.1]
            .into_iter()
            .try_for_each(|beta| require("beta", beta, (0.0..1.0).contains(&beta), "0 or more, and below 1"))?;
        require("epsilon", self.eps, self.eps >= 0.0, "0 or more")
    }

    fn update(&self, step: Step, weights: &Tensor, gradient: &Tensor, state: &mut State) -> Result<Tensor> {
        let Step { number, learning_rate, weight_decay } = step;
        let decays = |is_decoupled: bool| weight_decay != 0.0 && self.is_decoupled == is_decoupled;
        let gradient = if decays(false) { gradient.add(weights.mul(weight_decay)?)? } else { gradient.clone() };
        let (beta1, beta2) = self.betas;
        let mean = state.advance(0, |mean| mean.mul(beta1)?.add(gradient.mul(1.0 - beta1)?))?;
        let square = state.advance(1, |square| square.mul(beta2)?.add(gradient.mul(1.0 - beta2)?.mul(&gradient)?))?;

        // The bias corrections are computed on the host, in f64, and reach the kernel as two f32 uniforms.
        let correction = |beta: f64| 1.0 - beta.powf(number as f64);
        let spread = square.sqrt()?.mul(1.0 / correction(beta2).sqrt())?.add(self.eps)?;
        // Recorded beside its use: until fusion reaches it, it counts against the kernel's bindings.
        let weights = if decays(true) { weights.mul(1.0 - learning_rate * weight_decay)? } else { weights.clone() };
        weights.sub(mean.div(spread)?.mul(learning_rate / correction(beta1))?)
    }
}

macro_rules! adam {
    ($(#[$doc:meta])* $name:ident, decoupled: $is_decoupled:literal, weight_decay: $weight_decay:literal) => {
        $(#[$doc])*
        #[derive(Debug)]
        #[must_use]
        pub struct $name(Stepper<Moments>);

        impl $name {
            #[doc = concat!("A learning rate of 0.001, betas of 0.9 and 0.999, an epsilon of 1e-8 and a weight decay of ", $weight_decay, ".")]
            pub fn new(parameters: impl IntoIterator<Item = Variable>) -> Self {
                let rule = Moments { betas: (0.9, 0.999), eps: 1e-8, is_decoupled: $is_decoupled };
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
