//! The tangent, and the inverse and hyperbolic functions, in terms of the primitives. Each has its gradient in closed form.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI, SQRT_2};

use super::binary::floating;
use crate::origin::Origin;
use crate::{DType, Operand, Result, Tensor};

/// Beyond this, `x * x + 1` is `x * x` even in f64.
const LARGE: f64 = 1e9;

impl Tensor {
    /// The tangent.
    pub fn tan(&self) -> Result<Tensor> {
        self.with_slope("tan", |x| x.sin()?.div(x.cos()?), |x| x.cos()?.square()?.reciprocal())
    }

    /// The angle from `-pi/2` to `pi/2` that has this sine.
    pub fn asin(&self) -> Result<Tensor> {
        self.with_slope("asin", |x| angle(x, &cosine_of(x)?), |x| cosine_of(x)?.reciprocal())
    }

    /// The angle from 0 to `pi` that has this cosine.
    pub fn acos(&self) -> Result<Tensor> {
        self.with_slope("acos", |x| angle(&cosine_of(x)?, x), |x| cosine_of(x)?.reciprocal()?.neg())
    }

    /// The angle from `-pi/2` to `pi/2` that has this tangent.
    pub fn atan(&self) -> Result<Tensor> {
        self.with_slope("atan", |x| angle(x, &x.constant(1.0, x.dtype())), |x| x.square()?.add(1.0)?.reciprocal())
    }

    /// The angle from `-pi` to `pi` of the point `(other, self)`.
    pub fn atan2(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let _origin = Origin::forward("atan2");
        let (y, x, dtype) = self.paired("atan2", other.into(), floating)?;
        let share = |g: &Tensor, [own, other]: &[Tensor; 2]| g.mul(other)?.div(own.square()?.add(other.square()?)?);
        Ok(angle(&y.detach(), &x.detach())?
            .with_gradient(&y, [&y, &x], share)
            .with_gradient(&x, [&x, &y], move |g, saved| share(g, saved)?.neg())
            .cast(dtype))
    }

    /// The hyperbolic sine.
    pub fn sinh(&self) -> Result<Tensor> {
        let sinh = |x: &Tensor| {
            let small = x.expm1()?.sub(x.neg()?.expm1()?)?.mul(0.5)?;
            x.abs()?.gt(20.0)?.select(half_exponential(x)?.mul(x.sign()?)?, small)
        };
        self.with_slope("sinh", sinh, Tensor::cosh)
    }

    /// The hyperbolic cosine.
    pub fn cosh(&self) -> Result<Tensor> {
        self.with_slope(
            "cosh",
            |x| half_exponential(x).and_then(|half| half.reciprocal()?.mul(0.25)?.add(half)),
            Tensor::sinh,
        )
    }

    /// The inverse of [`sinh`](Self::sinh).
    pub fn asinh(&self) -> Result<Tensor> {
        let asinh = |x: &Tensor| {
            let (size, square) = (x.abs()?, x.square()?);
            let moderate = size.add(square.div(square.add(1.0)?.sqrt()?.add(1.0)?)?)?.log1p()?;
            size.gt(LARGE)?.select(size.log()?.add(LN_2)?, moderate)?.with_sign_of(x)
        };
        self.with_slope("asinh", asinh, |x| x.square()?.add(1.0)?.rsqrt())
    }

    /// The inverse of [`cosh`](Self::cosh) that is not negative.
    pub fn acosh(&self) -> Result<Tensor> {
        fn sinh_of(cosh: &Tensor) -> Result<Tensor> {
            cosh.sub(1.0)?.sqrt()?.mul(cosh.add(1.0)?.sqrt()?)
        }
        let acosh = |x: &Tensor| x.gt(LARGE)?.select(x.log()?.add(LN_2)?, x.sub(1.0)?.add(sinh_of(x)?)?.log1p()?);
        self.with_slope("acosh", acosh, |x| sinh_of(x)?.reciprocal())
    }

    /// The inverse of [`tanh`](Self::tanh).
    pub fn atanh(&self) -> Result<Tensor> {
        let atanh = |x: &Tensor| x.log1p()?.sub(x.neg()?.log1p()?)?.mul(0.5);
        self.with_slope("atanh", atanh, |x| x.subtracted_from(1.0)?.mul(x.add(1.0)?)?.reciprocal())
    }

