//! The mean and the spread that `var` and the norms rest on.
//!
//! A float sum puts the mean of 768 copies of 3.3 many ulps away from 3.3, and a norm divides that error by the square
//! root of its epsilon. So the pass that sums the squared deviations also sums the deviations themselves, which corrects
//! both numbers. This is the corrected two-pass algorithm.

use singlet_ir::{Dims, Reduction};

use crate::{Result, Tensor};

/// Up to this many equal elements, the deviations from their rough mean are so few ulps that they add up exactly.
const MAX_EXACTLY_CORRECTED: usize = 1 << 10;

/// Both keep the reduced axes, with size 1.
pub(super) struct Moments {
    /// If all the elements are equal, it is exactly that value.
    pub mean: Tensor,
    /// The sum of the squared deviations from the mean.
    pub squares: Tensor,
}

impl Tensor {
    /// The tracked moments of f32 or f64 elements over `axes`.
    pub(super) fn moments(&self, axes: &[usize]) -> Result<Moments> {
        let (x, count) = (self.detach(), self.count(axes));
        let mut rough_mean = x.average(axes)?;
        if count > MAX_EXACTLY_CORRECTED {
            let [least, greatest] = [Reduction::Min, Reduction::Max].map(|extreme| x.reduce(extreme, axes));
            rough_mean = rough_mean.maximum(least)?.minimum(greatest)?;
        }
        let deviations = x.sub(&rough_mean)?;
        let (excess, rough_squares) = (deviations.total(axes), deviations.square()?.total(axes));
        let correction = excess.div(count as f64)?;
        let mean = rough_mean.add(&correction)?;
        let squares = rough_squares.sub(excess.mul(correction)?)?.maximum(0.0)?;
        // A sum that overflowed stays infinite, where its correction could make it NaN.
        let squares = rough_squares.isfinite()?.select(squares, rough_squares)?;

        // Moving the mean would not change the squares, to first order, so their gradient does not go through it.
        let squares = squares.with_gradient(self, [self, &mean], |g, [x, mean]| x.sub(mean)?.mul(g.mul(2.0)?));
        let shape = Dims::from_slice(self.shape());
        let mean = mean.with_gradient(self, [], move |g, []| Ok(g.div(count as f64)?.broadcast(&shape)));
        Ok(Moments { mean, squares })
    }
}
