//! The slopes of the activation functions.

use singlet_ir::composite::{Activation, GELU_CUBIC, GELU_FLAT, GELU_SCALE};

use super::{Saved, unpack};
use crate::{Result, Tensor};

pub fn gradient(activation: Activation, g: &Tensor, saved: Saved) -> Result<Tensor> {
    let ([x], []) = unpack(saved);
    let x = x.widened();
    let slope = match activation {
        Activation::Relu => return x.le(0.0)?.select(0.0, g),
        Activation::Gelu => {
            let density = x.square()?.mul(-0.5)?.exp()?.mul(0.5 * GELU_SCALE)?;
            let cdf = x.mul(std::f64::consts::FRAC_1_SQRT_2)?.erf()?.add(1.0)?.mul(0.5)?;
            cdf.add(density.mul(&x)?)?
        }
        Activation::GeluTanh => {
            let x = x.clamp(-GELU_FLAT, GELU_FLAT)?;
            let square = x.square()?;
            let tanh = square.mul(GELU_SCALE * GELU_CUBIC)?.add(GELU_SCALE)?.mul(&x)?.tanh()?;
            let inner_slope = square.mul(3.0 * GELU_SCALE * GELU_CUBIC)?.add(GELU_SCALE)?;
            let tanh_slope = tanh.square()?.subtracted_from(1.0)?.mul(inner_slope)?;
            tanh_slope.mul(&x)?.add(tanh.add(1.0)?)?.mul(0.5)?
        }
        Activation::Silu => {
            let sigmoid = x.sigmoid()?;
            sigmoid.subtracted_from(1.0)?.mul(&x)?.add(1.0)?.mul(sigmoid)?
        }
    };
    g.mul(slope)
}
