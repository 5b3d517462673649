//! Softmax and its logarithm. The planner fuses each, and each gradient, into one row kernel.

use smallvec::smallvec;

use super::{Definition, Gradient, Operands, Output, Outputs, required};
use crate::{Dims, Target, View};

/// From `x`, in f32 or f64, to `y`. The gradient takes `g` and `y`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    /// The axes along which the results add up to 1.
    pub axes: Dims,
    /// Whether `y` is the logarithm of the softmax.
    pub is_log: bool,
}

impl Definition for Softmax {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [x] = required(inputs);
        smallvec![Output::like(x)]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let [x] = required(inputs);
        let shifted = x - x.amax(&self.axes);
        let exponentials = shifted.exp();
        let total = exponentials.sum(&self.axes);
        smallvec![if self.is_log { shifted - total.log() } else { exponentials * (1.0 / total) }]
    }
}

impl Definition for Gradient<Softmax> {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [g, y] = required(inputs);
        smallvec![Output::in_order(y.dtype(), y.shape(), &View::leading_order([g, y]))]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([g, y], Softmax { axes, is_log }) = (required(inputs), &self.0);
        smallvec![if *is_log { g - y.exp() * g.sum(axes) } else { through_softmax(g, y, axes) }]
    }
}

/// The gradient of the scores whose softmax is `y`, from the gradient `g` of that.
pub(super) fn through_softmax(g: &View, y: &View, axes: &[usize]) -> View {
    (g - (g * y).sum(axes)) * y
}
