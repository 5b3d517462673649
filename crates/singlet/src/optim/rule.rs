//! An optimizer's formula, and one update by it.

use singlet_ir::composite::Outputs;
use singlet_ir::{Composite, Scalar};

use crate::{Result, Tensor, random};

pub trait Rule {
    /// The names of the tensors that it keeps for each parameter. They start at zero.
    fn state_names(&self) -> &'static [&'static str];

    /// Checks its own settings.
    fn validate(&self) -> Result<()>;

    /// The composite of a step, and its own scalars. They are worked out in f64, and narrowed only for the kernel.
    fn composite(&self, step: Step) -> (Composite, Vec<Option<f64>>);
}

/// The numbers of one update.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// From 1.
    pub number: u64,
    pub learning_rate: f64,
    pub weight_decay: f64,
}

/// The tensors of one update. But for the two with no axes, they have one shape.
pub struct Update<'a> {
    pub weights: &'a Tensor,
    pub gradient: &'a Tensor,
    /// What the gradient is multiplied by.
    pub factor: Option<&'a Tensor>,
    /// If it is true, everything stays as it was.
    pub is_refused: Option<&'a Tensor>,
    /// In f32 or f64.
    pub state: &'a [Tensor],
    /// Tells these weights' random rounding from that of others.
    pub stream: u64,
}

impl Update<'_> {
    /// The new weights, and then the new state.
    pub fn record(self, rule: &impl Rule, step: Step) -> Outputs<Tensor> {
        let ((composite, numbers), dtype) = (rule.composite(step), self.weights.dtype().widened());
        let own = numbers.into_iter().map(|number| Some(Scalar::new(number?, dtype)));
        let scalars: Vec<_> = random::private_key(self.stream, step.number).map(Some).into_iter().chain(own).collect();
        let common = [Some(self.weights), Some(self.gradient), self.factor, self.is_refused];
        Tensor::call(composite, &common.into_iter().chain(self.state.iter().map(Some)).collect::<Vec<_>>(), &scalars)
    }
}
