//! A model on the Hugging Face Hub, at one commit, through the cache that the Python libraries use.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

#[cfg(feature = "hub")]
use super::download::Client;
use super::source::CONFIGS;
use crate::error::{Error, Result};

/// The folder of marks for files that a commit does not have. Python's client keeps it too.
const ABSENT: &str = ".no_exist";
/// The folder of marks for files whose download failed, so that no later run takes them for absent.
const FAILED: &str = ".failed";

/// Why a file did not come.
#[derive(Clone)]
#[cfg_attr(not(feature = "hub"), expect(dead_code))]
pub(super) enum Failure {
    Absent,
    /// The Hub answers alike for a model that is private and for one that does not exist.
    Refused(String),
    /// It is not known whether the file exists.
    Unanswered(String),
    /// The file exists, and its transfer failed.
    Interrupted(String),
}

pub(super) struct Hub {
    model: String,
    /// The model's folder in the cache.
    folder: PathBuf,
    lock_file: PathBuf,
    /// The commit in the cache, or else that of the Hub's first answer.
    commit: OnceLock<String>,
    /// Whether the weights were in the cache from the start.
    was_cached: bool,
    /// Set once the Hub has failed to answer for a cached model, so that it is not waited for again.
    outage: OnceLock<String>,
    is_offline: bool,
    #[cfg(feature = "hub")]
    client: Client,
}

impl Hub {
    /// Whether `name` has the form `model` or `owner/model`.
    pub fn is_name(name: &str) -> bool {
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        name.split('/').count() <= 2 && name.split('/').all(is_part)
    }

    pub fn new(model: &str) -> Result<Self> {
        let home = variable("HF_HOME")
            .map(PathBuf::from)
            .or_else(|| variable("XDG_CACHE_HOME").map(|cache| PathBuf::from(cache).join("huggingface")))
            .or_else(|| std::env::home_dir().map(|home| home.join(".cache").join("huggingface")))
            .ok_or_else(|| Error::Request("there is no home folder to keep downloads in\nhelp: set HF_HOME".into()))?;
        let cache = variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from);
        let folder_name = format!("models--{}", model.replace('/', "--"));
        let mut hub = Self {
            model: model.into(),
            folder: cache.join(&folder_name),
            lock_file: cache.join(".locks").join(&folder_name).join("singlet.lock"),
            commit: OnceLock::new(),
            was_cached: false,
            outage: OnceLock::new(),
            is_offline: is_on("HF_HUB_OFFLINE"),
            #[cfg(feature = "hub")]
            client: Client::new(model, &home, &cache)?,
        };
        hub.was_cached = hub.commit().is_some_and(|commit| has_weights(&hub.snapshot(commit)));
        Ok(hub)
    }

    pub fn is_offline(&self) -> bool {
        self.is_offline
    }

    pub fn cached(&self, file: &str) -> Option<PathBuf> {
        let path = self.snapshot(self.commit()?).join(file);
        path.exists().then_some(path)
    }

    /// The file's path in the cache, after downloading it if need be, or `None` if the model has no such file.
    ///
    /// A cached model must load without a connection, so it goes without an optional file that the Hub cannot be asked
    /// about, with a warning. Every other failure is an error.
    pub fn fetch(&self, file: &str, is_optional: bool) -> Result<Option<PathBuf>> {
        if let Some(path) = self.cached(file) {
            return Ok(Some(path));
        }
        if self.is_marked(ABSENT, file) {
            return Ok(None);
        }
        let failed_before = self.is_marked(FAILED, file);
        if self.is_offline && failed_before {
            let reason = format!("the download of {file} failed in an earlier run\nhelp: unset HF_HUB_OFFLINE");
            return Err(Error::Model { location: format!("the model `{}`", self.model), reason });
        }
        if self.is_offline {
            return Ok(None);
        }
        let can_go_without = is_optional && self.was_cached && !failed_before;
        match self.download_once(file) {
            Ok(path) => Ok(Some(path)),
            Err(Failure::Absent) => {
                self.mark(ABSENT, file);
                Ok(None)
            }
            Err(Failure::Refused(_)) if self.commit().is_none() => Ok(None),
            Err(Failure::Refused(reason) | Failure::Unanswered(reason)) if can_go_without => {
                let cause = if self.outage.set(reason.clone()).is_ok() { format!(": {reason}") } else { String::new() };
                tracing::warn!("could not ask the Hub for {file}, so going on without it{cause}");
                Ok(None)
            }
            Err(Failure::Refused(reason) | Failure::Unanswered(reason) | Failure::Interrupted(reason)) => {
                self.mark(FAILED, file);
                Err(Error::Download { model: self.model.clone(), file: file.into(), reason })
            }
        }
    }

    /// Downloads `file`, unless another process is doing so.
    fn download_once(&self, file: &str) -> Result<PathBuf, Failure> {
        if let Some(reason) = self.outage.get() {
            return Err(Failure::Unanswered(reason.clone()));
        }
        let _lock = self.lock();
        if let Some(path) = self.cached(file) {
            return Ok(path);
        }
        let path = self.download(file)?;
        match self.cached(file) {
            Some(expected) if expected == path => Ok(path),
            _ => Err(Failure::Interrupted("the server sent it from another commit than the other files".into())),
        }
    }

    #[cfg(feature = "hub")]
    fn download(&self, file: &str) -> Result<PathBuf, Failure> {
        self.client.download(file, self.commit())
    }

    #[cfg(not(feature = "hub"))]
    fn download(&self, _: &str) -> Result<PathBuf, Failure> {
        Err(Failure::Unanswered("`singlet-models` was built without its `hub` feature".into()))
    }

    /// The client has a lock of its own, but on getting it downloads the file again. Where the cache cannot be locked,
    /// that waste is all that is risked.
    fn lock(&self) -> Option<File> {
        let lock = create(&self.lock_file)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            tracing::info!("waiting for another process that is downloading {}", self.model);
            lock.lock().ok()?;
        }
        Some(lock)
    }

    fn commit(&self) -> Option<&str> {
        if let Some(commit) = self.commit.get() {
            return Some(commit);
        }
        let main = fs::read_to_string(self.folder.join("refs").join("main")).ok()?;
        let snapshot = self.snapshot(main.trim());
        if !CONFIGS.iter().any(|config| snapshot.join(config).exists()) {
            return None;
        }
        Some(self.commit.get_or_init(|| main.trim().into()))
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    fn is_marked(&self, marks: &str, file: &str) -> bool {
        self.commit().is_some_and(|commit| self.folder.join(marks).join(commit).join(file).exists())
    }

    /// The cache may be read-only. The Hub is then asked again next time.
    fn mark(&self, marks: &str, file: &str) {
        if let Some(commit) = self.commit() {
            create(&self.folder.join(marks).join(commit).join(file));
        }
    }
}

fn has_weights(snapshot: &Path) -> bool {
    let mut files = fs::read_dir(snapshot).into_iter().flatten().flatten();
    files.any(|file| file.file_name().to_string_lossy().ends_with(".safetensors"))
}

fn create(path: &Path) -> Option<File> {
    fs::create_dir_all(path.parent()?).ok()?;
    File::create(path).ok()
}

/// An environment variable that is set and not blank.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "true", "yes"].contains(&value.to_lowercase().as_str()))
}