    /// Whether each element is below 0, or is -0.
    #[doc(hidden)]
    pub fn signbit(&self) -> Result<Tensor> {
        if self.dtype().is_float() { self.eq(0.0)?.select(self.reciprocal()?, self)?.lt(0.0) } else { self.lt(0) }
    }

    /// C's `copysign`.
    #[doc(hidden)]
    pub fn with_sign_of(&self, other: &Tensor) -> Result<Tensor> {
        let magnitude = self.abs()?;
        other.signbit()?.select(magnitude.neg()?, magnitude)
    }

    fn with_slope(
        &self,
        op: &'static str,
        function: impl FnOnce(&Tensor) -> Result<Tensor>,
        slope: fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let _origin = Origin::forward(op);
        self.in_floats(|x| Ok(function(&x.detach())?.with_gradient(x, [x], move |g, [x]| g.mul(slope(x)?))))
    }
}

/// `e^|x| / 2`, which is finite wherever the hyperbolic functions are.
fn half_exponential(x: &Tensor) -> Result<Tensor> {
    let root = x.abs()?.mul(0.5)?.exp()?;
    root.mul(0.5)?.mul(root)
}

/// `sqrt(1 - x^2)`, without the cancellation near 1.
fn cosine_of(sine: &Tensor) -> Result<Tensor> {
    sine.subtracted_from(1.0)?.mul(sine.add(1.0)?)?.sqrt()
}

fn angle(y: &Tensor, x: &Tensor) -> Result<Tensor> {
    let (rise, run) = (y.abs()?, x.abs()?);
    // Two zeros make the angle 0, and two infinities an eighth of a turn.
    let slope = rise.eq(&run)?.select(rise.sign()?, rise.minimum(&run)?.div(rise.maximum(&run)?)?)?;
    let small = small_angle(&slope)?;
    let acute = rise.gt(&run)?.select(small.subtracted_from(FRAC_PI_2)?, &small)?;
    x.signbit()?.select(acute.subtracted_from(PI)?, &acute)?.with_sign_of(y)
}

/// The angle of a slope from 0 to 1.
fn small_angle(slope: &Tensor) -> Result<Tensor> {
    // Turning by an eighth brings the slope below tan(pi / 8), where each term of Gregory's series gains 2.5 bits.
    let is_steep = slope.gt(SQRT_2 - 1.0)?;
    let reduced = is_steep.select(slope.sub(1.0)?.div(slope.add(1.0)?)?, slope)?;
    let (square, terms) = (reduced.square()?, if slope.dtype() == DType::F64 { 21 } else { 9 });
    let step = |sum: Tensor, term: i32| square.mul(sum)?.subtracted_from(f64::from(2 * term + 1).recip());
    let angle = (0..terms).rev().try_fold(slope.constant(0.0, slope.dtype()), step)?.mul(&reduced)?;
    is_steep.select(angle.add(FRAC_PI_4)?, &angle)
}

#[cfg(test)]
mod tests {
    use crate::{Device, Result, Tensor};

    #[test]
    fn they_agree_with_the_standard_library_in_f64() -> Result<()> {
        let numbers = [-1e200, -30.0, -1.0, -0.42, -1e-20, 0.0, 0.41, 0.999, 1.0, 2.5, 710.0, f64::INFINITY, f64::NAN];
        let x = Tensor::from_slice(&numbers, &[numbers.len()], &Device::cpu())?;
        let results =
            [x.asin(), x.acos(), x.atan(), x.atan2(-0.5), x.sinh(), x.cosh(), x.asinh(), x.acosh(), x.atanh()];
        let functions = [
            f64::asin,
            f64::acos,
            f64::atan,
            |y: f64| y.atan2(-0.5),
            f64::sinh,
            f64::cosh,
            f64::asinh,
            f64::acosh,
            f64::atanh,
        ];
        for (index, (result, function)) in results.into_iter().zip(functions).enumerate() {
            for (actual, number) in result?.to_vec::<f64>()?.into_iter().zip(numbers) {
                let expected = function(number);
                let is_close = actual == expected || (actual / expected - 1.0).abs() < 1e-14;
                assert!(is_close || (actual.is_nan() && expected.is_nan()), "function {index} of {number} is {actual}");
            }
        }
        Ok(())
    }
}
