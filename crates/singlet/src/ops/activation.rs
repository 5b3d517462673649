//! Activation functions. Each has its gradient in closed form, so that only its input, or its output, is saved.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{Operand, Result, Tensor};

/// `sqrt(2 / pi)`.
const GELU_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;
/// From here on the slope of either GELU is 0 or 1 even in f64. Past it, `0 * x^3` could become NaN.
const GELU_FLAT: f64 = 40.0;

impl Tensor {
    /// `max(x, 0)`, whose gradient at 0 is 0.
    pub fn relu(&self) -> Result<Tensor> {
        let _origin = Origin::forward("relu");
        let y = self.detach().maximum(0)?;
        Ok(y.clone().with_gradient(self, [&y], |g, [y]| y.le(0.0)?.select(0.0, g)))
    }

    /// `x` where it is positive, and elsewhere `negative_slope * x`.
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Tensor> {
        let _origin = Origin::forward("leaky_relu");
        self.activation(
            |x| x.gt(0.0)?.select(x, x.mul(negative_slope)?),
            move |x| x.gt(0.0)?.select(1.0, x.constant(negative_slope, x.dtype())),
        )
    }

    /// `log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` is above `threshold`. PyTorch's defaults are 1 and 20.
    pub fn softplus(&self, beta: f64, threshold: f64) -> Result<Tensor> {
        let _origin = Origin::forward("softplus");
        self.under(Policy::Full).activation(
            |x| {
                let scaled = x.mul(beta)?;
                let soft = scaled.maximum(0.0)?.add(scaled.abs()?.neg()?.exp()?.log1p()?)?;
                scaled.gt(threshold)?.select(x, soft.div(beta)?)
            },
            move |x| {
                let scaled = x.mul(beta)?;
                scaled.gt(threshold)?.select(1.0, scaled.sigmoid()?)
            },
        )
    }

    /// `min(max(x, min), max)`, where a bound of `None` does not apply. Only elements within the bounds get a gradient.
    /// Integers stay integers between bounds that are whole numbers.
    pub fn clamp(&self, min: impl Into<Option<f64>>, max: impl Into<Option<f64>>) -> Result<Tensor> {
        let _origin = Origin::forward("clamp");
        let (min, max) = (min.into(), max.into());
        let bound =
            |bound: f64| if f64::from(bound as i32) == bound { Operand::from(bound as i32) } else { bound.into() };
        let y = self.detach().widened();
        let y = min.map_or(Ok(y.clone()), |min| y.maximum(bound(min)))?;
        let y = max.map_or(Ok(y.clone()), |max| y.minimum(bound(max)))?;
        let y = if self.dtype().is_half() { y.cast(self.dtype()) } else { y };
        Ok(y.with_gradient(self, [self], move |g, [x]| {
            let is_within = x.ge(min.unwrap_or(f64::NEG_INFINITY))?.logical_and(x.le(max.unwrap_or(f64::INFINITY))?)?;
            is_within.select(g, 0.0)
        }))
    }

    /// GELU in its exact form, `x/2 * (1 + erf(x / sqrt(2)))`.
    pub fn gelu(&self) -> Result<Tensor> {
        let _origin = Origin::forward("gelu");
        fn cdf(x: &Tensor) -> Result<Tensor> {
            x.mul(FRAC_1_SQRT_2)?.erf()?.add(1.0)?.mul(0.5)
        }
        self.activation(
            |x| x.mul(cdf(x)?),
            |x| cdf(x)?.add(x.square()?.mul(-0.5)?.exp()?.mul(0.5 * GELU_SCALE)?.mul(x)?),
        )
    }

    /// GELU in its tanh form, `x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3)))`, as in Flan-T5 and GPT-2.
    pub fn gelu_tanh(&self) -> Result<Tensor> {
        let _origin = Origin::forward("gelu_tanh");
        fn tanh_term(x: &Tensor) -> Result<Tensor> {
            x.square()?.mul(GELU_SCALE * GELU_CUBIC)?.add(GELU_SCALE)?.mul(x)?.tanh()
        }
        self.activation(
            |x| x.mul(0.5)?.mul(tanh_term(x)?.add(1.0)?),
            |x| {
                let x = x.maximum(-GELU_FLAT)?.minimum(GELU_FLAT)?;
                let tanh = tanh_term(&x)?;
                let inner_slope = x.square()?.mul(3.0 * GELU_SCALE * GELU_CUBIC)?.add(GELU_SCALE)?;
                tanh.square()?.subtracted_from(1.0)?.mul(inner_slope)?.mul(&x)?.add(tanh.add(1.0)?)?.mul(0.5)
            },
        )
    }

    /// `x * sigmoid(x)`.
    pub fn silu(&self) -> Result<Tensor> {
        let _origin = Origin::forward("silu");
        self.activation(
            |x| x.mul(x.sigmoid()?),
            |x| {
                let sigmoid = x.sigmoid()?;
                sigmoid.subtracted_from(1.0)?.mul(x)?.add(1.0)?.mul(sigmoid)
            },
        )
    }

    fn activation(
        &self,
        function: impl FnOnce(&Tensor) -> Result<Tensor>,
        slope: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let y = self.detach().in_floats(function)?;
        Ok(y.with_gradient(self, [self], move |g, [x]| g.widened().mul(slope(&x.widened())?)))
    }
}
