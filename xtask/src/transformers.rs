//! `cargo xtask transformers`: the tests in `tests/python`, which compare the CLI with `transformers` and PEFT.

use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::process::run;
use crate::python::conda_programs;
use crate::summary::Summary;
use crate::workspace::{Workspace, build_cli};

pub fn test(workspace: &Workspace) -> Result<ExitCode> {
    let cli = build_cli()?;
    let programs = conda_programs(workspace)?;
    let passes = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(programs.join(program));
        command.args(arguments).current_dir(workspace.root.join("tests/python"));
        // The models are tiny and made on the spot, so they need neither threads nor the Hub.
        command.env("SINGLET_BINARY", &cli).env("OMP_NUM_THREADS", "1").env("HF_HUB_OFFLINE", "1");
        run(&mut command).map(|()| String::new())
    };
    let mut summary = Summary::default();
    summary.step("ruff check", || passes("ruff", &["check"]));
    summary.step("ruff format", || passes("ruff", &["format", "--check"]));
    summary.step("pytest", || passes("python", &["-m", "pytest", "--quiet", "--disable-warnings"]));
    Ok(summary.finish())
}
