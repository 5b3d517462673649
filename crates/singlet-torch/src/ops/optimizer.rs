//! The fused optimizers, and the unscaling that `GradScaler` does.

use pyo3::prelude::*;
use singlet::{Operand, Tensor};

use super::{General, Output, Table};
use crate::access;
use crate::call::{Call, value_of};
use crate::dlpack::{self, Description, Place};
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::kernel::count_writes;
use crate::math::elementary::constant;
use crate::value::Value;

pub const GENERAL: Table<General> = &[
    ("_fused_adam_", |call| adam(call, false)),
    ("_fused_adamw_", |call| adam(call, true)),
    ("_fused_sgd_", sgd),
    ("_amp_foreach_non_finite_check_and_unscale_", unscale),
];

/// One step of an optimizer. Its writes wait until all are known, so that a call that is declined has changed nothing.
struct Step<'a, 'py> {
    call: &'a Call<'a, 'py>,
    writes: Vec<(Bound<'py, PyAny>, Description, Value)>,
    /// True if `GradScaler` found an overflow, and nothing may change.
    is_skipped: Option<Tensor>,
}

/// An element of a list that the step reads and may write.
struct Entry<'py> {
    object: Bound<'py, PyAny>,
    value: Value,
}

impl<'a, 'py> Step<'a, 'py> {
    fn new(call: &'a Call<'a, 'py>) -> Result<Self> {
        let is_skipped = call.optional("found_inf")?.map(|found| found.squeeze(..)?.eq(1.0)).transpose()?;
        Ok(Self { call, writes: Vec::new(), is_skipped })
    }

    /// For each parameter: itself, and its entry in each of these lists.
    fn rows(&self, lists: &[&str]) -> Result<Vec<Vec<Entry<'py>>>> {
        let mut rows: Vec<Vec<_>> = self.call.items(0)?.iter().map(|_| Vec::new()).collect();
        for &name in ["self"].iter().chain(lists) {
            let objects = self.call.items(name)?;
            require(objects.len() == rows.len())?;
            for (row, object) in rows.iter_mut().zip(objects) {
                let value = value_of(&object)?;
                require(
                    value.dtype.is_float() && row.first().is_none_or(|own: &Entry| own.value.shape() == value.shape()),
                )?;
                row.push(Entry { object, value });
            }
        }
        Ok(rows)
    }

    fn set(&mut self, entry: &Entry<'py>, new: Tensor) -> Result<()> {
        let new = new.cast(entry.value.tensor.dtype());
        let new =
            self.is_skipped.as_ref().map_or(Ok(new.clone()), |is_skipped| is_skipped.select(&entry.value, new))?;
        let target = dlpack::describe(&entry.object)?;
        require(target.place == Place::Device)?;
        self.writes.push((entry.object.clone(), target, entry.value.like(new)));
        Ok(())
    }

    /// The gradient to descend along. One that was scaled is stored unscaled.
    fn gradient(&mut self, entry: &Entry<'py>) -> Result<Tensor> {
        let mut gradient = entry.value.widened();
        if let Some(scale) = self.call.optional("grad_scale")? {
            gradient = gradient.div(scale.squeeze(..)?)?;
            self.set(entry, gradient.clone())?;
        }
        Ok(if self.call.flag("maximize")? { gradient.neg()? } else { gradient })
    }

    fn finish(self) -> Result<Vec<Output>> {
        let mut written = Vec::with_capacity(self.writes.len());
        for (object, target, value) in self.writes {
            access::write(self.call.py, &target, value)?;
            written.push(object);
        }
        count_writes(self.call.py, written).map(|()| Vec::new())
    }
}

/// A function of a number, computed on the host if that knows the number, and otherwise in f32 on the device.
fn derived(
    value: &Value,
    host: impl Fn(f64) -> f64,
    device: impl Fn(Tensor) -> singlet::Result<Tensor>,
) -> Result<Operand> {
    Ok(match value.number {
        Some(number) => host(number).into(),
        None => device(value.to(Dtype::F32)?.squeeze(..)?)?.into(),
    })
}

