//! The activation functions that most networks are made of.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use smallvec::smallvec;

use super::{Definition, Gradient, Operands, Output, Outputs, required};
use crate::{Target, View};

/// `sqrt(2 / pi)`.
pub const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// The weight of `x^3` in the tanh form.
pub const GELU_CUBIC: f64 = 0.044715;
/// From here on the slope of either GELU is 0 or 1 even in f64. Past it, `0 * x^3` could become NaN.
pub const GELU_FLAT: f64 = 40.0;

/// From floats `x` to `y`. The gradient takes `g` and `x`; for ReLU, `y` serves as well as `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x/2 * (1 + erf(x / sqrt(2)))`.
    Gelu,
    /// `x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3)))`.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
}

impl Definition for Activation {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [x] = required(inputs);
        smallvec![Output::like(x)]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let [x] = &required(inputs).map(View::widened);
        smallvec![match self {
            Self::Relu => x.maximum(0.0),
            Self::Gelu => x * normal_cdf(x),
            Self::GeluTanh => x * 0.5 * (tanh_term(x) + 1.0),
            Self::Silu => x * x.sigmoid(),
        }]
    }
}

impl Definition for Gradient<Activation> {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [g, x] = required(inputs);
        smallvec![Output::in_order(x.dtype(), x.shape(), &View::leading_order([g, x]))]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let [g, x] = required(inputs);
        let x = &x.widened();
        let slope = match self.0 {
            Activation::Relu => return smallvec![x.le(0.0).select(0.0, g)],
            Activation::Gelu => normal_cdf(x) + (x.square() * -0.5).exp() * (0.5 * GELU_SCALE) * x,
            Activation::GeluTanh => {
                let x = &x.maximum(-GELU_FLAT).minimum(GELU_FLAT);
                let tanh = tanh_term(x);
                let inner_slope = x.square() * (3.0 * GELU_SCALE * GELU_CUBIC) + GELU_SCALE;
                ((1.0 - tanh.square()) * inner_slope * x + (tanh + 1.0)) * 0.5
            }
            Activation::Silu => {
                let sigmoid = x.sigmoid();
                ((1.0 - &sigmoid) * x + 1.0) * sigmoid
            }
        };
        smallvec![g * slope]
    }
}

fn normal_cdf(x: &View) -> View {
    ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5
}

fn tanh_term(x: &View) -> View {
    ((x.square() * (GELU_SCALE * GELU_CUBIC) + GELU_SCALE) * x).tanh()
}
