//! Saving a model so that a failure leaves the folder as it was.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;
use serde_json::Value;
use singlet::Tensor;

use super::names::*;
use super::source::{CONFIGS, MAX_JSON_BYTES};
use crate::error::{Error, Result, require};

/// Starts the name of a folder of files that are still being written.
const SCRATCH: &str = ".saving-";

/// A folder that a model, and the checkpoint of its [`Run`](crate::Run), can be saved in. Make it before training, to
/// learn of a problem while that costs nothing.
#[derive(Debug)]
pub struct Destination {
    folder: PathBuf,
    resumes: bool,
    overwrites: bool,
    is_adapter_only: bool,
}

impl Destination {
    /// Creates `folder` if need be, and checks that it is writable and holds no model and no checkpoint.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let Some(file) = model_in(folder).or(folder.join(CHECKPOINT).exists().then(|| CHECKPOINT.into())) else {
            return Self::open(folder, false);
        };
        let what = if file == CHECKPOINT { "checkpoint" } else { "model" };
        let resume = if folder.join(CHECKPOINT).exists() { "pass --resume to go on with its run, " } else { "" };
        Err(Error::Request(format!(
            "{} already holds a {what} ({file})\nhelp: {resume}choose another folder, or pass --overwrite",
            folder.display()
        )))
    }

    /// Like [`new`](Self::new), but saving replaces a checkpoint that is there, and every file of a model. Other files
    /// are left alone.
    pub fn overwriting(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open(folder.as_ref(), true)
    }

    fn open(folder: &Path, overwrites: bool) -> Result<Self> {
        let destination = Self { folder: folder.to_owned(), resumes: false, overwrites, is_adapter_only: false };
        destination.stage().map_err(|error| Error::Request(error.to_string()))?;
        Ok(destination)
    }

    /// A folder whose checkpoint a run goes on from. If it has none the run starts afresh, and replaces a model that is
    /// there only if `overwrite` is true.
    pub fn resuming(folder: impl AsRef<Path>, overwrite: bool) -> Result<Self> {
        let is_free = overwrite || folder.as_ref().join(CHECKPOINT).exists();
        Ok(Self { resumes: true, ..if is_free { Self::open(folder.as_ref(), overwrite) } else { Self::new(folder) }? })
    }

    /// The same, to hold a model's [adapter](crate::Model::add_lora) alone, in place of the merged model.
    pub fn adapter_only(self) -> Self {
        Self { is_adapter_only: true, ..self }
    }

    /// The files that a run may write or remove in the folder.
    pub fn files(&self) -> Vec<PathBuf> {
        let files = saved_files().chain(self.foreign_files()).chain([CHECKPOINT.into()]);
        files.map(|file| self.folder.join(file)).collect()
    }

    /// Those of a model that another library saved here. Beside Singlet's own model, they go only on request.
    fn foreign_files(&self) -> BTreeSet<String> {
        let is_replaced = self.overwrites || !self.folder.join(SETTINGS).exists();
        if is_replaced && model_in(&self.folder).is_some() { foreign_files(&self.folder) } else { BTreeSet::new() }
    }

    /// Refuses to turn a run's merged model into a lone adapter, or the reverse, unless it may overwrite.
    pub(crate) fn require_same_form(&self) -> Result<()> {
        let (other, flag) = if self.is_adapter_only { (CONFIG, "without") } else { (ADAPTER_CONFIG, "with") };
        require(
            !self.resumes || self.overwrites || !self.folder.join(other).exists(),
            format!(
                "{} was saved {flag} --adapter-only\nhelp: go on so, or pass --overwrite too",
                self.folder.display()
            ),
        )
    }

    pub(crate) fn is_adapter_only(&self) -> bool {
        self.is_adapter_only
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
        Ok(Staging { destination: self, scratch, prefix: String::new(), files: Vec::new() })
    }
}

/// A file which shows that `folder` holds a model, or a part of one that would be read with the next.
fn model_in(folder: &Path) -> Option<String> {
    let adapter = [ADAPTER_CONFIG, ADAPTER_WEIGHTS];
    let parts = [PYTORCH_WEIGHTS, GENERATION_CONFIG, CHAT_TEMPLATE, SPECIAL_TOKENS, ADDED_TOKENS];
    let files = [WEIGHTS, WEIGHTS_INDEX, CONFIG].into_iter().chain(adapter).chain(parts).map(String::from);
    files.chain(adapter.map(|file| format!("{ADAPTER_FOLDER}/{file}"))).find(|file| folder.join(file).exists())
}

