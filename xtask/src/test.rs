//! `cargo xtask test`: the tests that need no particular device once, and the suite once on each driver.

use std::fs;
use std::path::PathBuf;
use std::process::{self, Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::arguments::TestOptions;
use crate::drivers::Driver;
use crate::process::{Environment, output_of, run};
use crate::setup::{Availability, Device, Setup};
use crate::skips::{self, Tally};
use crate::summary::{Summary, Verdict};
use crate::workspace::{Executable, Workspace, build_tests, cargo};

/// The test binary that opens whichever device its environment names.
const SUITE: &str = "suite";

/// The drivers that `--require-drivers` insists on: one without FP64 and one with it.
const REQUIRED: [Driver; 2] = [Driver::SwiftShader, Driver::Lavapipe];

/// The ignored tests that `--long` adds, and the drivers that it runs them on.
const LONG: [(&str, &[Driver]); 5] = [
    ("cases::", &Driver::ALL),
    ("counts::", &[Driver::Lavapipe, Driver::Lavapipe26]),
    ("hardware::", &[Driver::Lavapipe26]),
    ("long::", &[Driver::Cpu, Driver::Lavapipe26]),
    ("reference::whole", &[Driver::Cpu, Driver::SwiftShader, Driver::Lavapipe26]),
];

pub fn test(workspace: &Workspace, options: &TestOptions) -> Result<ExitCode> {
    let shared = workspace.root.join("../shared");
    ensure!(!options.long || shared.is_dir(), "`--long` needs the reference data in {}", shared.display());

    let setup = Setup::new(workspace)?;
    let (suite, others): (Vec<_>, Vec<_>) = build_tests()?.into_iter().partition(|binary| binary.name == SUITE);
    let suite = suite.first().with_context(|| format!("cargo built no test binary called `{SUITE}`"))?;

    let mut summary = Summary::default();
    let devices = prepare_devices(&setup, options, &mut summary);
    let mut common = setup.spirv_tools().unwrap_or_else(|error| {
        let reason = format!("{error:#}\nhelp: put SPIRV-Tools' `spirv-val` and `spirv-dis` on the PATH");
        record_absence(&mut summary, "spirv-tools", reason, options.require_drivers);
        Environment::default()
    });
    common.set("CARGO_BIN_EXE_singlet", &setup.cli);
    common.set("SINGLET_CACHE", workspace.target.join("singlet-cache"));
    if let Some(card) = &options.plan_for {
        common.set("SINGLET_PLAN_FOR", card);
    }
    let runner = Runner { common, skips: workspace.target.join(format!("skips-{}", process::id())) };

    if options.is_everything() {
        let visible = devices.iter().find(|device| device.driver != Driver::Cpu);
        summary.step("unit and CLI tests", || runner.run_once(&others, visible));
        summary.step("doctests", || {
            run(cargo().args(["test", "--workspace", "--doc"]).env("SINGLET_DEVICE", "cpu")).map(|()| String::new())
        });
    }
    for device in &devices {
        let mut step = |filter: &str, ignored| {
            let card = options.plan_for.as_ref().map(|card| format!(" as {card}")).unwrap_or_default();
            let name = format!("{}{card} {filter}", device.driver);
            summary.step_that_may_skip(name.trim_end(), || runner.run_suite(suite, device, filter, ignored));
        };
        step(options.filter.as_deref().unwrap_or_default(), options.ignored);
        for (filter, drivers) in LONG {
            if options.long && drivers.contains(&device.driver) {
                step(filter, true);
            }
        }
    }
    Ok(summary.finish())
}

fn prepare_devices(setup: &Setup, options: &TestOptions, summary: &mut Summary) -> Vec<Device> {
    let named = !options.drivers.is_empty();
    let mut devices = Vec::new();
    for &driver in if named { &options.drivers[..] } else { &Driver::ALL } {
        match setup.prepare(driver) {
            Ok(Availability::Ready(device)) => devices.push(device),
            Ok(Availability::Missing(reason)) => {
                let required = named || (options.require_drivers && REQUIRED.contains(&driver));
                record_absence(summary, driver.name(), reason, required);
            }
            Err(error) => summary.fail(driver.name(), format!("{error:#}")),
        }
    }
    devices
}

fn record_absence(summary: &mut Summary, name: &str, reason: String, required: bool) {
    eprintln!("xtask: {name} is missing: {reason}");
    if required { summary.fail(name, format!("required, but missing: {reason}")) } else { summary.skip(name, reason) }
}

/// Runs test binaries itself, so that a driver's libraries are never on the path of cargo or the compiler.
struct Runner {
    common: Environment,
    /// Where the suite notes its skips.
    skips: PathBuf,
}

impl Runner {
    fn command(&self, binary: &Executable) -> Command {
        let mut command = Command::new(&binary.path);
        self.common.apply(&mut command).current_dir(&binary.package_dir).env("CARGO_MANIFEST_DIR", &binary.package_dir);
        command
    }

    /// No device is chosen for these tests, but those that ask for a GPU find `visible`.
    fn run_once(&self, binaries: &[Executable], visible: Option<&Device>) -> Result<String> {
        let mut total = 0;
        let mut failed = Vec::new();
        for binary in binaries {
            let count = self.count(binary, "", false)?;
            if count == 0 {
                continue;
            }
            total += count;
            let package = binary.package_dir.file_name().unwrap_or_default().display();
            let name = format!("{package} ({})", binary.name);
            eprintln!("xtask: {name}");
            let mut command = self.command(binary);
            if let Some(device) = visible {
                device.environment.apply(&mut command);
            }
            if run(command.env_remove("SINGLET_DEVICE")).is_err() {
                failed.push(name);
            }
        }
        ensure!(failed.is_empty(), "in {}", failed.join(", "));
        Ok(tests(total))
    }

    fn run_suite(&self, suite: &Executable, device: &Device, filter: &str, ignored: bool) -> Result<(Verdict, String)> {
        let count = self.count(suite, filter, ignored)?;
        ensure!(
            count > 0,
            "no {} matches `{filter}`",
            if ignored { "ignored test" } else { "test that is not ignored" }
        );
        let mut command = self.command(suite);
        device.select(&mut command).arg(filter).args(ignored.then_some("--ignored")).env(skips::VARIABLE, &self.skips);
        fs::write(&self.skips, "").with_context(|| format!("creating {}", self.skips.display()))?;
        let outcome = run(&mut command);
        let notes = fs::read_to_string(&self.skips)?;
        fs::remove_file(&self.skips)?;
        outcome?;

        let tally = Tally::of(count, &notes);
        let verdict = if tally.skipped == count { Verdict::Skipped } else { Verdict::Passed };
        Ok((verdict, format!("{} on {}", tally.describe(), device.description)))
    }

    /// How many tests a run would execute. The harness itself calls a run of none a success.
    fn count(&self, binary: &Executable, filter: &str, ignored: bool) -> Result<usize> {
        let list = |flags: &[&str]| -> Result<usize> {
            let names = output_of(self.command(binary).args(["--list", filter]).args(flags))?;
            Ok(names.lines().filter(|line| line.ends_with(": test")).count())
        };
        let only_ignored = list(&["--ignored"])?;
        Ok(if ignored { only_ignored } else { list(&[])? - only_ignored })
    }
}

fn tests(count: usize) -> String {
    format!("{count} test{}", if count == 1 { "" } else { "s" })
}
