//! Packages from Debian and conda-forge, unpacked under `target`. Nothing here needs root or installs anything.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{is_on_path, output_of};

/// Where a set of packages comes from.
#[derive(Clone, Copy)]
pub enum PackageSource {
    /// `packages` come with whichever of their dependencies the system lacks, and `bare` ones with none.
    Debian {
        packages: &'static [&'static str],
        bare: &'static [&'static str],
    },
    CondaForge(&'static [&'static str]),
}

/// A folder that holds one unpacked tree for each name.
pub struct Store {
    folder: PathBuf,
    apt_is_updated: Cell<bool>,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, apt_is_updated: Cell::new(false) }
    }

    /// The tree called `name`, fetched first if it is not there.
    pub fn get(&self, name: &str, source: PackageSource) -> Result<PathBuf> {
        match source {
            PackageSource::Debian { packages, bare } => self.make(name, &["apt-get"], |scratch, tree| {
                self.unpack_debian(packages, bare, &scratch.join("archives"), tree)
            }),
            PackageSource::CondaForge(packages) => self.make(name, &["micromamba"], |_, tree| {
                let create = ["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"];
                output_of(Command::new("micromamba").args(create).arg(tree).args(packages)).map(drop)
            }),
        }
    }

    /// The tree called `name`. If it is not there, `create` is given an empty scratch folder and the path at which to
    /// create it, with the programs in `tools`. A tree gets its name only once it is whole.
    ///
    /// The store is locked meanwhile, so `create` must not ask it for another tree.
    pub fn make(&self, name: &str, tools: &[&str], create: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
        let tree = self.folder.join(name);
        if tree.is_dir() {
            return Ok(tree);
        }
        ensure!(cfg!(target_os = "linux"), "it can be fetched only on Linux");
        for tool in tools {
            ensure!(is_on_path(tool), "there is no `{tool}` to fetch it with");
        }

        let _lock = self.lock()?;
        // Another task may have fetched it while this one waited.
        if !tree.is_dir() {
            eprintln!("xtask: fetching {name} into {}", tree.display());
            let scratch = self.folder.join(".partial");
            empty_folder(&scratch)?;
            create(&scratch, &scratch.join("tree"))?;
            fs::rename(scratch.join("tree"), &tree)?;
            fs::remove_dir_all(&scratch)?;
        }
        Ok(tree)
    }

    fn lock(&self) -> Result<File> {
        let lock = fs::create_dir_all(&self.folder).and_then(|()| File::create(self.folder.join(".lock")));
        lock.and_then(|file| file.lock().map(|()| file)).with_context(|| format!("locking {}", self.folder.display()))
    }

    fn unpack_debian(&self, packages: &[&str], bare: &[&str], archives: &Path, tree: &Path) -> Result<()> {
        fs::create_dir_all(archives.join("partial"))?;
        if !self.apt_is_updated.get() {
            output_of(self.apt(archives)?.arg("update"))?;
            self.apt_is_updated.set(true);
        }
        let download = ["install", "--download-only", "--reinstall", "--no-install-recommends", "--yes"];
        output_of(self.apt(archives)?.args(download).args(packages))?;
        if !bare.is_empty() {
            output_of(self.apt(archives)?.arg("download").args(bare).current_dir(archives))?;
        }
        // A C library works only with the dynamic loader that it was built with, so the system's stays in use.
        for archive in entries(archives, |name| name.ends_with(".deb") && !name.starts_with("libc6_")) {
            output_of(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(tree))?;
        }
        Ok(())
    }

    /// `apt-get` with the system's sources and list of what is installed, but with its own indexes and cache, and
    /// without the hooks that would write to the system's.
    fn apt(&self, archives: &Path) -> Result<Command> {
        let state = self.folder.join(".apt");
        fs::create_dir_all(state.join("lists/partial"))?;
        let settings = state.join("apt.conf");
        let (state, archives) = (state.display(), archives.display());
        let text = format!(
            r#"#clear APT::Update;
            Dir::State::lists "{state}/lists";
            Dir::Cache "{state}";
            Dir::Cache::archives "{archives}";
            Debug::NoLocking "true";
            Acquire::Languages "none";
            Acquire::Retries "3";
            "#
        );
        fs::write(&settings, text)?;
        let mut command = Command::new("apt-get");
        command.arg("--quiet").arg("--config-file").arg(settings);
        Ok(command)
    }
}

/// Creates `folder`, and removes whatever an earlier run left in it.
pub fn empty_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("removing {}", folder.display()))?;
    }
    fs::create_dir_all(folder).with_context(|| format!("creating {}", folder.display()))
}

/// The folders of shared libraries in an unpacked tree: Debian's `lib/ARCH-linux-gnu`, or conda's `lib`.
pub fn library_folders(tree: &Path) -> Vec<PathBuf> {
    if tree.join("conda-meta").is_dir() {
        return vec![tree.join("lib")];
    }
    ["usr/lib", "lib"].iter().flat_map(|lib| entries(&tree.join(lib), |name| name.contains("-linux-"))).collect()
}

/// The paths in `folder` whose names pass `wanted`, sorted. A folder that cannot be read has none.
pub fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = all.filter(|e| e.file_name().to_str().is_some_and(&wanted)).map(|e| e.path()).collect();
    paths.sort();
    paths
}
