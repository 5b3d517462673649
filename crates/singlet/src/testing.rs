//! Assertions for tests of models and of functions built from ops.
//!
//! ```
//! use singlet::testing::{assert_close, check_gradients};
//! use singlet::{Device, Tensor};
//!
//! let x = Tensor::from_slice(&[-1.0, 0.5, 2.0], &[3], &Device::cpu())?;
//! assert_close(&x.silu()?, &(&x * x.sigmoid())?, 1e-12, 0.0);
//! check_gradients(|inputs| inputs[0].silu()?.cumsum(0), &[x])?;
//! # Ok::<(), singlet::Error>(())
//! ```

use crate::{DType, Error, Result, Tensor, Variable, random};

/// The step of the finite differences, and how far they may be from a gradient: this much of it, plus this much.
const STEP: f64 = 1e-6;
const GRADIENT_TOLERANCE: f64 = 1e-6;

/// Checks that the shapes are equal, and that each element has `|actual - expected| <= atol + rtol * |expected|`.
///
/// Where NaN or an infinity is expected, just that must be found. Dtypes and devices may differ. The error says how
/// many elements are wrong, and which is the worst.
pub fn check_close(actual: &Tensor, expected: &Tensor, rtol: f64, atol: f64) -> Result<()> {
    const OP: &str = "check_close";
    if actual.shape() != expected.shape() {
        return Err(Tensor::refuse(OP, &[actual, expected], "their shapes differ"));
    }
    let mismatch = mismatch(&actual.to_vec()?, &expected.to_vec()?, actual.shape(), rtol, atol);
    mismatch.map_or(Ok(()), |reason| Err(Error::Value { op: OP, reason }))
}

/// [`check_close`] as an assertion.
///
/// # Panics
///
/// If the tensors are not close, or one cannot be computed.
#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, rtol: f64, atol: f64) {
    if let Err(error) = check_close(actual, expected, rtol, atol) {
        panic!("{error}\nactual:\n{actual}\nexpected:\n{expected}");
    }
}

/// Checks the gradients of `function` at `inputs` against central finite differences.
///
/// Floating-point inputs are converted to f64 and checked; the others are passed as they are. The function runs twice
/// for each element, with the same random numbers each time, so keep the inputs small, and away from any kinks.
pub fn check_gradients(function: impl Fn(&[Tensor]) -> Result<Tensor>, inputs: &[Tensor]) -> Result<()> {
    let in_f64 = |input: &Tensor| if input.dtype().is_float() { input.cast(DType::F64) } else { input.clone() };
    let variables: Vec<Variable> = inputs.iter().map(|input| Variable::new(in_f64(input))).collect();
    let inputs: Vec<Tensor> = variables.iter().map(Variable::value).collect();
    // Uneven weights make one number of the output, in which errors do not cancel as they could in its sum.
    let loss = |inputs: &[Tensor]| {
        let output = random::preserving_state(|| function(inputs))?;
        let weights: Vec<f64> = (0..output.len()).map(|i| (i as f64 * 2.4 + 1.0).sin()).collect();
        output.cast(DType::F64).mul(Tensor::from_slice(&weights, output.shape(), output.device())?)?.sum(.., false)
    };
    let tracked = loss(&inputs)?;
    let gradients = if tracked.is_tracked() { tracked.backward()? } else { Default::default() };

    for (index, (input, variable)) in
        inputs.iter().zip(&variables).enumerate().filter(|(_, (input, _))| input.dtype().is_float())
    {
        let values = input.to_vec::<f64>()?;
        let moved = |element: usize, step: f64| {
            let (mut inputs, mut values) = (inputs.clone(), values.clone());
            values[element] += step;
            inputs[index] = Tensor::from_slice(&values, input.shape(), input.device())?;
            loss(&inputs)?.item::<f64>()
        };
        let slopes =
            (0..values.len()).map(|element| Ok((moved(element, STEP)? - moved(element, -STEP)?) / (2.0 * STEP)));
        let slopes = slopes.collect::<Result<Vec<_>>>()?;
        let gradient = gradients.get(variable).map_or(Ok(vec![0.0; values.len()]), |gradient| gradient.to_vec())?;
        if let Some(why) = mismatch(&gradient, &slopes, input.shape(), GRADIENT_TOLERANCE, GRADIENT_TOLERANCE) {
            let reason = format!("the gradient of input {index} is not what finite differences give: {why}");
            return Err(Error::Value { op: "check_gradients", reason });
        }
    }
    Ok(())
}

fn mismatch(actual: &[f64], expected: &[f64], shape: &[usize], rtol: f64, atol: f64) -> Option<String> {
    let excess = |(&got, &want): (&f64, &f64)| match got.is_finite() && want.is_finite() {
        true => (got - want).abs() - (atol + rtol * want.abs()),
        false if got == want || (got.is_nan() && want.is_nan()) => 0.0,
        false => f64::INFINITY,
    };
    let wrong =
        actual.iter().zip(expected).map(excess).enumerate().filter(|(_, excess)| excess.is_nan() || *excess > 0.0);
    let (worst, _) = wrong.clone().rev().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let mut position: Vec<usize> =
        shape.iter().rev().scan(worst, |rest, size| Some(std::mem::replace(rest, *rest / size) % size)).collect();
    position.reverse();
    Some(format!(
        "{} of {} elements are outside rtol {rtol:e} and atol {atol:e}; at {position:?} it is {:?}, not {:?}",
        wrong.count(),
        actual.len(),
        actual[worst],
        expected[worst]
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    fn matrix(values: [f64; 4]) -> Tensor {
        Tensor::from_slice(&values, &[2, 2], &Device::cpu()).unwrap()
    }

    #[test]
    fn the_worst_element_is_named() {
        let error = check_close(&matrix([1.1, 2.0, 5.0, 4.0]), &matrix([1.0, 2.0, 3.0, 4.0]), 1e-3, 0.0).unwrap_err();
        assert!(
            error.to_string().contains("2 of 4 elements") && error.to_string().contains("[1, 0] it is 5.0, not 3.0")
        );
    }

    #[test]
    fn nan_and_infinities_match_only_themselves() {
        let odd = matrix([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0]);
        assert_close(&odd, &odd, 0.0, 0.0);
        for other in [odd.neg().unwrap(), matrix([0.0, f64::INFINITY, f64::NEG_INFINITY, 0.0])] {
            assert!(check_close(&other, &odd, 1.0, 1e300).is_err() && check_close(&odd, &other, 1.0, 1e300).is_err());
        }
    }

    #[test]
    fn a_dropped_gradient_is_found_and_dropout_is_no_obstacle() {
        let x = [matrix([0.5, -1.0, 2.0, 3.0])];
        check_gradients(|x| x[0].mul(&x[0])?.dropout(0.5), &x).unwrap();
        assert!(check_gradients(|x| x[0].mul(x[0].detach()), &x).is_err());
        assert!(check_gradients(|x| Ok(x[0].detach()), &x).is_err());
    }
}
