//! Users' own gradients.

use std::fmt;
use std::sync::Arc;

use crate::autograd::{is_recording, with_recording};
use crate::origin::Origin;
use crate::{Result, Tensor};

type Forward = dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync;
pub type Backward = dyn Fn(&Tensor, &[Tensor], &Tensor) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// A function with a gradient of your own, both in plain Rust: PyTorch's `autograd.Function`. Its ops fuse with their
/// neighbours as any others do. Clones are the same function.
///
/// ```
/// use singlet::{CustomFunction, Device, Tensor};
///
/// // Rounds, and lets the gradient straight through.
/// let quantize = CustomFunction::new("quantize", |x| x[0].round(), |g, _, _| Ok(vec![Some(g.clone())]));
///
/// let x = Tensor::from_slice(&[0.8_f32, 2.1], &[2], &Device::cpu())?.requires_grad()?;
/// let loss = quantize.apply(&[&x])?.square()?.sum(.., false)?;
/// assert_eq!(loss.grad(&x)?.to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), singlet::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct CustomFunction {
    name: &'static str,
    forward: Arc<Forward>,
    backward: Arc<Backward>,
}

impl CustomFunction {
    /// `forward` gets the inputs, untracked. `backward` gets the result's gradient, the inputs and the result, and runs
    /// with autocast off. It returns a gradient with each input's shape, dtype and device, or `None` where it is zero.
    /// It may call [`Tensor::vjp`] itself.
    ///
    /// A second derivative goes through the ops that `backward` applies to its arguments. Whatever it detaches, or works
    /// out on the host, counts as a constant.
    pub fn new(
        name: &'static str,
        forward: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
        backward: impl Fn(&Tensor, &[Tensor], &Tensor) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Self {
        Self { name, forward: Arc::new(forward), backward: Arc::new(backward) }
    }

    /// Calls the function. Every tracked tensor that it uses, a variable's value too, must be among the `inputs`.
    pub fn apply(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        let (name, backward) = (self.name, self.backward.clone());
        let _origin = Origin::forward(name);
        let result = (self.forward)(&inputs.iter().map(|input| input.detach()).collect::<Vec<_>>())?;
        if result.is_tracked() && is_recording() {
            let reason =
                "its `forward` used a tracked tensor, which would get no gradient; make it an input, or detach it";
            return Err(Tensor::refuse(name, inputs, reason));
        }
        // A result that was computed on the host must still fail where an input does.
        let result = inputs.iter().fold(result.detach(), |result, input| result.with_checks_of(input));
        Ok(result.with_custom_gradient(name, inputs, move |gradient, inputs, result| {
            let gradients = with_recording(|| backward(gradient, inputs, result))?;
            for (input, given) in inputs.iter().zip(&gradients).filter(|_| gradients.len() == inputs.len()) {
                if let Some(given) = given.as_ref().filter(|given| given.dtype() != input.dtype()) {
                    return Err(Tensor::refuse(name, &Vec::from_iter(inputs), misfit(given, input)));
                }
            }
            Ok(gradients)
        }))
    }
}

impl fmt::Debug for CustomFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomFunction").field(&self.name).finish()
    }
}

fn misfit(given: &Tensor, input: &Tensor) -> String {
    format!("its `backward` gave {given:?} as the gradient of {input:?}")
}

impl Tensor {
    /// Tracks this new result by a user's `rule`, and checks what that gives.
    pub(crate) fn with_custom_gradient(
        self,
        name: &'static str,
        inputs: &[&Tensor],
        rule: impl Fn(&Tensor, &[Tensor], &Tensor) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Tensor {
        let saved = inputs.iter().copied().chain([&self]).cloned().collect();
        let tracked = self.with_gradients(inputs, saved, move |gradient, saved| {
            let (result, inputs) = saved.split_last().expect("the result was saved");
            let refuse = |reason: String| Tensor::refuse(name, &Vec::from_iter(inputs), reason);
            // Every gradient moves with this one. So if this is tracked, one that is not has left the tape.
            let gradient = if is_recording() { gradient.requires_grad()? } else { gradient.clone() };
            let gradients = rule(&gradient, inputs, result)?;
            if gradients.len() != inputs.len() {
                let (given, wanted) = (gradients.len(), inputs.len());
                return Err(refuse(format!("its `backward` gave {given} gradients, not {wanted}")));
            }
            let checked = inputs.iter().zip(gradients).map(|(input, given)| match given {
                None => Ok(input.zeros_shaped(input.shape()).with_checks_of(&gradient)),
                Some(given) if given.shape() != input.shape() || given.device() != input.device() => {
                    Err(refuse(misfit(&given, input)))
                }
                Some(given) if !is_recording() => Ok(given.detach().with_checks_of(&gradient)),
                Some(given) if given.is_tracked() => Ok(given),
                Some(given) => Ok(given.without_derivative(name, &gradient, inputs)),
            });
            checked.collect()
        });
        tracked.with_eager_gradient()
    }

    /// This gradient, which a user's rule made from `gradient` and `inputs`, as one that is an error to differentiate.
    fn without_derivative(self, name: &'static str, gradient: &Tensor, inputs: &[Tensor]) -> Tensor {
        let reason = "it has no second derivative: what its `backward` gave is not made from the gradient by ops";
        let operands: Vec<&Tensor> = inputs.iter().chain([gradient]).collect();
        let error = Tensor::refuse(name, &operands[..inputs.len()], reason);
        self.with_checks_of(gradient).with_gradients(&operands, Vec::new(), move |_, _| Err(error.clone()))
    }
}
