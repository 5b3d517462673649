//! A linear map along one axis, given as a table: each output is a weighted sum of a few inputs.

use smallvec::smallvec;

use super::{Composite, Definition, Operands, Output, Outputs, required};
use crate::{Dims, Target, View};

/// From `x` in f32 or f64, and the positions and the weights of `[outputs, taps]`, to `x` with so many outputs along the
/// axis. A tap with no weight is left out, so an infinity does not turn its neighbours into NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resample {
    /// The axis that the positions count along.
    pub axis: usize,
}

impl Definition for Resample {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [x, positions] = required(inputs);
        let mut shape = Dims::from_slice(x.shape());
        shape[self.axis] = positions.shape()[0];
        smallvec![Output::row_major(x.dtype(), &shape)]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([x, positions, weights], axis) = (required(inputs), self.axis);
        let (before, after) = (&x.shape()[..axis], &x.shape()[axis + 1..]);
        let along_axis = |table: &View| table.reshaped(&[table.shape(), &vec![1; after.len()]].concat());
        let index = along_axis(&positions.merged(0..2)).broadcast(&[before, &[positions.layout.len()], after].concat());
        let taps = x.gather(axis, &index).reshaped(&[before, positions.shape(), after].concat());
        let weights = along_axis(weights);
        smallvec![weights.eq(0.0).select(0.0, taps * &weights).sum(&[axis + 1]).without_axis(axis + 1)]
    }
}

impl View {
    /// See [`Resample`].
    pub(super) fn resampled(&self, axis: usize, positions: Self, weights: Self) -> Self {
        let inputs = vec![Some(self.clone()), Some(positions), Some(weights)];
        Composite::from(Resample { axis }).record(inputs, Vec::new()).remove(0)
    }
}
