//! Saving a model so that a failure leaves the folder as it was.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;
use serde_json::Value;
use singlet::Variable;

use super::{CONFIG, WEIGHTS, WEIGHTS_INDEX};
use crate::error::{Error, Result};

/// A folder that a model can be saved in. Make it before training, to learn of a problem while that costs nothing.
#[derive(Debug)]
pub struct Destination {
    folder: PathBuf,
}

impl Destination {
    /// Creates `folder` if need be, and checks that it is writable and holds no model.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        match [WEIGHTS, WEIGHTS_INDEX, CONFIG].into_iter().find(|file| folder.join(file).exists()) {
            Some(file) => Err(Error::Request(format!(
                "{} already holds a model ({file})\nhelp: choose another folder, or pass --overwrite",
                folder.display()
            ))),
            None => Self::overwriting(folder),
        }
    }

    /// Like [`new`](Self::new), but saving replaces a model that is there. Other files are left alone.
    pub fn overwriting(folder: impl AsRef<Path>) -> Result<Self> {
        let destination = Self { folder: folder.as_ref().to_owned() };
        destination.stage().map_err(|error| Error::Request(error.to_string()))?;
        Ok(destination)
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn stage(&self) -> Result<Staging<'_>> {
        static SAVES: AtomicUsize = AtomicUsize::new(0);
        let name = format!(".saving-{}-{}", std::process::id(), SAVES.fetch_add(1, Ordering::Relaxed));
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

    pub fn write_weights(&mut self, parameters: &[(String, Variable)]) -> Result<()> {
        self.files.push(WEIGHTS);
        let tensors = parameters.iter().map(|(name, variable)| (name.clone(), variable.value()));
        singlet::safetensors::save(self.scratch.join(WEIGHTS), tensors).map_err(|error| self.error(WEIGHTS, error))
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
        if self.folder.join(CONFIG).exists() && self.files.iter().filter(|file| **file != WEIGHTS).any(differs) {
            fs::remove_file(self.folder.join(CONFIG)).map_err(|error| self.error(CONFIG, error))?;
        }
        self.files.sort_by_key(|file| *file == CONFIG);
        for file in &self.files {
            fs::rename(self.scratch.join(file), self.folder.join(file)).map_err(|error| self.error(file, error))?;
        }
        Ok(())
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
