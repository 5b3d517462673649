//! An optimizer's formula, and one update by it.

use singlet_ir::composite::Outputs;
use singlet_ir::{Composite, Scalar};

use crate::{Result, Tensor, random};

pub trait Rule {
    /// Whether each weight is updated from its own gradient and state alone, so that parameters can be packed.
    const IS_ELEMENTWISE: bool = true;
    /// Whether recording an update may start work, as reading a value does.
    const MAY_FLUSH: bool = false;

    /// The names of the tensors that it keeps for each parameter. They start at zero.
    fn state_names(&self) -> &'static [&'static str];

    /// Checks its own settings.
    fn validate(&self) -> Result<()>;

    /// The new weights, and then the new state. They are pending, and hold on to the old ones.
    fn record(&self, update: Update, step: Step) -> Result<Outputs<Tensor>>;
}

/// The numbers of one update.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Step {
    /// Which of the parameter's updates it is, from 1. A step that was skipped for not being finite does not count.
    pub number: u64,
    /// The optimizer's, times the factor of the parameter's group.
    pub learning_rate: f64,
    /// That of the parameter's group, or else the optimizer's.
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
    /// The new weights and then the new state, by a composite with its own `numbers`. They are worked out in f64, and
    /// narrowed only for the kernel.
    pub fn call(self, composite: impl Into<Composite>, numbers: Vec<Option<f64>>, step: Step) -> Outputs<Tensor> {
        let dtype = self.weights.dtype().widened();
        let own = numbers.into_iter().map(|number| Some(Scalar::new(number?, dtype)));
        let scalars: Vec<_> = random::private_key(self.stream, step.number).map(Some).into_iter().chain(own).collect();
        let common = [Some(self.weights), Some(self.gradient), self.factor, self.is_refused];
        Tensor::call(composite, &common.into_iter().chain(self.state.iter().map(Some)).collect::<Vec<_>>(), &scalars)
    }
}
