//! A model's files, in a folder or on the Hub.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::CONFIG;
use super::hub::Hub;
use crate::error::{Error, Result};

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
        match (&source.hub, source.find(CONFIG)?) {
            (_, Some(_)) => Ok(source),
            (None, None) => Err(source.error(format!("the folder has no {CONFIG}"))),
            (Some(hub), None) if hub.is_offline() => Err(source.error(
                "there is no such folder, and no such model in the download cache\n\
                 help: check the name, or unset HF_HUB_OFFLINE",
            )),
            (Some(_), None) => Err(source.error(
                "there is no such folder, and the Hub offers no such model\n\
                 help: check the name; a private or gated model needs HF_TOKEN",
            )),
        }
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
            Some(hub) => hub.fetch(file),
            None => Ok(self.at_hand(file)),
        }
    }

    /// The path of a file that the model must have.
    pub fn get(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.ok_or_else(|| match &self.hub {
            Some(hub) if hub.is_offline() => {
                self.error(format!("{file} is not in the download cache\nhelp: unset HF_HUB_OFFLINE"))
            }
            _ => self.error(format!("it has no {file}")),
        })
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        let path = self.get(file)?;
        let text = std::fs::read_to_string(&path).map_err(|error| Error::model_file(&path, error))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| Error::model_file(&path, error))
    }

    /// Reads a file that the model may lack.
    pub fn optional_json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        match self.find(file) {
            Ok(found) => found.map(|_| self.json(file)).transpose(),
            // A model that is in the cache must load without a connection.
            Err(Error::Download { cause, .. }) => {
                tracing::warn!("could not ask the Hub for {file}, so going on without it: {cause}");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        Error::Model { location: format!("the model `{}`", self.name.display()), cause: cause.to_string() }
    }
}
