//! Keeps what has been learnt about an adapter from one run to the next.
//!
//! Each entry is a file that is replaced whole and starts with a checksum. One that is damaged, or cannot be read or
//! written, only has to be worked out again.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use singlet_plan::replacement::Replacement;

use crate::Adapter;

const MAX_ENTRY_BYTES: usize = 64 << 20;

/// A hash that is the same in every process.
pub fn fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The entries of one adapter, driver, shader compiler and version of Singlet.
pub struct DiskCache {
    /// `None` if the user has no cache folder.
    folder: Option<PathBuf>,
}

impl DiskCache {
    /// Without a `root`, it is in the user's cache folder.
    pub fn new(root: Option<&Path>, adapter: &Adapter) -> Self {
        let root = root.map(Path::to_owned).or_else(|| Some(dirs::cache_dir()?.join("singlet")));
        let compiler = stamps(&compiler_files(&adapter.backend));
        let identity = fingerprint((&adapter.name, &adapter.driver, compiler, env!("CARGO_PKG_VERSION")));
        Self { folder: root.map(|root| root.join(format!("{}-{identity:016x}", adapter.backend))) }
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.folder.as_ref()?.join(name);
        path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_ENTRY_BYTES as u64)?;
        let bytes = fs::read(path).ok()?;
        let (checksum, entry) = bytes.split_first_chunk()?;
        (u64::from_le_bytes(*checksum) == fingerprint((name, entry))).then(|| entry.into())
    }

    pub fn write(&self, name: &str, entry: &[u8]) {
        let Some(folder) = &self.folder else { return };
        if let Err(error) = replace(folder, name, entry) {
            tracing::debug!("{name} is not cached in {}: {error}", folder.display());
        }
    }
}

/// Files that change with the shader compiler, where the driver's version says nothing of that.
fn compiler_files(backend: &str) -> Vec<PathBuf> {
    match backend {
        // Metal's compiler is part of the system.
        "metal" => vec!["/System/Library/CoreServices/SystemVersion.plist".into()],
        // wgpu takes DXC if Windows finds it, beside the program or on the path, and otherwise FXC.
        "dx12" => {
            let beside = env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
            let path = env::var_os("PATH").unwrap_or_default();
            let folders = beside.into_iter().chain(env::split_paths(&path));
            let wants_fxc = matches!(wgpu::Dx12Compiler::from_env(), Some(wgpu::Dx12Compiler::Fxc));
            let names = &["d3dcompiler_47.dll", "dxcompiler.dll"][..if wants_fxc { 1 } else { 2 }];
            folders.flat_map(|folder| names.iter().map(move |name| folder.join(name))).collect()
        }
        _ => Vec::new(),
    }
}

/// The size and the date of each of the files that exist.
fn stamps(files: &[PathBuf]) -> Vec<(u64, Option<SystemTime>)> {
    files.iter().filter_map(|file| file.metadata().ok()).map(|file| (file.len(), file.modified().ok())).collect()
}

fn replace(folder: &Path, name: &str, entry: &[u8]) -> io::Result<()> {
    let bytes = [&fingerprint((name, entry)).to_le_bytes(), entry].concat();
    if bytes.len() > MAX_ENTRY_BYTES {
        return fs::remove_file(folder.join(name));
    }
    fs::create_dir_all(folder)?;
    let path = folder.join(name);
    let mut replacement = Replacement::of(&path)?;
    replacement.file.write_all(&bytes)?;
    replacement.commit_without_sync()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compiler_that_appears_or_changes_changes_the_stamps() {
        let files = [env::temp_dir().join(format!("singlet-compiler-{}", std::process::id()))];
        let absent = stamps(&files);
        let [old, new] = ["old", "newer"].map(|text| fs::write(&files[0], text).map(|()| stamps(&files)).unwrap());
        fs::remove_file(&files[0]).unwrap();
        assert!(absent != old && old != new);
        assert!(compiler_files("dx12").iter().any(|file| file.ends_with("d3dcompiler_47.dll")));
    }
}
