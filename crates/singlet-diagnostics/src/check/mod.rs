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
use singlet::{DType, Device, Report};

use self::case::Case;
use crate::{Error, Result};

/// The runs that were asked for: one for each case and each of its dtypes.
pub struct Check {
    cases: Vec<Case>,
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
        let check = Self { cases };
        if check.runs() == 0 {
            return Err(Error::Request("none of the cases runs in the dtypes that were asked for".into()));
        }
        Ok(check)
    }

    /// The number of runs.
    pub fn runs(&self) -> usize {
        self.cases.iter().map(|case| case.tolerances.len()).sum()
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
        if device.is_dry_run() {
            return Outcome { passed: 0, failed: 0, failures: Vec::new(), report: device.report() };
        }
        Outcome { passed: self.runs() - failures.len(), failed: failures.len(), failures, report: device.report() }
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
