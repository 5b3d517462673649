//! Optimizers with a user's formula.

use std::collections::BTreeMap;

use singlet_ir::composite::{self, Outputs};

use super::Optimizer;
use super::rule::{Rule, Step, Update};
use super::stepper::{STEP, Stepper, optimizer};
use crate::{DType, Error, Gradients, Result, Tensor, Variable, autocast, no_grad};

/// The formula of an optimizer of your own, written in ops. [`CustomOptimizer`] does the rest.
///
/// ```
/// use singlet::nn::{Linear, Module};
/// use singlet::optim::{CustomOptimizer, Optimizer, Step, UpdateRule};
/// use singlet::{DType, Device, Result, Tensor};
///
/// struct Adagrad;
///
/// impl UpdateRule for Adagrad {
///     const STATE: &[&str] = &["sum"];
///     const IS_ELEMENTWISE: bool = true;
///
///     fn update(&self, weights: &Tensor, gradient: &Tensor, state: &mut [Tensor], step: Step) -> Result<Tensor> {
///         state[0] = state[0].add(gradient.square()?)?;
///         weights.sub(gradient.div(state[0].sqrt()?.add(1e-10)?)?.mul(step.learning_rate)?)
///     }
/// }
///
/// let model = Linear::new(2, 1, &Device::cpu())?;
/// let mut optimizer = CustomOptimizer::new(model.parameters(), Adagrad).learning_rate(0.1);
/// let loss = model.forward(&Tensor::ones(&[1, 2], DType::F32, &Device::cpu())?)?.square()?;
/// optimizer.step(&loss.backward()?)?;
/// # Ok::<(), singlet::Error>(())
/// ```
pub trait UpdateRule {
    /// The names of the tensors that it keeps for each parameter. They have the parameter's shape, and start at zero.
    const STATE: &'static [&'static str];

    /// Whether each weight's update depends on its own gradient and state alone. If so, [`update`](Self::update) gets
    /// many parameters end to end, and one kernel updates them all. If not, as when it takes a norm or a matrix
    /// product, it gets each parameter in its own shape, and the optimizer cannot be given to
    /// [`DataParallel`](crate::distributed::DataParallel).
    const IS_ELEMENTWISE: bool;

    /// Returns the new weights, and replaces the tensors of `state`, which are in the order of [`STATE`](Self::STATE).
    ///
    /// All have one shape and device, and are f32, or f64 for f64 parameters; so must the new ones be. The gradient has
    /// been scaled and clipped. Weight decay is for the rule to apply.
    fn update(&self, weights: &Tensor, gradient: &Tensor, state: &mut [Tensor], step: Step) -> Result<Tensor>;
}

/// An optimizer that follows an [`UpdateRule`], and is in all else like the built-in ones: it has groups and
/// checkpoints, skips a step that is not finite or rests on a bad index, can repeat one that ran out of memory, and
/// rounds half types stochastically.
#[derive(Debug)]
#[must_use]
pub struct CustomOptimizer<R>(Stepper<Custom<R>>);

#[derive(Debug)]
struct Custom<R>(R);

impl<R: UpdateRule> CustomOptimizer<R> {
    /// A learning rate of 0.001, and no weight decay.
    pub fn new(parameters: impl IntoIterator<Item = Variable>, rule: R) -> Self {
        Self(Stepper::new(Custom(rule), parameters, 0.0))
    }

    /// The rule, to change its settings between steps. They are not part of a checkpoint.
    pub fn rule_mut(&mut self) -> &mut R {
        &mut self.0.rule.0
    }
}

optimizer!(CustomOptimizer<R: UpdateRule>);

impl<R: UpdateRule> Rule for Custom<R> {
    const IS_ELEMENTWISE: bool = R::IS_ELEMENTWISE;
    const MAY_FLUSH: bool = true;

    fn state_names(&self) -> &'static [&'static str] {
        R::STATE
    }

    fn validate(&self) -> Result<()> {
        let is_taken = |&(at, name): &(usize, &&str)| *name == STEP || R::STATE[..at].contains(name);
        R::STATE.iter().enumerate().find(is_taken).map_or(Ok(()), |(_, name)| {
            let expected = format!("a name that is used once, and is not `{STEP}`");
            Err(Error::Setting { name: "name of a state", value: (*name).into(), expected })
        })
    }

    fn record(&self, update: Update, step: Step) -> Result<Outputs<Tensor>> {
        let (wide, mut state) = (update.weights.widened(), update.state.to_vec());
        let mut gradient = update.gradient.cast(wide.dtype());
        if let Some(factor) = update.factor {
            gradient = gradient.mul(factor.cast(wide.dtype()))?;
        }
        let new = no_grad(|| autocast(DType::F32, || self.0.update(&wide, &gradient, &mut state, step)))?;
        for (tensor, name) in state.iter().zip(R::STATE).chain([(&new, &"weights")]) {
            if (tensor.shape(), tensor.dtype(), tensor.device()) != (wide.shape(), wide.dtype(), wide.device()) {
                let reason = format!("the rule gave {tensor:?} as the new `{name}`, in place of {wide:?}");
                return Err(Tensor::refuse("step", &[], reason));
            }
        }

        // Even a step that cannot be refused chooses, so that the old values are held until the flush has succeeded.
        let never = wide.constant(0.0, DType::Bool);
        let is_refused = update.is_refused.unwrap_or(&never);
        let chosen = update.state.iter().zip(state).map(|(old, new)| is_refused.select(old, new.detach()));
        let state = chosen.collect::<Result<Vec<_>>>()?;
        // Fusion puts a value into the kernel that uses it, so the weights seem to use the state, and all is one kernel.
        let new = state.iter().try_fold(new.detach(), |new, state| never.select(state, new))?;
        let weights = if update.weights.dtype().is_half() {
            // Plain descent by the difference, for its stochastic rounding.
            let descent = Update { gradient: &wide.sub(new)?, factor: None, state: &[], ..update };
            descent.call(composite::Sgd { is_nesterov: false }, vec![Some(1.0)], step).remove(0)
        } else {
            is_refused.select(update.weights, new)?
        };
        Ok([weights].into_iter().chain(state).collect())
    }
}
