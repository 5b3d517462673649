//! The optimizers' updates. Each fuses into one kernel, which writes the weights and the state in place.
//!
//! Both begin with the same inputs: the weights, their gradient, and optionally a factor for the gradient and a flag
//! that, if true, leaves everything as it was. The state follows. Both begin with the same scalars too: the two halves
//! of a key for rounding weights of a half type. The outputs are the new weights and then the new state.

use smallvec::smallvec;

use super::{Definition, Operands, Output, Outputs, affine, random_fractions, required, unpack};
use crate::{DType, Target, View};

/// Where the state begins among the inputs.
const STATE: usize = 4;
/// Where an optimizer's own scalars begin.
const SETTINGS: usize = 2;

/// Adam and AdamW. State: the mean of the gradient and that of its square.
///
/// Scalars: for each mean, the share of the old one and of the new term; the bias correction of the root of the second;
/// the epsilon; the step size; and optionally a weight decay that joins the gradient, and a factor that shrinks the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Adam;

/// Gradient descent. State: the velocity, if there is momentum.
///
/// Scalars: the learning rate, and optionally the weight decay and the momentum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sgd {
    /// Whether the momentum looks a step ahead.
    pub is_nesterov: bool,
}

impl Definition for Adam {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        updated(inputs)
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([beta1, share1, beta2, share2, correction, eps, step_size], [decay, shrinkage]) =
            unpack(&scalars[SETTINGS..]);
        let (step, [old_mean, old_square]) = (Step::new(inputs, scalars), required(&inputs[STATE..]));
        let gradient = step.gradient(decay);
        let mean = step.unless_refused(old_mean, old_mean * beta1 + &gradient * share1);
        let square = step.unless_refused(old_square, old_square * beta2 + &gradient * share2 * &gradient);
        let spread = square.sqrt() * correction + eps;
        // Recorded beside its use: until fusion reaches it, it counts against the kernel's bindings.
        let weights = affine(step.wide_weights.clone(), shrinkage, None);
        smallvec![step.finish(weights - &mean / spread * step_size), mean, square]
    }
}

impl Definition for Sgd {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        updated(inputs)
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([learning_rate], [decay, momentum]) = unpack(&scalars[SETTINGS..]);
        let step = Step::new(inputs, scalars);
        let gradient = step.gradient(decay);
        let Some(momentum) = momentum else {
            return smallvec![step.finish(&step.wide_weights - gradient * learning_rate)];
        };
        let [old_velocity] = required(&inputs[STATE..]);
        let velocity = step.unless_refused(old_velocity, old_velocity * momentum + &gradient);
        let direction = if self.is_nesterov { gradient + &velocity * momentum } else { velocity.clone() };
        smallvec![step.finish(&step.wide_weights - direction * learning_rate), velocity]
    }
}

fn updated(inputs: Operands<'_>) -> Outputs<Output> {
    inputs[..1].iter().chain(&inputs[STATE..]).flatten().map(Output::like).collect()
}

/// What the optimizers have in common.
struct Step<'a> {
    weights: &'a View,
    wide_weights: View,
    gradient: &'a View,
    factor: Option<&'a View>,
    is_refused: Option<&'a View>,
    key: [&'a View; 2],
}

impl<'a> Step<'a> {
    fn new(inputs: Operands<'a>, scalars: Operands<'a>) -> Self {
        let ([weights, gradient], [factor, is_refused]) = unpack(inputs);
        Self { weights, wide_weights: weights.widened(), gradient, factor, is_refused, key: required(scalars) }
    }

    fn gradient(&self, weight_decay: Option<&View>) -> View {
        let gradient = self.gradient.widened();
        let factor = self.factor.map(|factor| factor.cast(gradient.dtype()));
        let scaled = affine(gradient, factor.as_ref(), None);
        weight_decay.into_iter().fold(scaled, |gradient, decay| gradient + &self.wide_weights * decay)
    }

    fn unless_refused(&self, old: &View, new: View) -> View {
        self.is_refused.into_iter().fold(new, |new, is_refused| is_refused.select(old, new))
    }

    fn finish(&self, exact: View) -> View {
        self.unless_refused(self.weights, round_stochastically(&exact, self.weights.dtype(), self.key))
    }
}

/// `exact` in `dtype`. A half type takes one of the two values around it, each with a chance that grows as it gets
/// nearer. Most updates are under half the gap between two bf16 values, and rounding to the nearest would lose them all.
fn round_stochastically(exact: &View, dtype: DType, key: [&View; 2]) -> View {
    let (fraction_bits, least_gap) = match dtype {
        DType::BF16 => (7, 0.0),
        DType::F16 => (10, 0.5_f64.powi(24)),
        _ => return exact.cast(dtype),
    };
    let nearest = exact.cast(dtype).widened();
    let error = exact - &nearest;
    // The gap beside x is from a half to the whole of x / 2^bits, so five eighths of that rounds to just one gap.
    let nudge = (nearest.abs() * (0.625 * 0.5_f64.powi(fraction_bits))).maximum(least_gap);
    let other = (&nearest + nudge * error.sign()).cast(dtype).widened();
    let threshold = (&other - &nearest).abs() * random_fractions(&View::iota(exact.shape()), key);
    threshold.lt(error.abs()).select(other, nearest).cast(dtype)
}
