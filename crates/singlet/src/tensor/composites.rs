//! Records composites on tensors. Operands have been checked by the op that calls, and results are untracked.

use singlet_ir::composite::Outputs;
use singlet_ir::{Composite, Scalar};

use super::{Checks, Known};
use crate::Tensor;

impl Tensor {
    /// Records a call, and returns its outputs. Each composite's documentation lists them, and its operands.
    pub(crate) fn call(
        composite: impl Into<Composite>,
        inputs: &[Option<&Tensor>],
        scalars: &[Option<Scalar>],
    ) -> Outputs<Tensor> {
        let (composite, given) = (composite.into(), || inputs.iter().copied().flatten());
        let (device, checks) = (&given().next().expect("a composite has an input").device, Checks::of(given()));
        let (views, mut weight) =
            (inputs.iter().map(|input| input.map(|input| input.view.clone())).collect(), composite.weight());
        let outputs = match device.nan_tracer() {
            Some(nan_tracer) => nan_tracer.expand(&composite, views, scalars, device),
            None => composite.record(views, scalars.to_vec()),
        };
        let tensor =
            |view| Tensor { view, device: device.clone(), checks: checks.clone(), known: Known::Nothing, record: None };
        let outputs: Outputs<Tensor> = outputs.into_iter().map(tensor).collect();
        outputs.iter().for_each(|output| device.note_recorded(&output.view.node, std::mem::take(&mut weight)));
        outputs
    }

    /// The same for the first `N` outputs. Any others are never computed.
    pub(crate) fn call_for<const N: usize>(
        composite: impl Into<Composite>,
        inputs: &[Option<&Tensor>],
        scalars: &[Option<Scalar>],
    ) -> [Tensor; N] {
        let mut outputs = Tensor::call(composite, inputs, scalars).into_iter();
        std::array::from_fn(|_| outputs.next().expect("the composite has that many outputs"))
    }
}
