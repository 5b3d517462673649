//! The problems that are one op, or a few. Their results are checked against the host.

use std::f64::consts::FRAC_2_PI;

use singlet::{AttentionOptions, DType, Precision, Tensor, Variable, no_grad};

use super::Mode;
use super::workload::{Setting, Workload, read_loss, submit};
use crate::{Error, Result};

struct Matmul {
    left: Tensor,
    right: Tensor,
    /// In training, the product's gradient, from which those of both operands are computed.
    gradient: Option<Tensor>,
}

pub fn matmul(setting: &Setting) -> Result<Box<dyn Workload>> {
    let side = setting.side.unwrap_or(1024);
    Ok(Box::new(Matmul {
        left: setting.batch(&[side])?,
        right: setting.normal(&[side, side])?,
        gradient: (setting.mode == Mode::Training).then(|| setting.batch(&[side])).transpose()?,
    }))
}

impl Workload for Matmul {
    fn step(&mut self) -> Result<Vec<Tensor>> {
        let mut results = vec![self.left.matmul(&self.right)?];
        if let Some(gradient) = &self.gradient {
            results.push(gradient.matmul(&self.right.transpose(0, 1)?)?);
            results.push(self.left.transpose(0, 1)?.matmul(gradient)?);
        }
        submit(results)
    }

    fn check(&self, results: &[Tensor]) -> Result<()> {
        let (left, right) = (self.left.to_vec::<f32>()?, self.right.to_vec::<f32>()?);
        let side = self.right.shape()[0];
        compare("the product", &results[0], 1e-3, |index| {
            let (row, column) = (index / side, index % side);
            (0..side).map(|k| f64::from(left[row * side + k]) * f64::from(right[k * side + column])).sum()
        })
    }
}

/// GELU written out in primitive ops, to see how well they fuse.
struct Gelu {
    x: Variable,
    w: Tensor,
    mode: Mode,
}

pub fn gelu(setting: &Setting) -> Result<Box<dyn Workload>> {
    Ok(Box::new(Gelu { x: Variable::new(setting.batch(&[1024])?), w: setting.batch(&[1024])?, mode: setting.mode }))
}

impl Gelu {
    fn forward(&self) -> singlet::Result<Tensor> {
        let x = self.x.value();
        let inner = x.add(&x.pow(3.0)?.mul(0.044715)?)?.mul(FRAC_2_PI.sqrt())?;
        x.mul(0.5)?.mul(&inner.tanh()?.add(1.0)?)
    }
}

impl Workload for Gelu {
    fn step(&mut self) -> Result<Vec<Tensor>> {
        if self.mode == Mode::Inference {
            return submit(vec![no_grad(|| self.forward())?]);
        }
        differentiate(self.forward()?, &self.w, &[&self.x])
    }

    fn check(&self, results: &[Tensor]) -> Result<()> {
        let (x, w) = (self.x.value().to_vec::<f32>()?, self.w.to_vec::<f32>()?);
        let exact = |index: usize| crate::probe::gelu(x[index].into());
        match self.mode {
            Mode::Inference => compare("GELU", &results[0], 1e-4, |index| exact(index).0),
            Mode::Training => compare("the gradient", &results[0], 1e-4, |index| exact(index).1 * f64::from(w[index])),
        }
    }
}

/// Causal attention over a long sequence.
struct Attention {
    /// The queries, the keys and the values.
    operands: [Variable; 3],
    w: Tensor,
    mode: Mode,
    precision: Precision,
}

const HEADS: usize = 4;
const LENGTH: usize = 4096;
const DEPTH: usize = 64;

pub fn attention(setting: &Setting) -> Result<Box<dyn Workload>> {
    let draw = || setting.batch(&[HEADS, LENGTH, DEPTH]);
    let operands = [draw()?, draw()?, draw()?].map(Variable::new);
    Ok(Box::new(Attention { operands, w: draw()?, mode: setting.mode, precision: setting.precision }))
}

