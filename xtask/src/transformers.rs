//! `cargo xtask transformers`: the tests in `tests/python`, which compare the CLI with `transformers` and PEFT.

use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::packages::{PackageSource, Store};
use crate::process::run;
use crate::summary::Summary;
use crate::workspace::{Workspace, build_cli};

/// The versions whose behaviour Singlet follows.
const PACKAGES: PackageSource =
    PackageSource::CondaForge(&["python=3.12", "pytorch-cpu", "transformers=5.17", "peft=0.18", "pytest", "ruff"]);

pub fn test(workspace: &Workspace) -> Result<ExitCode> {
    let cli = build_cli()?;
    let tree = Store::new(workspace.target.join("python")).get("transformers", PACKAGES).context("fetching PyTorch")?;
    let passes = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(tree.join("bin").join(program));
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