/// Files written beside their places, to be moved in together. Dropping it discards them.
pub(crate) struct Staging<'a> {
    destination: &'a Destination,
    scratch: PathBuf,
    /// The subfolder that is being written, with its slash.
    prefix: String,
    files: Vec<String>,
}

impl Staging<'_> {
    /// From now on, files go in the subfolder `name`.
    pub fn enter(&mut self, name: &str) -> Result<()> {
        self.prefix = format!("{name}/");
        fs::create_dir(self.scratch.join(name)).map_err(|error| self.error(name, error))
    }

    pub fn write(&mut self, file: &str, contents: &[u8]) -> Result<()> {
        let file = self.add(file);
        fs::write(self.scratch.join(&file), contents).map_err(|error| self.error(&file, error))
    }

    pub fn write_json(&mut self, file: &str, value: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string_pretty(value).map_err(|error| self.error(file, error))? + "\n";
        let (size, limit) = (text.len() >> 20, MAX_JSON_BYTES >> 20);
        require(
            text.len() as u64 <= MAX_JSON_BYTES,
            format!("{file} would take {size} MiB, and only {limit} can be loaded\nhelp: use fewer or shorter labels"),
        )?;
        self.write(file, text.as_bytes())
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
        self.write_tensors(WEIGHTS, weights)
    }

    pub fn write_tensors(&mut self, file: &str, tensors: BTreeMap<String, Tensor>) -> Result<()> {
        let file = self.add(file);
        singlet::safetensors::save(self.scratch.join(&file), tensors).map_err(|error| self.blame(&file, error))
    }

    fn add(&mut self, file: &str) -> String {
        let file = format!("{}{file}", self.prefix);
        self.files.push(file.clone());
        file
    }

    /// Moves the files into place, and removes what is left of an earlier model. Each move is atomic, so new weights
    /// for the same model appear all at once.
    pub fn commit(mut self) -> Result<()> {
        let folder = self.destination.path();
        for file in &self.files {
            let flushed = File::options().write(true).open(self.scratch.join(file)).and_then(|file| file.sync_all());
            flushed.map_err(|error| self.error(file, error))?;
        }
        for file in self.outdated_files() {
            fs::remove_file(folder.join(&file)).map_err(|error| self.error(&file, error))?;
            if let Some((subfolder, _)) = file.split_once('/') {
                // This fails, as it should, while anything else is in there.
                _ = fs::remove_dir(folder.join(subfolder));
            }
        }
        fs::create_dir_all(folder.join(&self.prefix)).map_err(|error| self.error(&self.prefix, error))?;
        self.files.sort_by_key(|file| CONFIGS.iter().any(|config| file.rsplit('/').next() == Some(config)));
        for file in &self.files {
            fs::rename(self.scratch.join(file), folder.join(file)).map_err(|error| self.error(file, error))?;
        }
        Ok(())
    }

    /// The files to remove, in order, before the new ones move in.
    fn outdated_files(&self) -> Vec<String> {
        let (destination, folder) = (self.destination, self.destination.path());
        if model_in(folder).is_none() {
            return Vec::new();
        }
        let differs = |file: &String| fs::read(self.scratch.join(file)).ok() != fs::read(folder.join(file)).ok();
        let is_another_model = self.files.iter().filter(|file| !file.ends_with(".safetensors")).any(differs);
        let mut files: Vec<String> = saved_files().chain(destination.foreign_files()).collect();
        files.retain(|file| !self.files.contains(file) && !CONFIGS.contains(&file.as_str()));
        // What the user has put beside the same model stays. An adapter belongs to the weights that are being replaced.
        files.retain(|file| is_another_model || destination.overwrites || file.starts_with(ADAPTER_FOLDER));
        files.retain(|file| folder.join(file).is_file());
        // Another model takes several moves. Its config goes first and the new one comes last, so that a mixture of
        // the two can never load.
        let is_replaced =
            |config: &&str| is_another_model || !files.is_empty() || !self.files.iter().any(|file| file == config);
        let configs = CONFIGS.into_iter().filter(is_replaced).filter(|config| folder.join(config).exists());
        configs.map(String::from).chain(files.iter().cloned()).collect()
    }

    fn blame(&self, file: &str, error: singlet::Error) -> Error {
        match error {
            singlet::Error::File { reason, .. } => self.error(file, reason),
            other => other.into(),
        }
    }

    fn error(&self, file: &str, cause: impl ToString) -> Error {
        Error::save(&self.destination.path().join(file), cause)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // At worst a hidden folder stays behind, which is no reason to fail a save or to hide why it failed.
        let _ = fs::remove_dir_all(&self.scratch);
    }
}