impl Attention {
    fn forward(&self) -> singlet::Result<Tensor> {
        let [queries, keys, values] = self.operands.each_ref().map(Variable::value);
        self.precision.run(|| queries.attention(&keys, &values, AttentionOptions::new().causal(true)))
    }
}

impl Workload for Attention {
    fn step(&mut self) -> Result<Vec<Tensor>> {
        match self.mode {
            Mode::Inference => submit(vec![no_grad(|| self.forward())?]),
            Mode::Training => differentiate(self.forward()?, &self.w, &self.operands.each_ref()),
        }
    }

    fn check(&self, results: &[Tensor]) -> Result<()> {
        // The last query sees every key, so it has the longest loops.
        let [queries, keys, values] = self.operands.each_ref().map(|operand| operand.value().to_vec::<f64>());
        let (queries, keys, values) = (queries?, keys?, values?);
        let last_rows = no_grad(|| self.forward())?.narrow(2, LENGTH - 1, 1)?;
        compare("the last query's output", &last_rows, 1e-4, |index| {
            let (start, end) = (index / DEPTH * LENGTH * DEPTH, (index / DEPTH + 1) * LENGTH * DEPTH);
            let score = |key: &[f64]| key.iter().zip(&queries[end - DEPTH..]).map(|(k, q)| k * q).sum::<f64>();
            let weights = keys[start..end].chunks(DEPTH).map(|key| (score(key) / (DEPTH as f64).sqrt()).exp());
            let terms = weights.zip(values[start..end].chunks(DEPTH));
            let (sum, total) =
                terms.fold((0.0, 0.0), |(sum, total), (p, row)| (sum + p * row[index % DEPTH], total + p));
            sum / total
        })?;
        let [_, _, to_values] = results else { return Ok(()) };
        // Each query's weights add up to 1, so the values' gradients add up to the output's.
        let w = self.w.to_vec::<f64>()?;
        compare("the values' mean gradient", &to_values.mean(2, false)?, 1e-4, |index| {
            let column = w[index / DEPTH * LENGTH * DEPTH + index % DEPTH..].iter().step_by(DEPTH);
            column.take(LENGTH).sum::<f64>() / LENGTH as f64
        })
    }
}

/// Submits the gradients of `sum(y * w)` with respect to `inputs`, and reads that sum.
fn differentiate(y: Tensor, w: &Tensor, inputs: &[&Variable]) -> Result<Vec<Tensor>> {
    let loss = y.mul(w)?.sum(.., false)?;
    // Held on to, it would be one more result to store.
    drop(y);
    let gradients = loss.backward()?;
    let gradients = inputs.iter().map(|input| gradients.get(input)).collect::<Option<Vec<_>>>();
    let gradients = gradients.ok_or_else(|| Error::WrongResult("an input got no gradient".into()))?;
    Tensor::materialize(&gradients.iter().chain([&loss]).collect::<Vec<_>>())?;
    read_loss(&loss)?;
    Ok(gradients)
}

/// Compares a few thousand elements, spread over all rows and columns, with their `exact` values.
fn compare(what: &str, result: &Tensor, tolerance: f64, exact: impl Fn(usize) -> f64) -> Result<()> {
    let found = result.to_vec::<f32>()?;
    // A chain of a dozen ops rounds a dozen times.
    let tolerance = match result.dtype() {
        DType::BF16 => 12.0 * f64::from(singlet::bf16::EPSILON),
        DType::F16 => 12.0 * f64::from(singlet::f16::EPSILON),
        _ => tolerance,
    };
    // An odd stride is in step with no power of two, so it meets every position in a tile.
    for index in (0..found.len()).rev().step_by((found.len() / 4096) | 1) {
        let (found, exact) = (f64::from(found[index]), exact(index));
        if found.is_nan() || (found - exact).abs() > tolerance * exact.abs().max(1.0) {
            return Err(Error::WrongResult(format!(
                "element {index} of {what} is {found}, and the host computes {exact}"
            )));
        }
    }
    Ok(())
}
