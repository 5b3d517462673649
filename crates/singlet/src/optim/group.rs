use crate::Variable;

/// Parameters that an optimizer treats apart from the rest.
///
/// ```
/// use singlet::nn::{Linear, Module};
/// use singlet::optim::{AdamW, Group};
///
/// let model = Linear::new(4, 2, &singlet::Device::cpu())?;
/// let biases = Group::new(model.bias.clone()).weight_decay(0.0).learning_rate_factor(2.0);
/// let optimizer = AdamW::new(model.parameters()).group(biases);
/// # Ok::<(), singlet::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Group {
    pub(super) parameters: Vec<Variable>,
    pub(super) settings: GroupSettings,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct GroupSettings {
    pub learning_rate_factor: f64,
    pub weight_decay: Option<f64>,
}

impl Group {
    /// A group with the optimizer's own settings.
    pub fn new(parameters: impl IntoIterator<Item = Variable>) -> Self {
        let settings = GroupSettings { learning_rate_factor: 1.0, weight_decay: None };
        Self { parameters: parameters.into_iter().collect(), settings }
    }

    /// Sets the group's learning rate as a multiple of the optimizer's, so that it follows any schedule.
    pub fn learning_rate_factor(mut self, factor: f64) -> Self {
        self.settings.learning_rate_factor = factor;
        self
    }

    /// Sets the group's weight decay.
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.settings.weight_decay = Some(weight_decay);
        self
    }
}
