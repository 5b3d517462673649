//! Saving a model so that a failure leaves the folder as it was.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;
use serde_json::Value;
use singlet::Tensor;
use singlet::nn::Lora;

use super::{ADAPTER, ADAPTER_FILES, CHECKPOINT, CONFIG, WEIGHTS, WEIGHTS_INDEX};
use crate::error::{Error, Result};

/// Starts the name of a folder of files that are still being written.
const SCRATCH: &str = ".saving-";

/// A folder that a model, and the checkpoint of its [`Run`](crate::Run), can be saved in. Make it before training, to
/// learn of a problem while that costs nothing.
#[derive(Debug)]
pub struct Destination {
    folder: PathBuf,
    resumes: bool,
}

impl Destination {
    /// Creates `folder` if need be, and checks that it is writable and holds no model and no checkpoint.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let mut files = [WEIGHTS, WEIGHTS_INDEX, CONFIG, CHECKPOINT].into_iter().chain(ADAPTER_FILES);
        let Some(file) = files.find(|file| folder.join(file).exists()) else {
            return Self::overwriting(folder);
        };
        let what = if file == CHECKPOINT { "checkpoint" } else { "model" };
        let resume = if folder.join(CHECKPOINT).exists() { "pass --resume to go on with its run, " } else { "" };
        Err(Error::Request(format!(
            "{} already holds a {what} ({file})\nhelp: {resume}choose another folder, or pass --overwrite",
            folder.display()
        )))
    }

    /// Like [`new`](Self::new), but saving replaces a model or a checkpoint that is there. Other files are left alone.
    pub fn overwriting(folder: impl AsRef<Path>) -> Result<Self> {
        let destination = Self { folder: folder.as_ref().to_owned(), resumes: false };
        destination.stage().map_err(|error| Error::Request(error.to_string()))?;
        Ok(destination)
    }

    /// A folder whose checkpoint a run goes on from. If it has none the run starts afresh, and replaces a model that is
    /// there only if `overwrite` is true.
    pub fn resuming(folder: impl AsRef<Path>, overwrite: bool) -> Result<Self> {
        let is_free = overwrite || folder.as_ref().join(CHECKPOINT).exists();
        Ok(Self { resumes: true, ..if is_free { Self::overwriting(folder) } else { Self::new(folder) }? })
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn resumes(&self) -> bool {
        self.resumes
    }

    pub(crate) fn checkpoint(&self) -> PathBuf {
        self.folder.join(CHECKPOINT)
    }

    /// Keeps other runs out until the result is dropped, and clears away what killed ones left. Where a folder cannot be
    /// locked it does neither.
    pub(crate) fn claim(&self) -> Result<Option<File>> {
        let Ok(lock) = File::open(&self.folder) else { return Ok(None) };
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(_)) => return Ok(None),
            Err(TryLockError::WouldBlock) => {
                let help = "help: wait for it to end, or choose another folder";
                return Err(Error::Request(format!("another run is saving in {}\n{help}", self.folder.display())));
            }
        }
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(SCRATCH) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(Some(lock))
    }

    pub(crate) fn stage(&self) -> Result<Staging<'_>> {
        static SAVES: AtomicUsize = AtomicUsize::new(0);
        let name = format!("{SCRATCH}{}-{}", std::process::id(), SAVES.fetch_add(1, Ordering::Relaxed));
        let scratch = self.folder.join(name);
        fs::create_dir_all(&scratch).map_err(|error| Error::save(&self.folder, error))?;
        Ok(Staging { folder: &self.folder, scratch, files: Vec::new() })
    }
}

/// Files written beside their places, to be moved in together. Dropping it discards them.
pub(crate) struct Staging<'a> {
    folder: &'a Path,
    scratch: PathBuf,
    files: Vec<&'static str>,
}

impl Staging<'_> {
    pub fn write(&mut self, file: &'static str, contents: &[u8]) -> Result<()> {
        self.files.push(file);
        fs::write(self.scratch.join(file), contents).map_err(|error| self.error(file, error))
    }

    pub fn write_json(&mut self, file: &'static str, value: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string_pretty(value).map_err(|error| self.error(file, error))?;
        self.write(file, (text + "\n").as_bytes())
    }

    /// Writes a config that came with a checkpoint, whose dtype no longer holds: `transformers` would load in it.
    pub fn write_config(&mut self, mut config: Value) -> Result<()> {
        for key in ["dtype", "torch_dtype"] {
            if let Some(dtype) = config.get_mut(key) {
                *dtype = "float32".into();
            }
        }
        self.write_json(CONFIG, &config)
    }

    pub fn write_weights(&mut self, weights: BTreeMap<String, Tensor>) -> Result<()> {
        self.files.push(WEIGHTS);
        singlet::safetensors::save(self.scratch.join(WEIGHTS), weights).map_err(|error| self.blame(WEIGHTS, error))
    }

    pub fn write_adapter(&mut self, lora: &Lora, base_model: &str) -> Result<()> {
        self.files.extend(ADAPTER_FILES);
        lora.save(self.scratch.join(ADAPTER), base_model).map_err(|error| self.blame(ADAPTER, error))
    }

    /// Moves the files into place. Each move is atomic, so new weights for the same model appear all at once.
    pub fn commit(mut self) -> Result<()> {
        for file in &self.files {
            let flushed = File::options().write(true).open(self.scratch.join(file)).and_then(|file| file.sync_all());
            flushed.map_err(|error| self.error(file, error))?;
        }
        // Another model takes several moves. Its config goes first and the new one comes last, so that a mixture of
        // the two can never load.
        let differs = |file: &&str| fs::read(self.scratch.join(file)).ok() != fs::read(self.folder.join(file)).ok();
        if self.folder.join(CONFIG).exists()
            && self.files.iter().filter(|file| !file.ends_with(".safetensors")).any(differs)
        {
            fs::remove_file(self.folder.join(CONFIG)).map_err(|error| self.error(CONFIG, error))?;
        }
        // An adapter that is there belongs to the weights that are being replaced.
        let adapter = self.folder.join(ADAPTER);
        if self.files.contains(&ADAPTER_FILES[0]) {
            fs::create_dir_all(adapter).map_err(|error| self.error(ADAPTER, error))?;
        } else if ADAPTER_FILES.map(|file| fs::remove_file(self.folder.join(file)).is_ok()).contains(&true) {
            _ = fs::remove_dir(adapter);
        }
        self.files.sort_by_key(|file| *file == CONFIG);
        for file in &self.files {
            fs::rename(self.scratch.join(file), self.folder.join(file)).map_err(|error| self.error(file, error))?;
        }
        Ok(())
    }

    fn blame(&self, file: &str, error: singlet::Error) -> Error {
        match error {
            singlet::Error::File { reason, .. } => self.error(file, reason),
            other => other.into(),
        }
    }

    fn error(&self, file: &str, cause: impl ToString) -> Error {
        Error::save(&self.folder.join(file), cause)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // At worst a hidden folder stays behind, which is no reason to fail a save or to hide why it failed.
        let _ = fs::remove_dir_all(&self.scratch);
    }
}
