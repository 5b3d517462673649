//! Getting a driver ready. One counts as present only when `singlet probe` has seen its adapter.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::drivers::{Driver, Software};
use crate::packages::{PackageSource, Store};
use crate::process::{Environment, is_on_path, quote};
use crate::workspace::{Workspace, build_cli};

/// The exit status of a Rust program that panicked.
const PANICKED: i32 = 101;

/// A driver that works.
pub struct Device {
    pub driver: Driver,
    /// The adapter, as it describes itself.
    pub description: String,
    /// Makes wgpu see this driver, but does not ask Singlet to use it.
    pub environment: Environment,
}

impl Device {
    pub fn cpu() -> Self {
        Self { driver: Driver::Cpu, description: "the CPU backend".into(), environment: Environment::default() }
    }

    /// Makes a program that is built on Singlet compute on this device.
    pub fn select<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.environment.apply(command).env("SINGLET_DEVICE", self.driver.device())
    }
}

/// A driver's absence is an answer, which a task may go on from. A probe that crashes is an error instead.
pub enum Availability {
    Ready(Device),
    /// Why, and how to get it.
    Missing(String),
}

/// The built CLI, and the drivers and tools to use with it.
pub struct Setup {
    pub cli: PathBuf,
    store: Store,
}

impl Setup {
    pub fn new(workspace: &Workspace) -> Result<Self> {
        Ok(Self::with_cli(workspace, build_cli()?))
    }

    pub fn with_cli(workspace: &Workspace, cli: PathBuf) -> Self {
        Self { cli, store: Store::new(workspace.target.join("drivers")) }
    }

    /// Fetches the driver if need be, and checks that it loads.
    pub fn prepare(&self, driver: Driver) -> Result<Availability> {
        match driver.software() {
            Some(software) => self.prepare_software(driver, software),
            None if driver == Driver::Cpu => Ok(Availability::Ready(Device::cpu())),
            None => Ok(match self.probe(driver, Environment::default(), |adapter| adapter["kind"] != "software")? {
                Availability::Missing(_) => Availability::Missing("no hardware GPU; `singlet probe` says why".into()),
                ready => ready,
            }),
        }
    }

    /// Prefers an unpacked copy, which is the same on every machine, to one that the system has.
    fn prepare_software(&self, driver: Driver, software: &Software) -> Result<Availability> {
        let is_wanted = |adapter: &Value| adapter["name"].as_str().is_some_and(|name| name.contains(software.adapter));
        let unpacked = self.store.get(driver.name(), software.source);
        let reason = match unpacked.and_then(|tree| Ok((software.unpacked(&tree)?, tree))) {
            Ok((environment, tree)) => match self.probe(driver, environment, is_wanted)? {
                Availability::Missing(why) => format!("{why}\ndelete {} to fetch it afresh", tree.display()),
                ready => return Ok(ready),
            },
            Err(error) => format!("{error:#}"),
        };
        if let Some(environment) = software.installed()
            && let ready @ Availability::Ready(_) = self.probe(driver, environment, is_wanted)?
        {
            return Ok(ready);
        }
        Ok(Availability::Missing(format!("{reason}\nhelp: {}", software.remedy)))
    }

    fn probe(&self, driver: Driver, environment: Environment, wanted: impl Fn(&Value) -> bool) -> Result<Availability> {
        let mut command = Command::new(&self.cli);
        environment.apply(&mut command).args(["probe", "--json", "--device", "gpu"]);
        let output = command.output().with_context(|| format!("starting {}", self.cli.display()))?;
        let (status, stderr) = (output.status, quote(&output.stderr));
        ensure!(status.code().is_some_and(|code| code != PANICKED), "`singlet probe` crashed ({status}){stderr}");

        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let Some(adapter) = report["adapters"].as_array().into_iter().flatten().find(|adapter| wanted(adapter)) else {
            return Ok(Availability::Missing(format!("`singlet probe` does not see its adapter{stderr}")));
        };
        let parts = ["name", "backend", "driver"].map(|key| adapter[key].as_str().unwrap_or_default().trim());
        let description = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ");
        Ok(Availability::Ready(Device { driver, description, environment }))
    }

    /// The environment that puts `spirv-val` and `spirv-dis` on the PATH. conda-forge's build comes first, because
    /// Debian's is too old to know cooperative matrices.
    pub fn spirv_tools(&self) -> Result<Environment> {
        let mut environment = Environment::default();
        let folder = match self.store.get("spirv-tools-conda", PackageSource::CondaForge(&["spirv-tools"])) {
            Ok(tree) => tree.join("bin"),
            Err(_) if is_on_path("spirv-val") && is_on_path("spirv-dis") => return Ok(environment),
            Err(_) => self
                .store
                .get("spirv-tools", PackageSource::Debian { packages: &["spirv-tools"], bare: &[] })?
                .join("usr/bin"),
        };
        environment.prepend("PATH", &[folder])?;
        Ok(environment)
    }
}
