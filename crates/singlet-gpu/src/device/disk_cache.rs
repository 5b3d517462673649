//! Keeps what has been learnt about an adapter from one run to the next.
//!
//! Each entry is a file that is replaced whole and starts with a checksum. One that is damaged, or cannot be read or
//! written, only has to be worked out again.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use singlet_plan::replacement::Replacement;

use crate::Adapter;

const MAX_ENTRY_BYTES: usize = 64 << 20;

/// A hash that is the same in every process.
pub fn fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// The entries of one adapter, driver and version of Singlet.
pub struct DiskCache {
    /// `None` if the user has no cache folder.
    folder: Option<PathBuf>,
}

impl DiskCache {
    /// Without a `root`, it is in the user's cache folder.
    pub fn new(root: Option<&Path>, adapter: &Adapter) -> Self {
        let root = root.map(Path::to_owned).or_else(|| Some(dirs::cache_dir()?.join("singlet")));
        let identity = fingerprint((&adapter.name, &adapter.driver, env!("CARGO_PKG_VERSION")));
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
