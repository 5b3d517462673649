use std::collections::BTreeMap;

use crate::tensor::Checks;
use crate::{Error, Operand, Result, Tensor, Variable};

/// The result of [`Tensor::backward`]: a gradient for each variable that the loss depends on.
#[derive(Clone, Debug, Default)]
pub struct Gradients {
    /// By the id of the variable.
    tensors: BTreeMap<u64, Tensor>,
    /// Scaling and clipping wait here, so that the optimizer's kernel applies them and no scaled copy is stored.
    factor: Option<Tensor>,
}

impl Gradients {
    pub(crate) fn new(tensors: BTreeMap<u64, Tensor>) -> Self {
        Self { tensors, factor: None }
    }

    /// The gradient of `variable`, or `None` if the loss does not depend on it.
    pub fn get(&self, variable: &Variable) -> Option<Tensor> {
        self.unscaled(variable)
            .and_then(|gradient| self.scaled(gradient).ok().map(|scaled| scaled.cast(gradient.dtype())))
    }

    /// The L2 norm of all the gradients together, as a tensor with no axes.
    pub fn norm(&self) -> Result<Tensor> {
        let mut squares = self.tensors.values().map(|gradient| gradient.widened().square()?.sum(.., false));
        let empty = || Error::Argument { op: "norm", operands: String::new(), reason: "there are no gradients".into() };
        let first = squares.next().ok_or_else(empty)??;
        let total = squares.try_fold(first, |total, square| total.add(square?.to_device(total.device())?))?;
        self.scaled(&total.sqrt()?)?.abs()
    }

    /// Scales the gradients down so that their [`norm`](Self::norm) is at most `max_norm`, and returns what it was.
    pub fn clip_norm(&mut self, max_norm: f64) -> Result<Tensor> {
        if max_norm.is_nan() || max_norm < 0.0 {
            return Err(Error::Setting {
                name: "largest norm",
                value: max_norm.to_string(),
                expected: "0 or more".into(),
            });
        }
        let norm = self.norm()?;
        self.scale(norm.add(1e-6)?.reciprocal()?.mul(max_norm)?.minimum(1.0)?)?;
        Ok(norm)
    }

    /// Multiplies every gradient by a number, or by a tensor with no axes.
    pub fn scale(&mut self, factor: impl Into<Operand>) -> Result<()> {
        let Some(first) = self.tensors.values().next() else { return Ok(()) };
        let factor = self.factor.clone().unwrap_or_else(|| first.constant(1.0, first.widened().dtype())).mul(factor)?;
        if factor.rank() > 0 {
            return Err(Tensor::refuse("scale", &[&factor], "the factor of gradients has no axes"));
        }
        self.factor = Some(factor.detach());
        Ok(())
    }

    /// Adds the gradients of another loss, and starts the work, so that only one batch's activations are ever held.
    pub fn accumulate(&mut self, other: Gradients) -> Result<()> {
        let mut sums = BTreeMap::new();
        for part in [&*self, &other] {
            for (&id, gradient) in &part.tensors {
                let scaled = part.scaled(gradient)?;
                let sum = sums.remove(&id).map_or_else(|| Ok(scaled.clone()), |sum: Tensor| sum.add(&scaled))?;
                sums.insert(id, sum.cast(gradient.dtype()));
            }
        }
        drop(other);
        *self = Self::new(sums);
        Tensor::materialize(&self.tensors.values().collect::<Vec<_>>())
    }

    pub(crate) fn unscaled(&self, variable: &Variable) -> Option<&Tensor> {
        self.tensors.get(&variable.id())
    }

    /// Applies the waiting factor, without rounding the result to a half type.
    pub(crate) fn scaled(&self, gradient: &Tensor) -> Result<Tensor> {
        let gradient = gradient.widened();
        self.factor.as_ref().map_or(Ok(gradient.clone()), |factor| gradient.mul(factor.to_device(gradient.device())?))
    }

    /// What must hold for these gradients to mean anything.
    pub(crate) fn checks(&self) -> Checks {
        Checks::of(self.tensors.values().chain(&self.factor))
    }
}
