//! Running sums.

use smallvec::smallvec;

use super::{Definition, Frame, Operands, Output, Outputs, required};
use crate::{Target, View};

/// From `x`, in f32, f64 or i32, to its running sums, each element included. Reversed, it is its own gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// The axis that is summed along.
    pub axis: usize,
    /// Whether the sums run from the last element to the first.
    pub is_reversed: bool,
}

impl Definition for Scan {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [x] = required(inputs);
        smallvec![Output::like(x)]
    }

    /// Hillis and Steele's scan: each step doubles the number of elements that every sum holds.
    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([x], &Self { axis, is_reversed }) = (required(inputs), self);
        let (mut sums, size) = (x.clone(), x.shape()[axis]);
        for power in 0..size.next_power_of_two().ilog2() {
            let start = if is_reversed { 1 << power } else { -(1 << power) };
            sums = &sums + sums.framed(&[Frame { axis, start, size }], 0.0);
        }
        smallvec![sums]
    }
}
