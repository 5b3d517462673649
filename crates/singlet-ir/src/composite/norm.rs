//! Layer, RMS and group norms, and the moments that they share with `var` and the batch norm.

use smallvec::smallvec;

use super::{Definition, Gradient, Operands, Output, Outputs, affine, required, unpack};
use crate::{Dims, Target, View};

/// Up to this many equal elements, the deviations from their rough mean are so few ulps that they add up exactly.
const MAX_EXACTLY_CORRECTED: usize = 1 << 10;

/// From `x`, in f32 or f64, to its mean and the sum of its squared deviations. Both keep the axes, with size 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Moments {
    /// The axes that are reduced.
    pub axes: Dims,
}

impl Definition for Moments {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [x] = required(inputs);
        smallvec![Output::reduced(x, &self.axes); 2]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let [x] = required(inputs);
        moments(x, &self.axes).into_iter().collect()
    }
}

/// The corrected two-pass algorithm, under which equal elements have exactly their value as their mean.
///
/// A float sum puts the mean of 768 copies of 3.3 many ulps away from 3.3, and a norm divides that error by the square
/// root of its epsilon. So the pass that sums the squared deviations also sums the deviations, which corrects both.
pub(super) fn moments(x: &View, axes: &[usize]) -> [View; 2] {
    let count = x.count(axes).max(1);
    let mut rough_mean = x.sum(axes) / count;
    if count > MAX_EXACTLY_CORRECTED {
        let (least, greatest) = (x.amin(axes), x.amax(axes));
        rough_mean = rough_mean.maximum(least).minimum(greatest);
    }
    let deviations = x - &rough_mean;
    let (excess, rough_squares) = (deviations.sum(axes), deviations.square().sum(axes));
    let correction = &excess / count;
    let mean = rough_mean + &correction;
    let squares = (&rough_squares - excess * correction).maximum(0.0);
    // A sum that overflowed stays infinite, where its correction could make it NaN.
    [mean, rough_squares.lt(f64::INFINITY).select(squares, &rough_squares)]
}

/// Inputs: `x`, in f32 or f64, and optionally a weight and a bias. Scalar: the epsilon.
/// Outputs: `y`, the reciprocal of the standard deviation and, but for `Rms`, the mean.
///
/// The gradient takes `g`, `x`, that reciprocal, and optionally the mean and the weight. It gives those of `x`, the
/// weight and the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Norm {
    /// Over so many trailing axes, which are the parameters' shape.
    Layer(usize),
    /// The same, but the mean is not subtracted.
    Rms(usize),
    /// Over each of so many blocks of the channels of `[batch, channels, ..]`, and all later axes. The parameters are
    /// `[channels]`, and the statistics `[batch, groups, 1, ..]`.
    Group(usize),
}

impl Norm {
    /// `x` with the axes that its statistics have, and those of them that are reduced.
    fn rows(self, x: &View) -> (View, Dims) {
        match self {
            Self::Layer(axes) | Self::Rms(axes) => (x.clone(), (x.rank() - axes..x.rank()).collect()),
            Self::Group(groups) => (x.split_axis(1, groups), (2..=x.rank()).collect()),
        }
    }

    fn parameter_shape(self, x: &View) -> &[usize] {
        match self {
            Self::Layer(axes) | Self::Rms(axes) => &x.shape()[x.rank() - axes..],
            Self::Group(_) => &x.shape()[1..2],
        }
    }

    /// The shape in which a parameter broadcasts against the [`rows`](Self::rows).
    fn aligned_shape(self, rows: &View) -> Dims {
        match self {
            Self::Layer(_) | Self::Rms(_) => self.parameter_shape(rows).into(),
            Self::Group(_) => (1..rows.rank()).map(|axis| if axis < 3 { rows.shape()[axis] } else { 1 }).collect(),
        }
    }
}

impl Definition for Norm {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [x] = required(inputs);
        let (rows, axes) = self.rows(x);
        let statistics = if matches!(self, Self::Rms(_)) { 1 } else { 2 };
        [Output::like(x)].into_iter().chain(std::iter::repeat_n(Output::reduced(&rows, &axes), statistics)).collect()
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, _: &Target) -> Outputs<View> {
        let (([x], parameters), [eps]) = (unpack(inputs), required(scalars));
        let (rows, axes) = self.rows(x);
        let (mean, deviations, squares) = if let Self::Rms(_) = self {
            (None, rows.clone(), rows.square().sum(&axes))
        } else {
            let [mean, squares] = moments(&rows, &axes);
            let deviations = &rows - &mean;
            (Some(mean), deviations, squares)
        };
        let rstd = (squares / rows.count(&axes) + eps).rsqrt();
        let [weight, bias] = parameters.map(|values| Some(values?.reshaped(&self.aligned_shape(&rows))));
        let y = affine(deviations * &rstd, weight.as_ref(), bias.as_ref());
        [y.reshaped(x.shape()), rstd].into_iter().chain(mean).collect()
    }
}

impl Definition for Gradient<Norm> {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [g, x] = required(inputs);
        let of_parameter = Output::row_major(x.dtype(), self.0.parameter_shape(x));
        let of_x = Output::in_order(x.dtype(), x.shape(), &View::leading_order([g, x]));
        smallvec![of_x, of_parameter.clone(), of_parameter]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([g, x, rstd], [mean, weight]) = unpack(inputs);
        let ((rows, axes), (g, _)) = (self.0.rows(x), self.0.rows(g));
        let aligned = self.0.aligned_shape(&rows);
        // The sums down the columns and those along the rows are two kernels, and each computes this for itself.
        let normalized = || mean.map_or_else(|| rows.clone(), |mean| &rows - mean) * rstd;
        let [to_bias, to_weight] =
            [g.clone(), &g * normalized()].map(|terms| terms.sum_to(&aligned).reshaped(self.0.parameter_shape(x)));

        let (g, y) = (affine(g, weight.map(|weight| weight.reshaped(&aligned)).as_ref(), None), normalized());
        let mut across = &g - &y * (&g * &y).mean(&axes);
        if mean.is_some() {
            across = across - g.mean(&axes);
        }
        smallvec![(across * rstd).reshaped(x.shape()), to_weight, to_bias]
    }
}
