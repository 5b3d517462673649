//! Times standard problems by the method that the peers' programs follow, and counts what a step costs.

mod method;
mod networks;
mod ops;
mod problems;
mod roofline;
mod workload;

use serde::Serialize;
use singlet::{Device, DeviceOptions, Precision, Report, Tensor};
use singlet_gpu::PeakRates;

pub use self::problems::{PROBLEMS, Problem};
pub use self::roofline::{FamilyTime, Roofline};
use self::workload::{Setting, Workload};
use crate::{Error, Result};

/// How much of a problem one step runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Forward, backward, and the update if there are parameters.
    Training,
    /// Forward alone.
    Inference,
}

/// The order of an image's axes in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Channels first.
    Nchw,
    /// Channels last.
    Nhwc,
}

/// What to time, and for how long.
#[derive(Clone, Debug)]
pub struct Request {
    /// One of [`PROBLEMS`].
    pub problem: &'static Problem,
    /// Instead of the problem's own mode.
    pub mode: Option<Mode>,
    /// Instead of the problem's own batch size.
    pub batch_size: Option<usize>,
    /// Instead of 1024, the side of `matmul`'s matrices.
    pub side: Option<usize>,
    /// Time whole epochs of this many samples, and not single steps.
    pub problem_size: Option<usize>,
    /// How images lie in memory.
    pub layout: Layout,
    /// As in training.
    pub precision: Precision,
    /// Whether a network's passes are captured once and [replayed](singlet::Replay), as in the trainer.
    pub replays: bool,
    /// How long to measure.
    pub seconds: f64,
    /// Whether to measure the adapter's limits too, and time each kernel against them.
    pub roofline: bool,
}

/// The times and counts of one problem on one device.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// The library and its version.
    pub peer: &'static str,
    /// The problem's name.
    pub problem: &'static str,
    /// The device's name.
    pub device: String,
    /// The precision that ran.
    pub precision: Precision,
    /// The mode that ran.
    pub mode: Mode,
    /// The samples in a step.
    pub batch_size: usize,
    /// The layout that the input had. One that is no image is the same in both, and has the one that was asked for.
    pub layout: Layout,
    /// Whether the input was an image.
    #[serde(skip)]
    pub has_images: bool,
    /// How many numbers the problem learns.
    pub parameters: usize,
    /// The first step, with its compilation.
    pub first_step_s: f64,
    /// The median step after the warm-up.
    pub median_step_s: f64,
    /// The steps that were timed.
    pub steps: usize,
    /// If whole epochs were timed.
    #[serde(flatten)]
    pub epochs: Option<Epochs>,
    /// If the problem has a plain kernel to compare with and its own side, and the device runs shaders.
    #[serde(flatten)]
    pub naive: Option<Naive>,
    /// Kernels run in a step.
    pub dispatches_per_step: u64,
    /// Barriers between those kernels.
    pub barriers_per_step: u64,
    /// The stored arrays, primitives and composites that the host goes through in a step.
    pub graph_entries_per_step: u64,
    /// Command buffers submitted in a step.
    pub submissions_per_step: u64,
    /// The sizes of the tensors that a step's dispatches read and write.
    pub bytes_per_step: u64,
    /// The calling thread's time, less its waits for the device.
    pub host_seconds_per_step: f64,
    /// Shaders compiled while steps were timed.
    pub pipelines_after_warmup: u64,
    /// If it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roofline: Option<Roofline>,
    /// The device's counts for the whole run.
    pub report: Report,
}

/// The speed over whole epochs.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Epochs {
    /// The samples in an epoch: the size that was asked for, rounded up to whole batches.
    pub problem_size: usize,
    /// The median epoch.
    pub median_epoch_s: f64,
    /// The first over the second.
    pub samples_per_second: f64,
}

/// The same problem on a kernel that computes one output in each thread.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Naive {
    /// Its median step.
    pub naive_median_step_s: f64,
    /// That over the median step of the kernel that the device picks.
    pub speedup_over_naive: f64,
}

/// A workload that is run a whole step at a time.
struct Runner<'a> {
    device: &'a Device,
    workload: Box<dyn Workload>,
    results: Vec<Tensor>,
}

impl<'a> Runner<'a> {
    fn new(problem: &Problem, setting: &Setting<'a>) -> Result<Self> {
        singlet::manual_seed(0);
        let workload = (problem.build)(setting)?;
        setting.device.synchronize()?;
        Ok(Self { device: setting.device, workload, results: Vec::new() })
    }

    fn step(&mut self) -> Result<()> {
        self.results.clear();
        self.results = self.workload.step()?;
        Ok(self.device.synchronize()?)
    }

