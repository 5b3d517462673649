//! `singlet check`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use singlet::DType;
use singlet_diagnostics::check::{Check, Failure, Outcome};

use crate::options::DeviceRequest;
use crate::terminal::{self, print, print_field};

#[derive(Args)]
pub struct Flags {
    /// Case files, or folders of them [default: the built-in catalogue]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Run only in these: f32, f16, bf16, f64
    #[arg(long, value_name = "DTYPES", value_delimiter = ',')]
    dtype: Vec<DType>,
    /// Run only this op's cases
    #[arg(long, value_name = "NAME")]
    op: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(flags: Flags, device: DeviceRequest) -> Result<()> {
    let check = Check::new(&flags.paths, &flags.dtype, flags.op.as_deref())?;
    let in_folders =
        flags.paths.iter().filter_map(|path| path.read_dir().ok()).flatten().flatten().map(|entry| entry.path());
    let in_folders = in_folders.filter(|path| path.extension().is_some_and(|extension| extension == "safetensors"));
    device.files().reads("the cases", &flags.paths).reads("the cases", in_folders).check()?;
    let device = device.open()?;
    let bar = terminal::bar(check.runs(&device));
    let outcome = check.run(&device, |case| {
        bar.set_message(terminal::shortened(case, 60));
        bar.inc(1);
    });
    drop(bar);
    // The verdict must not depend on whether anyone read the report to its end.
    let printed = if flags.json { terminal::print_json(&outcome) } else { print_outcome(&outcome) };
    ensure!(outcome.failed == 0, "{} of {} runs failed", outcome.failed, check.runs(&device));
    printed
}

fn print_outcome(outcome: &Outcome) -> Result<()> {
    for Failure { id, dtype, message } in &outcome.failures {
        print(format_args!("FAILED {id} in {dtype}: {message}"))?;
    }
    print_field("passed", outcome.passed)?;
    print_field("failed", outcome.failed)?;
    print(&outcome.report)
}
