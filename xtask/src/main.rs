//! `cargo xtask`: the demo, tests, lints and benchmarks of Singlet, with all the set-up that they need.

mod arguments;
mod bench;
mod drivers;
mod mpi;
mod packages;
mod process;
mod python;
mod releases;
mod setup;
mod skips;
mod summary;
mod test;
mod torch;
mod transformers;
mod vendors;
mod workspace;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use clap::Parser;

use crate::arguments::Task;
use crate::drivers::Driver;
use crate::setup::{Availability, Device, Setup};
use crate::summary::Summary;
use crate::workspace::{Workspace, cargo};

fn main() -> ExitCode {
    perform(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn perform(task: Task) -> Result<ExitCode> {
    match task {
        Task::Demo => demo(&Setup::new(&Workspace::find()?)?),
        Task::Lint => Ok(lint()),
        Task::Run { driver, arguments } => {
            let setup = Setup::new(&Workspace::find()?)?;
            match setup.prepare(driver)? {
                Availability::Ready(device) => run_cli(&device, Command::new(&setup.cli).args(arguments)),
                Availability::Missing(reason) => bail!("{driver} is missing: {reason}"),
            }
        }
        Task::Test(options) => test::test(&Workspace::find()?, &options),
        Task::Transformers => transformers::test(&Workspace::find()?),
        Task::Torch(options) => torch::test(&Workspace::find()?, &options),
        Task::Mpi { long } => mpi::mpi(&Workspace::find()?, long),
        Task::Releases { record: None } => releases::check(&Workspace::find()?),
        Task::Releases { record: Some(name) } => releases::record(&Workspace::find()?, &name),
        Task::Bench(options) => bench::bench(&Workspace::find()?, &options),
        Task::Vendors(options) => vendors::check(&Workspace::find()?, &options),
    }
}

/// Runs the default training on the fastest thing that can run shaders.
fn demo(setup: &Setup) -> Result<ExitCode> {
    let mut train = Command::new(&setup.cli);
    train.arg("train");
    for driver in [Driver::System, Driver::Lavapipe26, Driver::Lavapipe, Driver::SwiftShader] {
        match setup.prepare(driver) {
            Ok(Availability::Ready(device)) => {
                if driver == Driver::System {
                    eprintln!("xtask: training on {}", device.description);
                } else {
                    eprintln!("xtask: training on {driver}, a software Vulkan driver, with FP64 switched off");
                    train.args(["--disable", "f64", "--fallback", "deny"]);
                }
                return run_cli(&device, &mut train);
            }
            Ok(Availability::Missing(reason)) => eprintln!("xtask: passing over {driver}: {reason}"),
            Err(error) => eprintln!("xtask: passing over {driver}: {error:#}"),
        }
    }
    eprintln!("xtask: there is no GPU and no software driver could be had, so training runs on the CPU");
    run_cli(&Device::cpu(), &mut train)
}

/// Runs the CLI on a device, and passes its exit status on.
fn run_cli(device: &Device, command: &mut Command) -> Result<ExitCode> {
    let status = device.select(command).status().context("starting `singlet`")?;
    let code = status.code().and_then(|code| u8::try_from(code).ok());
    code.map(ExitCode::from).with_context(|| format!("`singlet` crashed ({status})"))
}

fn lint() -> ExitCode {
    let check = |arguments: &[&str]| process::run(cargo().args(arguments)).map(|()| String::new());
    let mut summary = Summary::default();
    summary.step("rustfmt", || check(&["fmt", "--all", "--check"]));
    summary.step("clippy", || check(&["clippy", "--workspace", "--all-targets", "--", "--deny", "warnings"]));
    summary.step("rustdoc", || {
        let mut doc = cargo();
        process::run(doc.args(["doc", "--workspace", "--no-deps"]).env("RUSTDOCFLAGS", "--deny warnings"))
            .map(|()| String::new())
    });
    summary.finish()
}