    fn check(self) -> Result<()> {
        if self.device.is_dry_run() {
            return Ok(());
        }
        // A device that computes nothing has zeros for inputs too, and would pass a workload's own check.
        crate::probe::self_test::run(self.device)?;
        self.workload.check(&self.results)
    }
}

/// Runs a benchmark on `device`. `options` are what it was opened with, and open a second one for the plain kernel.
pub fn run(request: &Request, device: &Device, options: DeviceOptions) -> Result<Measurement> {
    let Request { problem, side, layout, precision, seconds, .. } = *request;
    let mode = request.mode.unwrap_or(problem.mode);
    let batch_size = request.batch_size.or(side).unwrap_or(problem.batch_size);
    if !(seconds.is_finite() && seconds >= 0.0) {
        return Err(Error::Request(format!("the time to measure for must be finite and not negative, not {seconds}")));
    }
    if side.is_some_and(|side| side == 0 || problem.name != "matmul") {
        return Err(Error::Request("only `matmul` has a side, which is 1 or more".into()));
    }
    if batch_size == 0 || request.problem_size == Some(0) {
        return Err(Error::Request("a batch and an epoch need at least one sample".into()));
    }
    if request.roofline && device.is_cpu() {
        return Err(Error::Request("the roofline is that of a wgpu adapter, and the device is the CPU".into()));
    }
    if request.roofline && device.is_dry_run() {
        return Err(Error::Request("the roofline is measured by running kernels, and a dry run runs none".into()));
    }
    let steps_per_sample = request.problem_size.map_or(1, |size| size.div_ceil(batch_size));

    let setting = Setting { device, mode, batch_size, side, layout, precision, replays: request.replays };
    let mut runner = Runner::new(problem, &setting)?;
    let (parameters, image_layout) = (runner.workload.parameters(), runner.workload.layout());
    let first_step_s = method::time(|| runner.step())?;
    method::warm_up(seconds / 5.0, || runner.step())?;
    let before = device.report();
    let times = method::sample(seconds, || (0..steps_per_sample).try_for_each(|_| runner.step()))?;
    let report = device.report();
    let (steps, median) = (times.len() * steps_per_sample, method::median(&times));
    let per_step = |count: fn(&Report) -> u64| (count(&report) - count(&before)).div_ceil(steps as u64);
    let roofline = match device.adapter().filter(|_| request.roofline) {
        Some(adapter) => {
            let (step, kernels) = device.time_kernels(|| runner.step())?;
            step?;
            let dispatches = per_step(|report| report.dispatches) as usize;
            Some(Roofline::new(PeakRates::measure(adapter.index, dispatches)?, &kernels))
        }
        None => None,
    };
    runner.check()?;

    let median_step_s = median / steps_per_sample as f64;
    let naive = match problem.naive_kernel.filter(|_| !device.is_cpu() && !device.is_dry_run() && side.is_none()) {
        Some(kernel) => {
            let device = options.only_kernel(kernel).open()?;
            let naive_median_step_s =
                time_briefly(Runner::new(problem, &Setting { device: &device, ..setting })?, seconds)?;
            Some(Naive { naive_median_step_s, speedup_over_naive: naive_median_step_s / median_step_s })
        }
        None => None,
    };
    let host_seconds = times.iter().sum::<f64>() - (report.wait_seconds - before.wait_seconds);
    Ok(Measurement {
        peer: concat!("singlet ", env!("CARGO_PKG_VERSION")),
        problem: problem.name,
        device: device.name().into(),
        precision,
        mode,
        batch_size,
        layout: image_layout.unwrap_or(layout),
        has_images: image_layout.is_some(),
        parameters,
        first_step_s,
        median_step_s,
        steps,
        epochs: request.problem_size.map(|_| {
            let problem_size = steps_per_sample * batch_size;
            Epochs { problem_size, median_epoch_s: median, samples_per_second: problem_size as f64 / median }
        }),
        naive,
        dispatches_per_step: per_step(|report| report.dispatches),
        barriers_per_step: per_step(|report| report.barriers),
        graph_entries_per_step: per_step(|report| report.graph_entries),
        submissions_per_step: per_step(|report| report.submissions),
        bytes_per_step: per_step(|report| report.bytes_moved),
        host_seconds_per_step: host_seconds.max(0.0) / steps as f64,
        pipelines_after_warmup: report.pipelines - before.pipelines,
        roofline,
        report,
    })
}

/// The median step of a kernel so slow that its first step is all the warm-up it needs.
fn time_briefly(mut runner: Runner, seconds: f64) -> Result<f64> {
    runner.step()?;
    let times = method::sample(seconds / 5.0, || runner.step())?;
    runner.check()?;
    Ok(method::median(&times))
}
