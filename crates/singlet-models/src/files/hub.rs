//! A model on the Hugging Face Hub, through the cache that the Python libraries use.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hf_hub::api::sync::{ApiBuilder, ApiRepo};
use hf_hub::{Cache, CacheRepo};

use super::CONFIG;
use super::download::{Outcome, download};
use crate::error::{Error, Result};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Hub {
    model: String,
    cache: Arc<CacheRepo>,
    /// Absent under `HF_HUB_OFFLINE`.
    remote: Option<Arc<ApiRepo>>,
    /// How long the server may be silent.
    patience: Duration,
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
        let token = variable("HF_TOKEN").or_else(|| Cache::new(home.join("hub")).token());
        let cache = Cache::new(variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from));

        let offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "true", "yes"].contains(&value.to_lowercase().as_str()));
        let remote = if offline {
            None
        } else {
            let mut builder = ApiBuilder::from_cache(cache.clone()).with_token(token);
            if let Some(endpoint) = variable("HF_ENDPOINT") {
                builder = builder.with_endpoint(endpoint.trim_end_matches('/').into());
            }
            let api = builder.build().map_err(|error| Error::Request(format!("cannot reach the Hub: {error}")))?;
            Some(Arc::new(api.model(model.into())))
        };
        Ok(Self { model: model.into(), cache: Arc::new(cache.model(model.into())), remote, patience: patience()? })
    }

    pub fn is_offline(&self) -> bool {
        self.remote.is_none()
    }

    pub fn cached(&self, file: &str) -> Option<PathBuf> {
        self.cache.get(file)
    }

    /// The file's path in the cache, after downloading it if need be, or `None` if the Hub does not offer it.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let (None, Some(remote)) = (self.cached(file), &self.remote) else { return Ok(self.cached(file)) };
        let absence_mark = self.absence_mark(file);
        if absence_mark.as_ref().is_some_and(|mark| mark.exists()) {
            return Ok(None);
        }
        if file.ends_with(".safetensors") {
            tracing::info!("fetching {file} of {}", self.model);
        }
        let (cache, name) = (self.cache.clone(), file.to_owned());
        match download(remote, file, self.patience, move || cache.get(&name)) {
            Ok(Outcome::Fetched(path)) => Ok(Some(path)),
            Ok(Outcome::Refused) => Ok(None),
            Ok(Outcome::Absent) => {
                // Without the mark the Hub is only asked again.
                if let Some((folder, mark)) = absence_mark.as_ref().and_then(|mark| Some((mark.parent()?, mark))) {
                    _ = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(mark, ""));
                }
                Ok(None)
            }
            Err(reason) => Err(Error::Download { model: self.model.clone(), file: file.into(), reason }),
        }
    }

    /// Where the cache records that its revision has no `file`, so that a cached model loads without the network.
    fn absence_mark(&self, file: &str) -> Option<PathBuf> {
        let config = self.cached(CONFIG)?;
        let (revision, model) = (config.parent()?.file_name()?, config.ancestors().nth(3)?);
        Some(model.join(".no_exist").join(revision).join(file))
    }
}

fn patience() -> Result<Duration> {
    let Some(text) = variable("HF_HUB_DOWNLOAD_TIMEOUT") else { return Ok(DEFAULT_PATIENCE) };
    let patience = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let refuse =
        || Error::Request(format!("HF_HUB_DOWNLOAD_TIMEOUT must be a number of seconds above 0, not `{text}`"));
    patience.filter(|patience| !patience.is_zero()).ok_or_else(refuse)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
