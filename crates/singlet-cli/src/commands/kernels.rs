//! `singlet kernels`.

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use singlet::KernelChoice;

use crate::options::DeviceRequest;
use crate::terminal::{self, BadInput, print};

#[derive(Args)]
pub struct Flags {
    /// Show only this op, and why its other kernels were passed over
    #[arg(long, value_name = "NAME")]
    op: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(flags: Flags, request: DeviceRequest) -> Result<()> {
    let device = request.open()?;
    let mut kernels = device.kernels()?;
    if let Some(op) = &flags.op {
        let mut names: Vec<&str> = kernels.iter().map(|choice| choice.op).collect();
        names.dedup();
        kernels.retain(|choice| choice.op == op);
        ensure!(
            !kernels.is_empty(),
            BadInput(format!("no op is listed as `{op}`\nhelp: the ops are {}", names.join(", ")))
        );
    }
    if request.emits_shaders {
        terminal::while_showing("compiling every variant".into(), || device.compile_all_kernels())?;
    }
    if flags.json {
        return terminal::print_json(&json!({"device": device.name(), "kernels": kernels}));
    }

    let width = kernels.iter().map(|choice| choice.op.len()).max().unwrap_or(0);
    for KernelChoice { op, dtype, kernel, reason, passed_over, .. } in kernels {
        let choice = kernel.unwrap_or_else(|| format!("CPU: {}", reason.unwrap_or_default()));
        print(format_args!("{op:width$}  {:4}  {choice}", dtype.to_string()))?;
        for other in passed_over.iter().filter(|_| flags.op.is_some()) {
            print(format_args!("{:width$}          not {}: {}", "", other.kernel, other.reason))?;
        }
    }
    Ok(())
}
