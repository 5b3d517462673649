//! Traces each NaN and infinity to the op that made it, on a device that was opened to.
//!
//! Ops make harmless ones on the way, such as the `-inf` of a mask. So finding one is no error: its cause is recorded,
//! and passes from result to result for as long as they are not finite either.

use singlet_ir::composite::Outputs;
use singlet_ir::{Composite, Node, Scalar, Target, View};

use super::element::decode;
use crate::device::nan_tracer::{Cause, NanTracer};
use crate::origin::Origin;
use crate::{DType, Device, Error, Result, Tensor};

/// The worst among some values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worst {
    Finite,
    Infinite,
    Nan,
}

impl Worst {
    fn among(bytes: &[u8], dtype: DType) -> Self {
        let mut values = Vec::<f64>::new();
        decode(bytes, dtype, &mut values).expect("an f64 holds every value");
        let odd = values.iter().filter(|value| !value.is_finite());
        odd.map(|value| if value.is_nan() { Self::Nan } else { Self::Infinite }).max().unwrap_or(Self::Finite)
    }

    /// Computes and reads the whole of the node behind `tensor`.
    fn behind(tensor: &Tensor) -> Result<Self> {
        let (node, executor) = (&tensor.view.node, tensor.device.executor());
        if !node.dtype.is_float() {
            return Ok(Self::Finite);
        }
        let download = executor.start_download(std::slice::from_ref(node), node, 0..node.len)?;
        Ok(Self::among(&executor.finish_download(&download)?, node.dtype))
    }
}

impl NanTracer {
    /// Records a composite's definition in its place, and looks at each primitive of it.
    pub(super) fn expand(
        &self,
        composite: &Composite,
        inputs: Vec<Option<View>>,
        scalars: &[Option<Scalar>],
        device: &Device,
    ) -> Outputs<View> {
        let before = Node::unused_id();
        let scalars: Vec<_> =
            scalars.iter().map(|scalar| scalar.map(|it| View::constant(it.value, it.dtype))).collect();
        let outputs = composite.expand(&inputs, &scalars, &Target::cpu());
        let recorded = View::recorded_after(before, &outputs);
        for (node, producer) in recorded.into_iter().filter(|(_, producer)| !producer.is_generated()) {
            let tensor = |view: View| Tensor::generated(view, device);
            let inputs: Vec<Tensor> = producer.inputs().cloned().map(tensor).collect();
            let (shape, name) = ([node.len], producer.arithmetic_name());
            // If it cannot be computed now, the next read says why.
            _ = self.inspect(name, &tensor(View::whole(node, &shape)), &Vec::from_iter(&inputs));
        }
        outputs
    }

    /// Looks at the result of work that has just been recorded. That has no name if it only moves values, and so can
    /// make none.
    pub fn inspect(&self, op_name: Option<&'static str>, result: &Tensor, inputs: &[&Tensor]) -> Result<()> {
        let found = Worst::behind(result)?;
        if found == Worst::Finite {
            return Ok(());
        }
        let inherited = inputs.iter().filter_map(|input| self.cause_of(&input.view.node)).min_by_key(|cause| cause.id);
        let cause = match inherited {
            Some(first) => Some(first),
            None => new_cause(op_name, result, inputs, found)?,
        };
        if let Some(cause) = cause {
            self.record(&result.view.node, cause);
        }
        Ok(())
    }
}

/// `None` if the op only passed on what it was given.
fn new_cause(
    op_name: Option<&'static str>,
    result: &Tensor,
    inputs: &[&Tensor],
    found: Worst,
) -> Result<Option<Cause>> {
    let Some(primitive) = op_name else { return Ok(None) };
    let given =
        inputs.iter().try_fold(Worst::Finite, |worst, input| Ok::<_, Error>(worst.max(Worst::behind(input)?)))?;
    let what = match (found, given) {
        (Worst::Infinite, Worst::Finite) => "made the first infinity",
        (Worst::Nan, Worst::Finite) => "made the first NaN",
        (Worst::Nan, Worst::Infinite) => "made the first NaN out of an infinity in the data",
        (Worst::Nan, Worst::Nan) => "was the first to meet a NaN in the data",
        _ => return Ok(None),
    };
    let origin = Origin::current().unwrap_or(Origin { op: primitive, is_backward: false });
    let (who, pass) = if origin.is_backward { ("its gradient", " in the backward pass") } else { ("it", "") };
    let place = format!("a `{primitive}` that gives {}{:?}", result.dtype(), result.shape());
    let error = Error::Value { op: origin.op, reason: format!("{who} {what}{pass}, at {place}") };
    Ok(Some(Cause { id: result.view.node.id, error }))
}

impl Tensor {
    /// Fails if this tensor has a traced NaN or infinity, which happens only on a device that traces such values.
    pub(crate) fn check_nan_trace(&self) -> Result<()> {
        let cause = self.device.nan_tracer().and_then(|tracer| tracer.cause_of(&self.view.node));
        cause.map_or(Ok(()), |cause| Err(cause.error))
    }

    /// The same, unless these bytes, which are the part of it that is being read, are finite.
    pub(super) fn check_nan_trace_of_part(&self, bytes: &[u8]) -> Result<()> {
        self.check_nan_trace().or_else(|error| match Worst::among(bytes, self.dtype()) {
            Worst::Finite => Ok(()),
            _ => Err(error),
        })
    }
}
