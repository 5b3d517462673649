//! The problems. Each is a row of [`PROBLEMS`] and a function that builds its workload.

use std::f64::consts::FRAC_2_PI;

use singlet::nn::{Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{Device, Tensor, Variable, no_grad};

use super::Mode;
use crate::{Error, Result};

/// Something to time.
#[derive(Debug)]
pub struct Problem {
    /// Its name on the command line.
    pub name: &'static str,
    pub(super) mode: Mode,
    pub(super) batch_size: usize,
    /// A plain kernel to time beside the one that the device picks.
    pub(super) naive_kernel: Option<&'static str>,
    pub(super) build: fn(&Setting) -> Result<Box<dyn Workload>>,
}

/// Every problem.
pub static PROBLEMS: [Problem; 3] = [
    Problem {
        name: "matmul",
        mode: Mode::Inference,
        batch_size: 1024,
        naive_kernel: Some("matmul-naive"),
        build: matmul,
    },
    Problem { name: "gelu", mode: Mode::Training, batch_size: 4096, naive_kernel: None, build: gelu },
    Problem { name: "mlp", mode: Mode::Training, batch_size: 128, naive_kernel: None, build: mlp },
];

pub(super) struct Setting<'a> {
    pub device: &'a Device,
    pub mode: Mode,
    pub batch_size: usize,
}

/// A problem's inputs and parameters, made once and already on the device.
pub(super) trait Workload {
    /// Submits all the work of one step, and gives the results that can be checked.
    fn step(&mut self) -> Result<Vec<Tensor>>;

    /// Compares a step's `results` with the host's, since a driver that cuts a loop short is fast too.
    fn check(&self, _results: &[Tensor]) -> Result<()> {
        Ok(())
    }
}

impl Setting<'_> {
    /// A batch of N(0, 1) rows.
    fn batch(&self, width: usize) -> Result<Tensor> {
        self.normal(&[self.batch_size, width])
    }

    fn normal(&self, shape: &[usize]) -> Result<Tensor> {
        let tensor = Tensor::normal(shape, 0.0, 1.0, self.device)?;
        Tensor::materialize(&[&tensor])?;
        Ok(tensor)
    }

    fn labels(&self, classes: i32) -> Result<Tensor> {
        let labels = Tensor::randint(&[self.batch_size], 0, classes, self.device)?;
        Tensor::materialize(&[&labels])?;
        Ok(labels)
    }
}

struct Matmul {
    left: Tensor,
    right: Tensor,
    /// In training, the product's gradient, from which those of both operands are computed.
    gradient: Option<Tensor>,
}

const MATMUL_SIZE: usize = 1024;

fn matmul(setting: &Setting) -> Result<Box<dyn Workload>> {
    Ok(Box::new(Matmul {
        left: setting.batch(MATMUL_SIZE)?,
        right: setting.normal(&[MATMUL_SIZE, MATMUL_SIZE])?,
        gradient: (setting.mode == Mode::Training).then(|| setting.batch(MATMUL_SIZE)).transpose()?,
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
        compare("the product", &results[0], 1e-3, |index| {
            let (row, column) = (index / MATMUL_SIZE, index % MATMUL_SIZE);
            (0..MATMUL_SIZE)
                .map(|k| f64::from(left[row * MATMUL_SIZE + k]) * f64::from(right[k * MATMUL_SIZE + column]))
                .sum()
        })
    }
}

/// GELU written out in primitive ops, to see how well they fuse.
struct Gelu {
    x: Variable,
    w: Tensor,
    mode: Mode,
}

fn gelu(setting: &Setting) -> Result<Box<dyn Workload>> {
    Ok(Box::new(Gelu { x: Variable::new(setting.batch(1024)?), w: setting.batch(1024)?, mode: setting.mode }))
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
        let loss = self.forward()?.mul(&self.w)?.sum(.., false)?;
        let gradient = loss.backward()?.get(&self.x);
        let gradient = gradient.ok_or_else(|| Error::WrongResult("x got no gradient".into()))?;
        Tensor::materialize(&[&loss, &gradient])?;
        read_loss(&loss)?;
        Ok(vec![gradient])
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

/// A network on one batch: in training, a whole update.
struct Network<F> {
    forward: F,
    labels: Tensor,
    optimizer: Option<Box<dyn Optimizer>>,
}

impl<F: Fn() -> singlet::Result<Tensor>> Workload for Network<F> {
    fn step(&mut self) -> Result<Vec<Tensor>> {
        let Some(optimizer) = &mut self.optimizer else { return submit(vec![no_grad(&self.forward)?]) };
        let loss = (self.forward)()?.cross_entropy(&self.labels)?;
        optimizer.step(&loss.backward()?)?;
        read_loss(&loss)?;
        Ok(Vec::new())
    }
}

fn mlp(setting: &Setting) -> Result<Box<dyn Workload>> {
    let linear = |inputs, outputs| Linear::new(inputs, outputs, setting.device);
    let layers = [linear(784, 1024)?, linear(1024, 1024)?, linear(1024, 10)?];
    let parameters: Vec<Variable> = layers.iter().flat_map(Module::parameters).collect();
    submit(parameters.iter().map(Variable::value).collect())?;
    let optimizer = AdamW::new(parameters).learning_rate(1e-4).weight_decay(0.01);
    let x = setting.batch(784)?;
    Ok(Box::new(Network {
        forward: move || layers[2].forward(&layers[1].forward(&layers[0].forward(&x)?.relu()?)?.relu()?),
        labels: setting.labels(10)?,
        optimizer: (setting.mode == Mode::Training).then(|| Box::new(optimizer) as _),
    }))
}

fn submit(results: Vec<Tensor>) -> Result<Vec<Tensor>> {
    Tensor::materialize(&results.iter().collect::<Vec<_>>())?;
    Ok(results)
}

fn read_loss(loss: &Tensor) -> Result<()> {
    match loss.item::<f32>()? {
        loss if loss.is_finite() => Ok(()),
        loss => Err(Error::WrongResult(format!("the loss is {loss}"))),
    }
}

/// Compares a few thousand elements, spread over all rows and columns, with their `exact` values.
fn compare(what: &str, result: &Tensor, tolerance: f64, exact: impl Fn(usize) -> f64) -> Result<()> {
    let found = result.to_vec::<f32>()?;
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
