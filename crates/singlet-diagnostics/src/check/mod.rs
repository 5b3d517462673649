//! Is a device computing correctly? Runs operator cases, from files or from the catalogue, through the public API.

mod array;
mod attributes;
mod case;
mod catalogue;
mod file;
mod inputs;
mod ops;
mod training;

use std::path::PathBuf;

use serde::Serialize;
use singlet::{Adapter, DType, Device, Report};
use singlet_gpu::Trial;

use self::case::Case;
use crate::probe::Host;
use crate::{Error, Result};

/// The runs that were asked for: one for each case and each of its dtypes.
pub struct Check {
    cases: Vec<Case>,
    /// The dtypes in which the kernels' own trials run too. The catalogue's operands are too small to reach every kernel.
    trial_dtypes: Vec<DType>,
}

/// How the runs went.
#[derive(Debug, Serialize)]
pub struct Outcome {
    /// The number of runs that passed.
    pub passed: usize,
    /// The number that did not.
    pub failed: usize,
    /// Each of those.
    pub failures: Vec<Failure>,
    /// Singlet's version.
    pub version: &'static str,
    /// The machine.
    pub host: Host,
    /// The device's adapter, unless it is the CPU.
    pub adapter: Option<Adapter>,
    /// What the device did.
    pub report: Report,
}

/// A run that did not pass.
#[derive(Debug, Serialize)]
pub struct Failure {
    /// The case.
    pub id: String,
    /// The dtype that it ran in.
    pub dtype: DType,
    /// What went wrong.
    pub message: String,
}

impl Check {
    /// The cases in these files and folders, or with none the catalogue. `dtypes`, unless it is empty, and `op` select
    /// among them. Selecting nothing is an error, since it would pass.
    pub fn new(paths: &[PathBuf], dtypes: &[DType], op: Option<&str>) -> Result<Self> {
        if let Some(dtype) = dtypes.iter().find(|dtype| !dtype.is_float()) {
            return Err(Error::Request(format!("cases run in f32, f16, bf16 and f64, not in {dtype}")));
        }
        let mut cases = if paths.is_empty() { catalogue::cases()? } else { file::read_all(paths)? };
        if let Some(op) = op {
            let mut known: Vec<String> = cases.iter().map(|case| case.call.op.clone()).collect();
            known.sort();
            known.dedup();
            cases.retain(|case| case.call.op == op);
            if cases.is_empty() {
                return Err(Error::Request(format!("no case is of `{op}`\nhelp: the ops are {}", known.join(", "))));
            }
        }
        for case in &mut cases {
            case.tolerances.retain(|dtype, _| dtypes.is_empty() || dtypes.contains(dtype));
        }
        let is_wanted =
            |dtype: &DType| paths.is_empty() && op.is_none() && (dtypes.is_empty() || dtypes.contains(dtype));
        let check = Self { cases, trial_dtypes: DType::ALL.iter().copied().filter(is_wanted).collect() };
        if check.cases.iter().all(|case| case.tolerances.is_empty()) {
            return Err(Error::Request("none of the cases runs in the dtypes that were asked for".into()));
        }
        Ok(check)
    }

    /// The number of runs on `device`.
    pub fn runs(&self, device: &Device) -> usize {
        self.cases.iter().map(|case| case.tolerances.len()).sum::<usize>() + self.trials(device).len()
    }

    fn trials(&self, device: &Device) -> Vec<Trial> {
        let all = if self.trial_dtypes.is_empty() { Vec::new() } else { device.trials() };
        all.into_iter().filter(|trial| self.trial_dtypes.contains(&trial.dtype())).collect()
    }

    /// Makes every run on `device`. `on_start` is told the case of each. In a dry run none passes or fails.
    pub fn run(&self, device: &Device, mut on_start: impl FnMut(&str)) -> Outcome {
        let mut failures = Vec::new();
        for case in &self.cases {
            for (&dtype, &tolerance) in &case.tolerances {
                on_start(&case.id);
                if let Err(message) = case.verify(dtype, tolerance, device) {
                    failures.push(Failure { id: case.id.clone(), dtype, message });
                }
            }
        }
        for trial in self.trials(device) {
            let id = trial.name();
            on_start(&id);
            let fault = device.run_trial(trial).unwrap_or_else(|error| Some(error.to_string()));
            failures.extend(fault.map(|message| Failure { id, dtype: trial.dtype(), message }));
        }
        let (runs, failures) = if device.is_dry_run() { (0, Vec::new()) } else { (self.runs(device), failures) };
        Outcome {
            passed: runs - failures.len(),
            failed: failures.len(),
            failures,
            version: env!("CARGO_PKG_VERSION"),
            host: Host::detect(),
            adapter: device.adapter().cloned(),
            report: device.report(),
        }
    }
}

/// Why an op gave no results.
#[derive(Debug, thiserror::Error)]
enum Stop {
    /// Its arguments are wrong, or cannot even be put to it. Only this passes a case that expects an error.
    #[error("{0}")]
    Refused(String),
    /// The device failed, the op is unknown, or the case makes no sense.
    #[error("{0}")]
    Failed(String),
}

impl From<singlet::Error> for Stop {
    fn from(error: singlet::Error) -> Self {
        use singlet::Error::{Argument, Setting, Value};
        match error {
            Argument { .. } | Value { .. } | Setting { .. } => Self::Refused(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}
