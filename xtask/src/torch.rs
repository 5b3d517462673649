//! `cargo xtask torch`: lints, builds and tests the PyTorch device in `crates/singlet-torch`.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::arguments::TorchOptions;
use crate::drivers::Driver;
use crate::packages::entries;
use crate::process::run;
use crate::python::{self, module};
use crate::setup::{Availability, Device, Setup};
use crate::summary::Summary;
use crate::workspace::{Workspace, build_torch_module};

const PAGE: &str = "docs/pytorch-ops.md";
/// The tests that are worth repeating on a driver in a short run: they train, wait for the device, and meet f64.
const DRIVER_TESTS: &str = "tests/test_device.py";

struct Tester {
    python: PathBuf,
    package: PathBuf,
    /// The folder that the package is imported from.
    site: PathBuf,
}

impl Tester {
    fn passes(&self, device: &Device, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(&self.python);
        command.args(arguments).current_dir(&self.package).env("PYTHONPATH", &self.site);
        run(device.select(&mut command).env("OMP_NUM_THREADS", "1")).map(|()| String::new())
    }

    /// Lays the package out around the workspace's own build of the library, which compiles no dependency again.
    fn stage(&self) -> Result<()> {
        let folder = self.site.join("singlet_torch");
        copy_folder(&self.package.join("python/singlet_torch"), &folder)?;
        let name = if cfg!(windows) { "_native.pyd" } else { "_native.abi3.so" };
        fs::copy(build_torch_module()?, folder.join(name)).map(drop).context("copying the library")
    }

    /// Builds the wheel as a user does, keeps it in `wheels`, and installs it.
    fn install_wheel(&self, wheels: &Path) -> Result<()> {
        _ = fs::remove_dir_all(wheels);
        run(module(&self.python, "pip").args(["wheel", "--no-deps", "--wheel-dir"]).arg(wheels).arg(&self.package))?;
        let built = entries(wheels, |name| name.ends_with(".whl"));
        run(module(&self.python, "pip").args(["install", "--no-deps", "--target"]).arg(&self.site).args(built))
    }
}

pub fn test(workspace: &Workspace, options: &TorchOptions) -> Result<ExitCode> {
    let python = options.python.clone().map_or_else(|| python::with_torch(workspace), Ok)?;
    let folder = workspace.target.join("torch");
    let tester = Tester { python, package: workspace.root.join("crates/singlet-torch"), site: folder.join("site") };
    _ = fs::remove_dir_all(&tester.site);
    if options.wheel {
        tester.install_wheel(&folder.join("wheels"))?
    } else {
        tester.stage()?
    }

    let (mut summary, cpu) = (Summary::default(), Device::cpu());
    let (root, page) = (workspace.root.display().to_string(), workspace.root.join(PAGE).display().to_string());
    summary.step("ruff check", || tester.passes(&cpu, &["-m", "ruff", "check", &root]));
    summary.step("ruff format", || tester.passes(&cpu, &["-m", "ruff", "format", "--check", &root]));
    summary.step("mypy", || tester.passes(&cpu, &["-m", "mypy"]));

    let pytest = ["-m", "pytest", "--quiet", "--disable-warnings"];
    let conformance = ["tests/conformance.py", "--page", &page];
    let samples: &[&str] = match (options.long, env::var_os("SINGLET_UPDATE_DOCS")) {
        (true, Some(_)) => &["--write"],
        (true, None) => &[],
        (false, _) => &["--samples", "2"],
    };
    summary.step("pytest on cpu", || tester.passes(&cpu, &pytest));
    summary.step("OpInfo on cpu", || tester.passes(&cpu, &[&conformance, samples].concat()));

    let setup = Setup::new(workspace)?;
    let jobs = workspace.root.join("../shared/pytorch/jobs.py");
    let drivers =
        if options.long { &[Driver::Cpu, Driver::SwiftShader, Driver::Lavapipe26][..] } else { &[Driver::SwiftShader] };
    for &driver in drivers {
        let device = match setup.prepare(driver)? {
            Availability::Ready(device) => device,
            Availability::Missing(reason) => {
                summary.skip(driver.name(), reason);
                continue;
            }
        };
        if driver != Driver::Cpu {
            let tests = if options.long { "tests" } else { DRIVER_TESTS };
            summary.step(&format!("pytest on {driver}"), || tester.passes(&device, &[&pytest[..], &[tests]].concat()));
        }
        if options.long && driver == Driver::Lavapipe26 {
            let arguments = [&conformance[..], &["--samples", "3"]].concat();
            summary.step(&format!("OpInfo on {driver}"), || tester.passes(&device, &arguments));
        }
        if options.long && jobs.is_file() {
            summary.step(&format!("jobs on {driver}"), || tester.passes(&device, &[&jobs.display().to_string()]));
        } else if options.long {
            summary.skip(&format!("jobs on {driver}"), "this clone has no ../shared".into());
        }
    }
    Ok(summary.finish())
}

/// Copies the Python sources, and nothing that was compiled from them.
fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).with_context(|| format!("making {}", to.display()))?;
    for path in entries(from, |name| name != "__pycache__" && !name.ends_with(".so") && !name.ends_with(".pyd")) {
        let copy = to.join(path.strip_prefix(from)?);
        if path.is_dir() { copy_folder(&path, &copy)? } else { fs::copy(&path, &copy).map(drop)? }
    }
    Ok(())
}