fn adam(call: &Call, decouples_decay: bool) -> Result<Vec<Output>> {
    let [beta1, beta2, decay, eps] = ["beta1", "beta2", "weight_decay", "eps"].map(|name| call.float(name));
    let (beta1, beta2, decay, eps, rate) = (beta1?, beta2?, decay?, eps?, call.value("lr")?);
    let lists = ["grads", "exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs"];
    let mut step = Step::new(call)?;
    let (rows, counts) = (step.rows(&lists[..3 + usize::from(call.flag("amsgrad")?)])?, call.values("state_steps")?);
    require(counts.len() == rows.len())?;

    for (row, count) in rows.iter().zip(counts) {
        let (mut weights, mut gradient) = (row[0].value.widened(), step.gradient(&row[1])?);
        if decay != 0.0 && !decouples_decay {
            gradient = gradient.add(weights.mul(decay)?)?;
        }
        let mean = row[2].value.widened();
        let mean = mean.add(gradient.sub(&mean)?.mul(1.0 - beta1)?)?;
        let mut square = row[3].value.widened().mul(beta2)?.add(gradient.mul(1.0 - beta2)?.mul(&gradient)?)?;
        step.set(&row[2], mean.clone())?;
        step.set(&row[3], square.clone())?;
        if let Some(peak) = row.get(4) {
            square = square.maximum(peak.value.widened())?;
            step.set(peak, square.clone())?;
        }
        let correction = |beta: f64, power: f64| {
            let on_device = |count: Tensor| count.mul(constant(&count, beta.ln())?)?.expm1()?.neg()?.pow(power);
            derived(&count, |count| (1.0 - beta.powf(count)).powf(power), on_device)
        };
        let spread = square.sqrt()?.mul(correction(beta2, -0.5)?)?.add(eps)?;
        let change = mean.div(spread)?.mul(correction(beta1, -1.0)?)?.mul(derived(&rate, |rate| rate, Ok)?)?;
        if decay != 0.0 && decouples_decay {
            weights = weights.mul(derived(&rate, |rate| 1.0 - rate * decay, |rate| rate.mul(-decay)?.add(1.0))?)?;
        }
        step.set(&row[0], weights.sub(change)?)?;
    }
    step.finish()
}

fn sgd(call: &Call) -> Result<Vec<Output>> {
    let (decay, momentum, rate) = (call.float("weight_decay")?, call.float("momentum")?, call.value("lr")?);
    let mut step = Step::new(call)?;
    for row in step.rows(&["grads", "momentum_buffer_list"][..1 + usize::from(momentum != 0.0)])? {
        let (weights, mut gradient) = (row[0].value.widened(), step.gradient(&row[1])?);
        if decay != 0.0 {
            gradient = gradient.add(weights.mul(decay)?)?;
        }
        if let Some(buffer) = row.get(2) {
            let velocity = match call.flag("is_first_step")? {
                true => gradient.clone(),
                false => buffer.value.widened().mul(momentum)?.add(gradient.mul(1.0 - call.float("dampening")?)?)?,
            };
            step.set(buffer, velocity.clone())?;
            gradient = if call.flag("nesterov")? { gradient.add(velocity.mul(momentum)?)? } else { velocity };
        }
        step.set(&row[0], weights.sub(gradient.mul(derived(&rate, |rate| rate, Ok)?)?)?)?;
    }
    step.finish()
}

fn unscale(call: &Call) -> Result<Vec<Output>> {
    let (mut found, factor) = (call.floats("found_inf")?, derived(&call.floats("inv_scale")?, |factor| factor, Ok)?);
    let mut step = Step { call, writes: Vec::new(), is_skipped: None };
    for row in step.rows(&[])?.iter().filter(|row| !row[0].value.is_empty()) {
        found = found.like(row[0].value.isfinite()?.amin(.., false)?.select(&found, 1.0)?);
        step.set(&row[0], row[0].value.widened().mul(factor.clone())?)?;
    }
    call.write("found_inf", &found)?;
    step.finish()
}
