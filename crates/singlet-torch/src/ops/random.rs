//! Random tensors. Each op takes a seed of its own, from the device's generator or from the one that it is given.

use parking_lot::Mutex;
use pyo3::prelude::*;
use singlet::Tensor;

use super::{General, Output, Single, Table, in_floats, outputs};
use crate::bounds::Bounds;
use crate::call::Call;
use crate::device;
use crate::dtype::Dtype;
use crate::error::{Result, decline, require};
use crate::value::Value;

/// The seed, and the number of draws since it was set.
pub static RANDOM_STATE: Mutex<(u64, u64)> = Mutex::new((0, 0));

pub const SINGLE: Table<Single> = &[
    ("uniform", uniform),
    ("normal normal_functional", normal),
    ("exponential", exponential),
    ("bernoulli", bernoulli),
    ("random", integers),
    ("randperm", permutation),
    ("multinomial", multinomial),
    ("native_dropout_backward", dropout_backward),
];

pub const GENERAL: Table<General> = &[("native_dropout", dropout)];

pub fn next_seed() -> u64 {
    let (seed, draws) = &mut *RANDOM_STATE.lock();
    *draws = draws.wrapping_add(1);
    // Singlet hashes a seed, so these need only differ. The odd factor keeps the draws of nearby seeds far apart.
    seed.wrapping_add(draws.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Seeds the draws that this call is about to make.
fn seed(call: &Call) -> Result<()> {
    singlet::manual_seed(match call.get("generator") {
        Some(generator) => {
            call.py.import("singlet_torch._random")?.call_method1("seed_from", (generator,))?.extract()?
        }
        None => next_seed(),
    });
    Ok(())
}

/// Numbers from 0 up to 1.
fn fractions(shape: &[usize]) -> Result<Tensor> {
    Ok(Tensor::uniform(shape, 0.0, 1.0, device::get()?)?)
}

/// Fills the first argument with floating-point numbers that `draw` makes in f32.
fn filled(call: &Call, draw: impl FnOnce(&[usize]) -> Result<Tensor>) -> Result<Value> {
    let target = call.describe(0)?;
    require(target.dtype.is_float())?;
    if target.dtype == Dtype::F64 {
        return decline("Singlet draws random numbers only to the precision of f32");
    }
    seed(call)?;
    Value::from(draw(&target.geometry.shape)?).to(target.dtype)
}

fn uniform(call: &Call) -> Result<Value> {
    let (low, high) = (call.float("from")?, call.float("to")?);
    let drawn = filled(call, |shape| Ok(Tensor::uniform(shape, low, high, device::get()?)?))?;
    if drawn.dtype == Dtype::F32 {
        return Ok(drawn);
    }
    // Rounding to a half type can reach the end, which is excluded.
    Ok(drawn.eq(&Value::full(&[], high, drawn.dtype)?)?.select(low, &drawn)?.into())
}

fn normal(call: &Call) -> Result<Value> {
    let standard = |shape: &[usize]| -> Result<Tensor> { Ok(Tensor::normal(shape, 0.0, 1.0, device::get()?)?) };
    let (mean, std) = (call.value("mean")?, call.value("std")?);
    require(std.number.is_none_or(|std| std >= 0.0))?;
    if call.has("self") {
        return filled(call, |shape| Ok(standard(shape)?.mul(call.float("std")?)?.add(call.float("mean")?)?));
    }
    seed(call)?;
    let shape = if call.has("size") { call.sizes("size")? } else { mean.eq(&std)?.shape().to_vec() };
    let noise = match call.has("size") {
        true => Value::from(standard(&shape)?).to(super::creation::dtype_or_default(call)?)?,
        false => Value::from(standard(&shape)?).to(if mean.is_weak { std.dtype } else { mean.dtype })?,
    };
    require(noise.dtype.is_float() && noise.dtype != Dtype::F64)?;
    in_floats([&noise, &std, &mean], |[noise, scale, mean]| {
        let drawn = noise.mul(&scale)?.add(mean)?;
        if std.number.is_some() {
            Ok(drawn)
        } else {
            drawn.invalid_where(&scale.lt(0.0)?, "normal", "`std` is negative")
        }
    })
}

fn exponential(call: &Call) -> Result<Value> {
    let rate = call.float("lambd")?;
    require(rate > 0.0)?;
    // None may be 0, since programs divide by them.
    filled(call, |shape| Ok(fractions(shape)?.maximum(f32::EPSILON / 4.0)?.neg()?.log1p()?.div(-rate)?))
}

fn bernoulli(call: &Call) -> Result<Value> {
    let target = call.describe(0)?;
    let chance = if call.has("p") { call.value("p")? } else { call.floats(0)? };
    require(chance.number.is_none_or(|chance| (0.0..=1.0).contains(&chance)))?;
    seed(call)?;
    let (shape, limit) = (&target.geometry.shape, chance.to(Dtype::F32)?);
    let mut hits = fractions(shape)?.lt(limit.expand(shape)?)?;
    if chance.number.is_none() {
        let is_outside = limit.ge(0.0)?.logical_and(limit.le(1.0)?)?.logical_not()?;
        hits = hits.invalid_where(&is_outside, "bernoulli", "a probability is not from 0 to 1")?;
    }
    Value::from(hits).to(target.dtype)
}

fn integers(call: &Call) -> Result<Value> {
    let target = call.describe(0)?;
    let largest = match target.dtype {
        Dtype::F16 => 2_f64.powi(11),
        Dtype::BF16 => 2_f64.powi(8),
        Dtype::F32 => 2_f64.powi(24),
        dtype => Bounds::of(dtype).high,
    };
    let (low, end) = (call.float_or("from", 0.0)?, call.float_or("to", largest + 1.0)?);
    let bounds = Bounds::new(low, end - 1.0);
    if !Bounds::new(low, end).is_within(Bounds::I32) {
        return decline("an int64 needs more than the 32 bits that the device gives an integer");
    }
    require(bounds.is_within(Bounds::of(target.dtype)))?;
    seed(call)?;
    let drawn = Tensor::randint(&target.geometry.shape, low as i32, end as i32, device::get()?)?;
    Value::from(drawn).within(bounds).to(target.dtype)
}

fn permutation(call: &Call) -> Result<Value> {
    let count = call.size("n")?;
    seed(call)?;
    Value::positions(Tensor::randperm(count, device::get()?)?, count).to(call.dtype()?.unwrap_or(Dtype::I64))
}

fn multinomial(call: &Call) -> Result<Value> {
    let (weights, count) = (call.floats(0)?.widened(), call.size("num_samples")?);
    require(weights.rank() <= 2 && count > 0)?;
    seed(call)?;
    Ok(Value::positions(weights.multinomial(count, call.flag("replacement")?)?, weights.size(-1)?))
}

fn dropout(call: &Call) -> Result<Vec<Output>> {
    let (x, chance) = (call.floats(0)?, call.float("p")?);
    if call.has("train") && !call.flag("train")? {
        return outputs([x.clone(), Value::full(x.shape(), 1.0, Dtype::Bool)?]);
    }
    seed(call)?;
    let is_kept = Tensor::bernoulli(x.shape(), 1.0 - chance, x.device())?;
    let scale = if chance < 1.0 { (1.0 - chance).recip() } else { 0.0 };
    outputs([x.like(is_kept.select(x.mul(scale)?, 0.0)?), is_kept.into()])
}

fn dropout_backward(call: &Call) -> Result<Value> {
    let (g, is_kept) = (call.floats(0)?, call.value("mask")?.to(Dtype::Bool)?);
    Ok(g.like(is_kept.select(g.mul(call.float("scale")?)?, 0.0)?))
}
