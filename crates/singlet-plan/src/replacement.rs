//! Replacing a file so that, whenever the process or the power stops, the old one or the new one is there whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

const EXTENSION: &str = ".partial";

/// A file that is being written beside the one that it will replace. Dropping it discards it.
pub struct Replacement<'a> {
    target: &'a Path,
    path: PathBuf,
    /// Locked, which tells other writers that it is not abandoned.
    pub file: File,
}

impl<'a> Replacement<'a> {
    /// Starts an empty file that will replace `target`.
    pub fn of(target: &'a Path) -> io::Result<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        remove_abandoned(target);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let path = target.with_added_extension(format!("{}-{number}{EXTENSION}", std::process::id()));
        let file = File::create(&path)?;
        // Where there are no locks, nothing counts as abandoned.
        _ = file.lock();
        Ok(Self { target, path, file })
    }

    /// Puts the file in place without waiting for the disk. A power cut can damage it, so readers must check it.
    pub fn commit_without_sync(self) -> io::Result<()> {
        fs::rename(&self.path, self.target)
    }

    /// Puts the file in place, once it is on the disk.
    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.path, self.target)?;
        // This makes the new name last. Not every system can do it, and the old file is still sound on those.
        _ = File::open(folder_of(self.target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Removes what killed writers of `target` left, which can be gigabytes each time.
fn remove_abandoned(target: &Path) {
    let prefix = format!("{}.", target.file_name().unwrap_or_default().display());
    for entry in fs::read_dir(folder_of(target)).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let writer = name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(EXTENSION)?.split_once('-'));
        let is_ours =
            writer.is_some_and(|(process, number)| [process, number].iter().all(|n| n.parse::<u64>().is_ok()));
        // An empty one may be so new that its writer has yet to lock it.
        if is_ours
            && entry.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            _ = fs::remove_file(entry.path());
        }
    }
}
