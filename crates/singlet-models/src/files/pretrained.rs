//! All that a trained model is loaded from: its own files or, for an adapter, those and its base model's.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::adapter::read_tensors;
use super::names::{foreign_files, saved_files};
use super::{
    ADAPTER_CONFIG, ADAPTER_FOLDER, Adapter, CHECKPOINT, CONFIG, SETTINGS, Source, TOKENIZER, WEIGHTS, WEIGHTS_INDEX,
};
use crate::error::{Error, Result};

/// The key in `singlet.json` that the first release did not write.
pub(crate) const VERSION_KEY: &str = "version";
/// The key in an adapter's `singlet.json` for what it changes in its base model's config, such as the labels.
pub(crate) const CONFIG_KEY: &str = "config";

pub(crate) struct Pretrained {
    /// The folder or the Hub name that has the config and the weights.
    pub base: PathBuf,
    pub source: Source,
    pub adapter: Option<Adapter>,
    adapter_source: Option<Source>,
    /// The whole of `config.json`, with the keys that only other libraries read.
    pub config: Value,
    /// `singlet.json`, or null.
    pub settings: Value,
    /// Whether to read the files as the first release did, because that is how they were read for training.
    pub is_first_release: bool,
}

impl Pretrained {
    pub fn open(name: &Path) -> Result<Self> {
        let source = Source::open(name)?;
        if source.at_hand(ADAPTER_CONFIG).is_none() {
            return Self::without_adapter(name, source);
        }
        let mut adapter = Adapter::read(&source)?;
        let has_weights = [WEIGHTS, WEIGHTS_INDEX].iter().any(|file| source.at_hand(file).is_some());
        let base = if has_weights { Some(name) } else { adapter.base.as_deref() };
        let base = base.ok_or_else(|| source.error(format!("{ADAPTER_CONFIG} has no `base_model_name_or_path`")))?;
        let base_source = Source::open(base).map_err(|error| match error {
            Error::Model { .. } => source.error(format!("it is an adapter, and needs its base model: {error}")),
            other => other,
        })?;
        let mut this = Self::without_adapter(base, base_source)?;

        if let Some(settings) = source.optional_json::<Value>(SETTINGS)? {
            for (key, value) in settings[CONFIG_KEY].as_object().into_iter().flatten() {
                this.config[key] = value.clone();
            }
            (this.settings, this.is_first_release) = (settings, false);
        } else if let Some(merged) = first_release_around(name)? {
            // The first release kept the head and the settings only in the merged model.
            adapter.replacements.extend(read_tensors(&merged.source.get(WEIGHTS)?, |name| name.starts_with("head."))?);
            (this.config, this.settings, this.is_first_release) = (merged.config, merged.settings, true);
        }
        Ok(Self { adapter: Some(adapter), adapter_source: Some(source), ..this })
    }

    fn without_adapter(name: &Path, source: Source) -> Result<Self> {
        let config = Value::Object(source.json(CONFIG)?);
        if let Some(key) = ["quantization_config", "transformers_weights"].iter().find(|&key| is_set(&config[key])) {
            return Err(source.error(format!("in {CONFIG}, `{key}` is not supported")));
        }
        let settings: Value = source.optional_json(SETTINGS)?.unwrap_or_default();
        let is_first_release = settings.is_object() && settings[VERSION_KEY].is_null();
        Ok(Self { base: name.into(), source, adapter: None, adapter_source: None, config, settings, is_first_release })
    }

    /// The keys of `config.json` that a family reads, if `fault` finds nothing wrong with them.
    pub fn parse_config<T: DeserializeOwned>(&self, fault: impl FnOnce(&mut T) -> Option<String>) -> Result<T> {
        let mut config = self.source.json(CONFIG)?;
        fault(&mut config).map_or(Ok(config), |fault| Err(self.source.error(format!("in {CONFIG}, {fault}"))))
    }

    /// The adapter's files if `file` is among them, and otherwise the base model's.
    pub fn source_of(&self, file: &str) -> Result<&Source> {
        match &self.adapter_source {
            Some(source) if source.find(file)?.is_some() => Ok(source),
            _ => Ok(&self.source),
        }
    }

    pub fn tokenizer_source(&self) -> Result<&Source> {
        self.source_of(TOKENIZER)
    }

    /// The paths of the files that are on this machine.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for source in self.adapter_source.iter().chain([&self.source]) {
            let config = source.at_hand(CONFIG).unwrap_or_default();
            let names =
                saved_files().chain([CHECKPOINT.into()]).chain(foreign_files(config.parent().unwrap_or(&self.base)));
            paths.extend(names.filter_map(|file| source.at_hand(&file)));
        }
        paths
    }
}

/// The merged model that the first release saved around the folder `adapter`, if this is such a folder.
fn first_release_around(adapter: &Path) -> Result<Option<Pretrained>> {
    let folder = adapter.canonicalize().ok().filter(|folder| folder.ends_with(ADAPTER_FOLDER));
    let is_model = |parent: &&Path| [CONFIG, WEIGHTS, SETTINGS].iter().all(|file| parent.join(file).exists());
    let Some(parent) = folder.as_deref().and_then(Path::parent).filter(is_model) else { return Ok(None) };
    Ok(Some(Pretrained::without_adapter(parent, Source::open(parent)?)?).filter(|merged| merged.is_first_release))
}

/// Whether Python would take the value of a key as true.
pub(crate) fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(truth) => *truth,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(keys) => !keys.is_empty(),
    }
}
