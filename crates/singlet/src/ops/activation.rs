//! Activation functions. Each has its gradient in closed form, so that only its input, or its output, is saved.

use singlet_ir::composite::{Activation, Gradient};

use super::backward::Backward;
use super::binary::floating;
use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{Operand, Result, Tensor};

impl Tensor {
    /// `max(x, 0)`, whose gradient at 0 is 0.
    pub fn relu(&self) -> Result<Tensor> {
        let _origin = Origin::forward("relu");
        if self.dtype().is_float() { Ok(self.activated(Activation::Relu)) } else { self.maximum(0) }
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
        Ok(self.activated(Activation::Gelu))
    }

    /// GELU in its tanh form, `x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3)))`, as in Flan-T5 and GPT-2.
    pub fn gelu_tanh(&self) -> Result<Tensor> {
        let _origin = Origin::forward("gelu_tanh");
        Ok(self.activated(Activation::GeluTanh))
    }

    /// `x * sigmoid(x)`.
    pub fn silu(&self) -> Result<Tensor> {
        let _origin = Origin::forward("silu");
        Ok(self.activated(Activation::Silu))
    }

    fn activated(&self, activation: Activation) -> Tensor {
        let x = self.cast(floating(self.dtype()));
        let [y] = Tensor::call_for(activation, &[Some(&x)], &[]);
        // The next layer saves ReLU's result anyway.
        let saved = if activation == Activation::Relu { &y } else { &x };
        Backward::new(Gradient(activation), &[Some(saved)], &[]).attach(y.clone(), &[Some(&x)])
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

/// The gradient of `x`, in its dtype. For ReLU, the result serves as well as `x`.
pub fn activation_backward(g: &Tensor, x: &Tensor, activation: Activation) -> Result<Tensor> {
    const OP: &str = "activation_backward";
    x.require_float(OP)?;
    let [to_x] = Backward::new(Gradient(activation), &[Some(x)], &[]).apply_checked(OP, g, x.shape())?;
    Ok(to_x)
}
