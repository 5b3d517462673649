//! Optimizers, with PyTorch's formulas and defaults, and what goes with them: groups, schedules and loss scaling.
//!
//! The state of f16 and bf16 parameters is kept in f32, and their new values are rounded stochastically.

pub(crate) mod adam;
mod custom;
mod group;
mod rule;
mod scaler;
mod schedule;
mod sgd;
mod slab;
mod stepper;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use adam::{Adam, AdamW};
pub use custom::{CustomOptimizer, UpdateRule};
pub use group::Group;
pub use rule::Step;
pub use scaler::LossScaler;
pub use schedule::Schedule;
pub use sgd::Sgd;
pub(crate) use slab::end_to_end;

use crate::{Gradients, Result, Tensor, Variable};

/// Something that updates parameters from their gradients. The short way to one of your own is an [`UpdateRule`].
pub trait Optimizer {
    /// Updates each parameter that has a gradient, and starts the work without waiting for it. A parameter with no
    /// gradient is left exactly as it is: it does not decay, and its count of steps stands still.
    ///
    /// If the gradients rest on an index that is out of range, nothing is updated, and reading the loss says why.
    /// [`Gradients::require_finite`] guards against an infinite or NaN gradient in the same way.
    ///
    /// After [`OutOfMemory`](crate::Error::OutOfMemory) nothing has changed, and the call can be repeated.
    fn step(&mut self, gradients: &Gradients) -> Result<()>;

    /// Changes the learning rate for the steps to come. That compiles nothing.
    fn set_learning_rate(&mut self, learning_rate: f64);

    /// What it has gathered about each parameter that it has updated: `NAME.step` and, say, `NAME.exp_avg`, in the
    /// parameter's shape. `names` has every such parameter. A [`checkpoint`](crate::checkpoint) calls this for you.
    fn state(&self, names: &[(String, Variable)]) -> Result<BTreeMap<String, Tensor>>;

    /// Replaces its [`state`](Self::state) with one from any device. Load the weights first.
    ///
    /// A name that is missing or unknown, or a wrong shape, is an error, and then nothing has changed.
    fn load_state(&mut self, names: &[(String, Variable)], state: BTreeMap<String, Tensor>) -> Result<()>;
}

/// An optimizer that updates each weight from its own gradient and state alone, so that
/// [`DataParallel`](crate::distributed::DataParallel) can give each rank a piece of a parameter.
pub trait Elementwise: Optimizer {
    /// Its parameters, to be replaced by such pieces. A call to [`load_state`](Optimizer::load_state) follows.
    fn parameters_mut(&mut self) -> Vec<&mut Variable>;
}
