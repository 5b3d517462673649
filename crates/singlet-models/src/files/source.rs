//! A model's files, in a folder or on the Hub.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::hub::Hub;
use super::{ADAPTER_CONFIG, BYTE_ORDER_MARK, CONFIG};
use crate::error::{Error, Result, quoted};

/// The limit on a config, a vocabulary or a shard index.
pub(super) const MAX_JSON_BYTES: u64 = 32 << 20;

/// A model has the first of these, and an adapter that is saved alone has the second.
pub(super) const CONFIGS: [&str; 2] = [CONFIG, ADAPTER_CONFIG];

pub(crate) struct Source {
    name: PathBuf,
    /// Absent when `name` is a folder.
    hub: Option<Hub>,
}

impl Source {
    /// Opens the folder called `name` or, if there is none, the model of that name on the Hub.
    pub fn open(name: &Path) -> Result<Self> {
        let hub = match name.to_str() {
            _ if name.is_dir() => None,
            _ if name.exists() => return Err(Error::model_file(name, "it is a file\nhelp: give the model's folder")),
            Some(text) if Hub::is_name(text) => Some(Hub::new(text)?),
            _ => return Err(Error::model_file(name, "there is no such folder")),
        };
        let source = Self { name: name.to_owned(), hub };
        if CONFIGS.iter().any(|config| source.at_hand(config).is_some()) {
            return Ok(source);
        }
        for config in CONFIGS {
            if source.find(config)?.is_some() {
                return Ok(source);
            }
        }
        Err(match &source.hub {
            None => source.error(format!("the folder has no {CONFIG}")),
            Some(hub) if hub.is_offline() => source.error(
                "there is no such folder, and no such model in the download cache\n\
                 help: check the name, or unset HF_HUB_OFFLINE",
            ),
            Some(_) => source.error(
                "there is no such folder, and the Hub offers no such model\n\
                 help: check the name; a private or gated model needs HF_TOKEN",
            ),
        })
    }

    /// The path of `file`, if it can be had without the network.
    pub fn at_hand(&self, file: &str) -> Option<PathBuf> {
        match &self.hub {
            Some(hub) => hub.cached(file),
            None => Some(self.name.join(file)).filter(|path| path.exists()),
        }
    }

    /// The path of `file`, if the model has one.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        match &self.hub {
            Some(hub) => hub.fetch(file, true),
            None => Ok(self.at_hand(file)),
        }
    }

    /// The path of a file that the model must have.
    pub fn get(&self, file: &str) -> Result<PathBuf> {
        let path = match &self.hub {
            Some(hub) => hub.fetch(file, false)?,
            None => self.at_hand(file),
        };
        path.ok_or_else(|| match self.is_offline() {
            true => self.error(format!("{file} is not in the download cache\nhelp: unset HF_HUB_OFFLINE")),
            false => self.error(format!("it has no {file}")),
        })
    }

    /// Whether files that are not in the cache cannot be asked for.
    pub fn is_offline(&self) -> bool {
        self.hub.as_ref().is_some_and(Hub::is_offline)
    }

    /// The path and the contents of a file that the model must have, and that is at most `limit` bytes long.
    pub fn read(&self, file: &str, limit: u64) -> Result<(PathBuf, Vec<u8>)> {
        let path = self.get(file)?;
        let contents = path.metadata().and_then(|metadata| match metadata.len() {
            // A pipe or a device might never end.
            _ if !metadata.is_file() => Err(io::Error::other("it is not a regular file")),
            size if size > limit => {
                Err(io::Error::other(format!("it has {size} bytes, and the limit is {} MiB", limit >> 20)))
            }
            _ => std::fs::read(&path),
        });
        contents.map_err(|error| Error::model_file(&path, error)).map(|contents| (path, contents))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        let (path, contents) = self.read(file, MAX_JSON_BYTES)?;
        let contents = contents.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&contents);
        serde_json::from_slice(contents).map_err(|error| Error::model_file(&path, with_its_key(&error, contents)))
    }

    /// Reads a file that the model may lack.
    pub fn optional_json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        self.find(file)?.map(|_| self.json(file)).transpose()
    }

    pub fn error(&self, reason: impl ToString) -> Error {
        Error::Model { location: format!("the model `{}`", self.name.display()), reason: reason.to_string() }
    }
}

/// Serde says where an unsuitable value ends, but not whose it is.
fn with_its_key(error: &serde_json::Error, json: &[u8]) -> String {
    let line = json.split(|&byte| byte == b'\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let before = String::from_utf8_lossy(&line[..error.column().min(line.len())]);
    let key = before.rsplit_once("\":").and_then(|(before, _)| before.rsplit_once('"'));
    match key.filter(|_| error.is_data() && !error.to_string().starts_with("missing field")) {
        Some((_, key)) => format!("{}: {error}", quoted(key)),
        None => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_needs_the_config_of_a_model_or_of_an_adapter() {
        for config in CONFIGS {
            let folder = tempfile::tempdir().unwrap();
            let error = Source::open(folder.path()).err().unwrap();
            assert!(error.to_string().contains("the folder has no config.json"), "{error}");
            std::fs::write(folder.path().join(config), "{}").unwrap();
            assert!(Source::open(folder.path()).unwrap().at_hand(config).is_some());
        }
    }
}
