//! Small helpers, logarithms to a base, and powers of integers.

use singlet::{Result, Tensor};

/// A number in the dtype of `like`.
pub fn constant(like: &Tensor, number: f64) -> Result<Tensor> {
    Tensor::full(&[], number, like.dtype(), like.device())
}

/// Horner's rule, from the coefficient of the highest power down.
pub fn polynomial(x: &Tensor, coefficients: &[f64]) -> Result<Tensor> {
    coefficients[1..].iter().try_fold(constant(x, coefficients[0])?, |sum, &coefficient| x.mul(sum)?.add(coefficient))
}

/// The integers that count along `axis`, with size 1 on the tensor's other axes.
pub fn positions(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let size = tensor.shape()[axis];
    let shape: Vec<_> = (0..tensor.rank()).map(|other| if other == axis { size } else { 1 }).collect();
    Tensor::arange(size, tensor.device())?.reshape(shape)
}

/// The logarithm to a `base`, which is exact for its powers: programs take its floor or its ceiling.
pub fn logarithm(x: &Tensor, base: f64, reciprocal_of_its_log: f64) -> Result<Tensor> {
    let estimate = x.log()?.mul(reciprocal_of_its_log)?;
    let nearest = estimate.add(0.5)?.floor()?;
    constant(x, base)?.pow(&nearest)?.eq(x)?.select(nearest, estimate)
}

pub fn hypot(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (a, b) = (a.abs()?, b.abs()?);
    let (long, short) = (a.maximum(&b)?, a.minimum(&b)?);
    let length = long.eq(0.0)?.select(0.0, short.div(&long)?.square()?.add(1.0)?.sqrt()?.mul(&long)?)?;
    a.eq(f64::INFINITY)?.logical_or(b.eq(f64::INFINITY)?)?.select(f64::INFINITY, length)
}

/// `base` to a whole `exponent` from 0 to `most`, by squaring.
pub fn whole_power(base: &Tensor, exponent: &Tensor, most: u32) -> Result<Tensor> {
    let mut power = constant(base, 1.0)?.expand(base.eq(exponent)?.shape())?;
    for bit in (0..u32::BITS - most.leading_zeros()).rev() {
        let is_set = exponent.remainder(2 << bit)?.ge(1 << bit)?;
        power = power.square()?;
        power = is_set.select(power.mul(base)?, &power)?;
    }
    Ok(power)
}
