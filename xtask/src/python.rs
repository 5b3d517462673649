//! Pythons that have PyTorch, under `target/python`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::packages::{PackageSource, Store};
use crate::process::{is_on_path, output_of, run};
use crate::workspace::Workspace;

/// The versions whose behaviour Singlet follows, and the tools that test and lint against them.
const CONDA_PACKAGES: PackageSource = PackageSource::CondaForge(&[
    "python=3.12",
    "pytorch-cpu=2.13",
    "transformers=5.17",
    "peft=0.18",
    "accelerate",
    "lightning",
    "torchvision",
    "mypy",
    "pip",
    "pytest",
    "ruff",
]);

const PIP_PACKAGES: [&str; 10] =
    ["torch", "transformers", "peft", "accelerate", "lightning", "torchvision", "expecttest", "mypy", "pytest", "ruff"];

/// The folder of programs in conda-forge's environment, which is fetched if it is not there.
pub fn conda_programs(workspace: &Workspace) -> Result<PathBuf> {
    let tree =
        Store::new(workspace.target.join("python")).get("pytorch", CONDA_PACKAGES).context("fetching PyTorch")?;
    Ok(tree.join("bin"))
}

/// A Python with PyTorch and the tools. The machine's own PyTorch comes first, then conda-forge's, then PyPI's.
pub fn with_torch(workspace: &Workspace) -> Result<PathBuf> {
    let system = if cfg!(windows) { "python" } else { "python3" };
    let has_torch = output_of(Command::new(system).args(["-c", "import torch"])).is_ok();
    if !has_torch && cfg!(target_os = "linux") && is_on_path("micromamba") {
        let python = conda_programs(workspace)?.join("python");
        // PyTorch's OpInfo suite imports it, and PyTorch does not depend on it.
        return run(module(&python, "pip").args(["install", "--quiet", "expecttest"])).map(|()| python);
    }
    let folder = workspace.target.join("python/venv");
    let python = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    if !python.exists() {
        run(Command::new(system).args(["-m", "venv", "--system-site-packages"]).arg(&folder))?;
    }
    // It leaves alone what the machine already has.
    run(module(&python, "pip").args(["install", "--quiet"]).args(PIP_PACKAGES))?;
    Ok(python)
}

/// `python -m NAME`.
pub fn module(python: &Path, name: &str) -> Command {
    let mut command = Command::new(python);
    command.args(["-m", name]);
    command
}
