//! Dropout, and the random numbers behind it.
//!
//! A number is a hash of a key and of its element's logical position, so its bits do not depend on the device, the
//! layout or the fusion, and any part of a mask can be made again.

use smallvec::smallvec;

use super::{Definition, Operands, Output, Outputs, required};
use crate::{DType, Pointwise, Target, View};

/// From `x` to `x` with some elements zeroed and the others scaled. It is its own gradient.
///
/// Scalars: the two halves of the key, the probability of being kept, and the scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dropout;

impl Definition for Dropout {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [x] = required(inputs);
        smallvec![Output::like(x)]
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, _: &Target) -> Outputs<View> {
        let [x] = required(inputs);
        smallvec![Self::apply(x, &View::iota(x.shape()), scalars)]
    }
}

impl Dropout {
    /// Drops from `values`, which stand at these row-major `positions` of the whole.
    pub(super) fn apply(values: &View, positions: &View, scalars: Operands<'_>) -> View {
        let [low, high, chance, scale] = required(scalars);
        random_fractions(positions, [low, high]).lt(chance).select(values * scale, 0.0)
    }
}

/// An integer for each position, uniform over all of i32.
pub fn random_bits(positions: &View, [low, high]: [&View; 2]) -> View {
    View::map(Pointwise::Random, &[positions, low, high], DType::I32)
}

/// The same as multiples of 2^-24 in [0, 1). Every step is exact, so all devices agree.
pub fn random_fractions(positions: &View, key: [&View; 2]) -> View {
    (random_bits(positions, key) * 256.0).cast(DType::F32) * 0.5_f64.powi(32) + 0.5
}
