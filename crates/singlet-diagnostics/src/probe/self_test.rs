//! A short, real test of a device: the backward passes that drivers get wrong, or refuse for want of FP64.

use std::f64::consts::FRAC_2_PI;

use singlet::{Device, Tensor, Variable};

use crate::{Error, Result};

/// With the large values at which a driver's own `tanh` overflows.
const INPUTS: [f32; 12] = [-100.0, -14.0, -3.0, -1.0, -0.25, 0.0, 1e-7, 0.5, 2.0, 20.0, 44.0, 100.0];
const TOLERANCE: f64 = 1e-5;

pub fn run(device: &Device) -> Result<()> {
    compare("tanh", Tensor::tanh, |x| (x.tanh(), 1.0 - x.tanh().powi(2)), device)?;
    compare("GELU", Tensor::gelu_tanh, gelu, device)
}

/// The tanh form of GELU at `x`, and its derivative.
pub(crate) fn gelu(x: f64) -> (f64, f64) {
    let tanh = (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh();
    let inner_slope = FRAC_2_PI.sqrt() * (1.0 + 3.0 * 0.044715 * x * x);
    (0.5 * x * (1.0 + tanh), 0.5 * (1.0 + tanh) + 0.5 * x * (1.0 - tanh * tanh) * inner_slope)
}

fn compare(
    name: &str,
    op: fn(&Tensor) -> singlet::Result<Tensor>,
    exact: fn(f64) -> (f64, f64),
    device: &Device,
) -> Result<()> {
    let x = Variable::new(Tensor::from_slice(&INPUTS, &[INPUTS.len()], device)?);
    let y = op(&x.value())?;
    let gradients = y.sum(.., false)?.backward()?;
    let slopes = gradients.get(&x).ok_or_else(|| Error::WrongResult(format!("{name} has no gradient")))?;
    for ((x, value), slope) in INPUTS.into_iter().zip(y.to_vec::<f32>()?).zip(slopes.to_vec::<f32>()?) {
        let (exact_value, exact_slope) = exact(x.into());
        for (part, found, exact) in [("value", value, exact_value), ("gradient", slope, exact_slope)] {
            if found.is_nan() || (f64::from(found) - exact).abs() > TOLERANCE * exact.abs().max(1.0) {
                return Err(Error::WrongResult(format!("the {part} of {name} at {x} is {found}, not {exact}")));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cpu_passes_and_the_other_form_of_gelu_does_not() {
        run(&Device::cpu()).unwrap();
        assert!(matches!(compare("GELU", Tensor::gelu, gelu, &Device::cpu()), Err(Error::WrongResult(_))));
    }
}
