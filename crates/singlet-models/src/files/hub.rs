//! A model on the Hugging Face Hub, through the cache that the Python libraries use.

use std::io::IsTerminal;
use std::path::PathBuf;

use hf_hub::api::sync::{ApiBuilder, ApiError, ApiRepo};
use hf_hub::{Cache, CacheRepo};

use crate::error::{Error, Result};

pub(super) struct Hub {
    model: String,
    cache: CacheRepo,
    /// Absent under `HF_HUB_OFFLINE`.
    remote: Option<ApiRepo>,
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
            let mut builder =
                ApiBuilder::from_cache(cache.clone()).with_token(token).with_progress(std::io::stderr().is_terminal());
            if let Some(endpoint) = variable("HF_ENDPOINT") {
                builder = builder.with_endpoint(endpoint.trim_end_matches('/').into());
            }
            let api = builder.build().map_err(|error| Error::Request(format!("cannot reach the Hub: {error}")))?;
            Some(api.model(model.into()))
        };
        Ok(Self { model: model.into(), cache: cache.model(model.into()), remote })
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
        if file.ends_with(".safetensors") {
            tracing::info!("fetching {file} of {}", self.model);
        }
        match remote.download(file) {
            Ok(path) => Ok(Some(path)),
            // The Hub answers alike for a model that is private and for one that does not exist.
            Err(ApiError::RequestError(error)) if matches!(*error, ureq::Error::Status(401 | 403 | 404, _)) => Ok(None),
            Err(error) => {
                Err(Error::Download { model: self.model.clone(), file: file.into(), cause: error.to_string() })
            }
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
