//! `cargo xtask releases`: what was written against a release must keep working.
//!
//! Each folder of `tests/releases` has a copy of one release's programs and a list of its JSON keys, so the check needs
//! no git history.

mod keys;
mod programs;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use crate::drivers::Driver;
use crate::setup::{Availability, Device, Setup};
use crate::summary::Summary;
use crate::workspace::Workspace;

const RELEASES: &str = "tests/releases";

/// Checks every recorded release against the workspace.
pub fn check(workspace: &Workspace) -> Result<ExitCode> {
    let mut releases = entries(&workspace.root.join(RELEASES))?;
    releases.retain(|path| path.is_dir());
    ensure!(!releases.is_empty(), "{RELEASES} has no release");

    let (setup, mut summary) = (Setup::new(workspace)?, Summary::default());
    let sandbox = Sandbox::new(workspace, &setup)?;
    for release in releases {
        let name = release.file_name().unwrap_or_default().display();
        summary.step(&format!("{name}: programs"), || programs::check(&release, &sandbox));
        summary.step(&format!("{name}: JSON keys"), || keys::check(&release, &setup.cli, &sandbox));
    }
    Ok(summary.finish())
}

/// Records the workspace as it is now as the release `name`.
pub fn record(workspace: &Workspace, name: &str) -> Result<ExitCode> {
    let releases = workspace.root.join(RELEASES);
    let release = releases.join(name);
    ensure!(release.parent() == Some(&releases), "`{name}` is not the name of a folder");
    ensure!(!release.exists(), "{} exists, and a release is never recorded twice", release.display());

    let setup = Setup::new(workspace)?;
    let keys = keys::record(&releases.join("commands.txt"), &setup.cli, &Sandbox::new(workspace, &setup)?)?;
    fs::create_dir(&release)?;
    fs::write(release.join(keys::FILE), keys)?;
    programs::record(&workspace.root, &release)?;
    println!("recorded {}", release.display());
    Ok(ExitCode::SUCCESS)
}

/// Where programs and commands run. They see an adapter, but use the CPU unless they ask for a GPU.
struct Sandbox {
    folder: PathBuf,
    cache: PathBuf,
    adapter: Device,
}

impl Sandbox {
    fn new(workspace: &Workspace, setup: &Setup) -> Result<Self> {
        // It lacks FP64, so that its reports have fallbacks in them.
        let adapter = match setup.prepare(Driver::SwiftShader)? {
            Availability::Ready(device) => device,
            Availability::Missing(reason) => bail!("{} is missing: {reason}", Driver::SwiftShader),
        };
        Ok(Self { folder: workspace.target.join("releases"), cache: workspace.target.join("singlet-cache"), adapter })
    }

    fn empty(&self) -> Result<()> {
        if self.folder.exists() {
            fs::remove_dir_all(&self.folder).with_context(|| format!("emptying {}", self.folder.display()))?;
        }
        Ok(fs::create_dir_all(&self.folder)?)
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        self.adapter.environment.apply(&mut command);
        command.current_dir(&self.folder).env("SINGLET_DEVICE", "cpu").env("SINGLET_CACHE", &self.cache);
        command
    }
}

/// What a folder holds, in the order of the names.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(folder).with_context(|| format!("reading {}", folder.display()))?;
    let mut paths = listing.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file).with_context(|| format!("reading {}", file.display()))
}
