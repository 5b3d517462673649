//! Getting Burn's and PyTorch's programs ready. One that cannot be had is left out of the tables, and said to be.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::arguments::BenchOptions;
use crate::packages::{PackageSource, Store};
use crate::process::run;
use crate::setup::Device;
use crate::workspace::{Workspace, cargo};

pub struct Peers {
    /// Holds their builds and Burn's tuning results.
    pub folder: PathBuf,
    burn: Option<PathBuf>,
    /// Python, and the script.
    torch: Option<[PathBuf; 2]>,
}

impl Peers {
    pub fn prepare(workspace: &Workspace, options: &BenchOptions) -> Result<Self> {
        let folder = workspace.target.join("peers");
        fs::create_dir_all(&folder)?;
        let sources = options.peers.clone().unwrap_or_else(|| workspace.root.join("../shared/peers"));
        let burn = match &options.burn {
            Some(program) => Some(path::absolute(program)?),
            None => or_skipped("Burn", build_burn(&sources, &folder)),
        };
        let torch = source(&sources, "torch_peer.py").and_then(|script| match &options.python {
            Some(python) => Ok([python.clone(), script]),
            None => {
                let packages = PackageSource::CondaForge(&["python=3.12", "pytorch-cpu", "torchvision"]);
                Ok([Store::new(folder.clone()).get("torch", packages)?.join("bin/python"), script])
            }
        });
        Ok(Self { folder, burn, torch: or_skipped("PyTorch", torch) })
    }

    /// Burn tunes itself in its first step, which is not timed, and keeps what it finds for later runs. Each problem
    /// has a cache of its own, so that its first run ever is one with an empty cache.
    pub fn burn(&self, device: &Device, problem: &str) -> Option<Command> {
        let mut command = Command::new(self.burn.as_ref()?);
        device
            .environment
            .apply(&mut command)
            .env("CUBECL_ENVIRONMENT", format!("{}-{problem}", device.driver.name()))
            .current_dir(&self.folder);
        Some(command)
    }

    pub fn torch(&self) -> Option<Command> {
        let [python, script] = self.torch.as_ref()?;
        let mut command = Command::new(python);
        command.arg(script);
        Some(command)
    }
}

fn or_skipped<T>(peer: &str, prepared: Result<T>) -> Option<T> {
    prepared.inspect_err(|error| eprintln!("xtask: skipping {peer}: {error:#}")).ok()
}

fn source(sources: &Path, name: &str) -> Result<PathBuf> {
    let path = sources.join(name);
    ensure!(path.is_file(), "there is no {}; `--peers` names its folder", path.display());
    Ok(path)
}

fn build_burn(sources: &Path, folder: &Path) -> Result<PathBuf> {
    let (manifest, target) = (source(sources, "burn/Cargo.toml")?, folder.join("burn"));
    eprintln!("xtask: building Burn, which takes half an hour the first time on two cores");
    run(cargo()
        .args(["build", "--release", "--locked", "--manifest-path"])
        .arg(manifest)
        .arg("--target-dir")
        .arg(&target))?;
    Ok(target.join("release/burn-peer"))
}
