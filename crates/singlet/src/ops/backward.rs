//! A composite's gradient, ready to be applied at once or put on the tape.

use singlet_ir::composite::Outputs;
use singlet_ir::{Composite, Scalar};
use smallvec::SmallVec;

use super::differentiable;
use crate::{Result, Tensor};

/// The operands of a gradient, after the `g` that comes first.
type Saved<T> = SmallVec<[Option<T>; 8]>;

pub struct Backward<'a> {
    composite: Composite,
    saved: Saved<&'a Tensor>,
    scalars: SmallVec<[Option<Scalar>; 5]>,
    unsaved: Option<&'a Tensor>,
}

impl<'a> Backward<'a> {
    pub fn new(composite: impl Into<Composite>, saved: &[Option<&'a Tensor>], scalars: &[Option<Scalar>]) -> Self {
        Self { composite: composite.into(), saved: saved.into(), scalars: scalars.into(), unsaved: None }
    }

    /// Names an input that the gradient moves with, though it does not need its values. A second derivative gets a
    /// [`stand_in`](Tensor::stand_in) for it.
    pub fn depending_on(self, input: &'a Tensor) -> Self {
        Self { unsaved: Some(input), ..self }
    }

    /// The gradients of the op's inputs, from the gradient `g` of its result.
    pub fn apply(self, g: &'a Tensor) -> Outputs<Tensor> {
        let inputs: Saved<&Tensor> = [Some(g)].into_iter().chain(self.saved).collect();
        Tensor::call(self.composite, &inputs, &self.scalars)
    }

    /// The same for the first `N`, from a `g` that a caller gave, and that must have the result's shape.
    pub fn apply_checked<const N: usize>(
        self,
        op: &'static str,
        g: &'a Tensor,
        shape: &[usize],
    ) -> Result<[Tensor; N]> {
        let operands: Vec<&Tensor> = [g].into_iter().chain(self.saved.iter().copied().flatten()).collect();
        Tensor::require_same_device(op, &operands)?;
        g.require_float(op)?;
        g.require_shape(op, "the gradient", shape)?;
        let mut gradients = self.apply(g).into_iter();
        Ok(std::array::from_fn(|_| gradients.next().expect("the gradient has that many outputs")))
    }

    /// Tracks `result`. The gradient has an output for each of `inputs`.
    pub fn attach(self, result: Tensor, inputs: &[Option<&Tensor>]) -> Tensor {
        let is_given: SmallVec<[bool; 8]> = inputs.iter().map(Option::is_some).collect();
        let inputs: SmallVec<[&Tensor; 4]> = inputs.iter().copied().flatten().collect();
        if !inputs.iter().any(|input| result.tracks(input)) {
            return result;
        }
        let Self { composite, saved, scalars, unsaved } = self;
        let is_saved: SmallVec<[bool; 8]> = saved.iter().map(Option::is_some).collect();
        let saved = saved.into_iter().flatten().cloned().chain(unsaved.map(Tensor::stand_in)).collect();
        result.with_gradients(&inputs, saved, move |g, tensors| {
            let is_tracked = g.is_tracked() || tensors.iter().any(Tensor::is_tracked);
            let mut tensors = tensors.iter();
            let saved: Saved<&Tensor> =
                is_saved.iter().map(|&is_saved| if is_saved { tensors.next() } else { None }).collect();
            let gradients = if is_tracked {
                differentiable::gradients(&composite, g, &saved, tensors.next(), &scalars)?
            } else {
                Backward { composite: composite.clone(), saved, scalars: scalars.clone(), unsaved: None }.apply(g)
            };
            Ok(gradients
                .into_iter()
                .zip(&is_given)
                .filter_map(|(gradient, is_given)| is_given.then_some(gradient))
                .collect())
        })
    }
}
