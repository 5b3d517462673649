//! `cargo xtask mpi`: the lints and the tests of the `mpi` feature, which the other tasks leave off.

use std::process::{Command, ExitCode};

use anyhow::{Result, bail, ensure};

use crate::drivers::Driver;
use crate::process::{Environment, is_on_path, run};
use crate::setup::{Availability, Device, Setup};
use crate::summary::Summary;
use crate::workspace::{WITH_MPI, Workspace, build_with_mpi, cargo};

pub fn mpi(workspace: &Workspace, long: bool) -> Result<ExitCode> {
    let help = "help: on Debian, install openmpi-bin, libopenmpi-dev and libclang-dev";
    ensure!(is_on_path("mpirun") && is_on_path("mpicc"), "Open MPI is missing\n{help}");
    let (cli, tests) = build_with_mpi()?;
    let setup = Setup::with_cli(workspace, cli);
    let harness = |arguments: &[&str]| {
        let mut command = Command::new(&tests.path);
        command.env("CARGO_BIN_EXE_singlet", &setup.cli).env("SINGLET_CACHE", workspace.target.join("singlet-cache"));
        // Each test is several processes already.
        command.current_dir(&tests.package_dir).arg("--test-threads=1").args(arguments);
        command
    };
    let passes = |command: &mut Command| run(command).map(|()| String::new());

    let mut summary = Summary::default();
    summary.step("clippy", || passes(cargo().arg("clippy").args(WITH_MPI).args(["--", "--deny", "warnings"])));
    summary.step("cpu", || passes(Device::cpu().select(&mut harness(&[]))));
    summary.step("lavapipe with swiftshader", || {
        let both = environment_of(&setup, Driver::Lavapipe)?.merged(&environment_of(&setup, Driver::SwiftShader)?)?;
        passes(both.apply(&mut harness(&["--ignored", "two_drivers"])).env("SINGLET_DEVICE", "gpu"))
    });
    if long {
        let arguments = ["--ignored", "reference_run", "--nocapture"];
        summary.step("reference runs", || passes(Device::cpu().select(&mut harness(&arguments))));
    }
    Ok(summary.finish())
}

fn environment_of(setup: &Setup, driver: Driver) -> Result<Environment> {
    match setup.prepare(driver)? {
        Availability::Ready(device) => Ok(device.environment),
        Availability::Missing(reason) => bail!("{driver} is missing: {reason}"),
    }
}
