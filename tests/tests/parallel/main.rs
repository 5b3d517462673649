//! Training under `mpirun`. `cargo xtask mpi` builds these tests and the CLI with the `mpi` feature.

mod command;
mod optimizer;

use std::ffi::OsStr;
use std::process::{Command, Output, Stdio};

/// Starts `program` as `ranks` processes, on a machine of any size and as any user.
fn mpirun(ranks: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("mpirun");
    // The timeout turns ranks that wait for each other for ever into a failure.
    command.args(["--oversubscribe", "--allow-run-as-root", "--bind-to", "none", "--timeout", "1200"]);
    command.args(["-n", &ranks.to_string()]).arg(program).stdin(Stdio::null());
    command
}

/// What a command that must succeed printed, to stdout and to stderr.
#[track_caller]
fn success(command: &mut Command) -> [String; 2] {
    let Output { status, stdout, stderr } = command.output().expect("the command starts");
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(status.success(), "{command:?} ended with {status}:\n{stdout}\n{stderr}");
    [stdout, stderr]
}
