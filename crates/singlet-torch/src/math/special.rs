//! Special functions, to the precision of f32.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use singlet::{Result, Tensor};

use super::elementary::{constant, polynomial};

/// The asymptotic series of the gamma functions are used from here on, and a recurrence brings smaller arguments there.
const ASYMPTOTIC_FROM: i32 = 4;
/// From here on `1 - erf(x)` has lost too many digits, and a continued fraction of this depth has converged.
const TAIL_FROM: f64 = 1.5;
const FRACTION_DEPTH: i32 = 24;

pub fn erfc(x: &Tensor) -> Result<Tensor> {
    // Laplace's continued fraction. Past 11 the result is 0.
    let far = x.maximum(TAIL_FROM)?.minimum(11.0)?;
    let step = |tail: Tensor, depth: i32| far.add(constant(x, f64::from(depth) / 2.0)?.div(tail)?);
    let fraction = (1..=FRACTION_DEPTH).rev().try_fold(far.clone(), step)?;
    let tail = far.square()?.neg()?.exp()?.mul(FRAC_2_SQRT_PI / 2.0)?.div(fraction)?;
    x.gt(TAIL_FROM)?.select(tail, x.erf()?.neg()?.add(1.0)?)
}

pub fn erfinv(y: &Tensor) -> Result<Tensor> {
    // Winitzki's closed form is good to three digits, and each of Halley's steps triples that.
    const A: f64 = 0.147;
    let size = y.abs()?;
    let log = size.neg()?.log1p()?.add(size.log1p()?)?;
    let middle = log.mul(0.5)?.add(2.0 / (PI * A))?;
    let mut x = middle.square()?.sub(log.div(A)?)?.sqrt()?.sub(middle)?.maximum(0.0)?.sqrt()?;
    for _ in 0..2 {
        let excess = size.gt(0.9)?.select(size.neg()?.add(1.0)?.sub(erfc(&x)?)?, x.erf()?.sub(&size)?)?;
        let step = excess.mul(x.square()?.exp()?)?.div(FRAC_2_SQRT_PI)?;
        x = x.sub(step.div(step.mul(&x)?.add(1.0)?)?)?;
    }
    size.eq(1.0)?.select(f64::INFINITY, x)?.with_sign_of(y)
}

/// `pi` times the distance from the nearest integer, which loses no digits of a large `x`.
fn reduced_angle(x: &Tensor) -> Result<Tensor> {
    x.sub(x.round()?)?.mul(PI)
}

/// `x`, or `1 - x` where it is negative: the argument of the reflection formulas.
fn reflected(x: &Tensor) -> Result<Tensor> {
    x.lt(0.0)?.select(x.neg()?.add(1.0)?, x)
}

pub fn lgamma(x: &Tensor) -> Result<Tensor> {
    let positive = reflected(x)?;
    let is_small = positive.lt(ASYMPTOTIC_FROM)?;
    let rising = (1..ASYMPTOTIC_FROM).try_fold(positive.clone(), |product, step| product.mul(positive.add(step)?))?;
    let z = is_small.select(positive.add(ASYMPTOTIC_FROM)?, &positive)?;
    // Stirling's series.
    let series = polynomial(&z.square()?.reciprocal()?, &[1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0])?.div(&z)?;
    let leading = z.sub(0.5)?.mul(z.log()?.sub(1.0)?)?.add(TAU.ln() / 2.0 - 0.5)?;
    let direct = leading.sub(is_small.select(rising.log()?, 0.0)?)?.add(series)?;
    let direct = positive.eq(1.0)?.logical_or(positive.eq(2.0)?)?.select(0.0, direct)?;
    let mirrored = reduced_angle(x)?.sin()?.abs()?.log()?.add(&direct)?.neg()?.add(PI.ln())?;
    x.abs()?.eq(f64::INFINITY)?.select(f64::INFINITY, x.lt(0.0)?.select(mirrored, direct)?)
}

pub fn digamma(x: &Tensor) -> Result<Tensor> {
    let positive = reflected(x)?;
    let term = |sum: Tensor, step: i32| sum.add(positive.add(step)?.reciprocal()?);
    let recurrence = (1..ASYMPTOTIC_FROM).try_fold(positive.reciprocal()?, term)?;
    let z = positive.add(ASYMPTOTIC_FROM)?;
    let coefficients = [-1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0, 0.0];
    let series = polynomial(&z.square()?.reciprocal()?, &coefficients)?.add(z.reciprocal()?.mul(0.5)?)?;
    let direct = z.log()?.sub(series)?.sub(recurrence)?;
    let angle = reduced_angle(x)?;
    let mirrored = angle.eq(0.0)?.select(f64::NAN, direct.sub(angle.cos()?.div(angle.sin()?)?.mul(PI)?)?)?;
    x.lt(0.0)?.select(mirrored, direct)
}
