//! A model's weights, in one safetensors file or in the shards that an index names.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use singlet::safetensors::Reader;
use singlet::{DType, Device, Tensor, Variable};

use super::{Source, WEIGHTS, WEIGHTS_INDEX};
use crate::error::{Error, Result};

/// Reads each weight when it is asked for, so that a model is built straight from its file.
pub(crate) struct Weights<'a> {
    source: &'a Source,
    device: &'a Device,
    shards: Vec<(PathBuf, Reader)>,
    variables: Vec<(String, Variable)>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: HashMap<String, String>,
}

impl<'a> Weights<'a> {
    pub fn open(source: &'a Source, device: &'a Device) -> Result<Self> {
        let open = |path: PathBuf| Reader::open(&path).map(|reader| (path, reader)).map_err(blame_file);
        let shards = shard_paths(source)?.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self { source, device, shards, variables: Vec::new() })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.shard_of(name).is_some()
    }

    /// The weight `name` in f32, which must have the `shape` that the config implies.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let (path, reader) =
            self.shard_of(name).ok_or_else(|| self.error(format!("the weight `{name}` is missing")))?;
        let tensor = reader.read(name, self.device).map_err(blame_file)?;
        if tensor.shape() != shape {
            let cause = format!("`{name}` has the shape {:?}, and the config asks for {shape:?}", tensor.shape());
            return Err(Error::model_file(path, cause));
        }
        if !tensor.dtype().is_float() {
            return Err(Error::model_file(
                path,
                format!("`{name}` is {}, and a weight must be a float", tensor.dtype()),
            ));
        }
        Ok(tensor.cast(DType::F32))
    }

    /// The weight `name` as a parameter of the model.
    pub fn variable(&mut self, name: impl AsRef<str>, shape: &[usize]) -> Result<Variable> {
        self.variable_or_alias(name.as_ref(), &[], shape)
    }

    /// Like [`variable`](Self::variable), for a weight that the file may have under one of its `aliases` instead.
    pub fn variable_or_alias(&mut self, name: &str, aliases: &[&str], shape: &[usize]) -> Result<Variable> {
        let stored = std::iter::once(&name).chain(aliases).find(|name| self.contains(name)).unwrap_or(&name);
        let variable = Variable::new(self.tensor(stored, shape)?);
        self.variables.push((name.into(), variable.clone()));
        Ok(variable)
    }

    /// Whether the weight `name` is tied to `other`: left out of the file, or written as a copy.
    pub fn is_absent_or_equal(&self, name: &str, other: &Tensor) -> Result<bool> {
        Ok(!self.contains(name) || self.tensor(name, other.shape())?.to_vec::<f32>()? == other.to_vec::<f32>()?)
    }

    /// The parameters that were made, in order.
    pub fn into_variables(self) -> Vec<(String, Variable)> {
        self.variables
    }

    pub fn error(&self, cause: String) -> Error {
        match self.shards.as_slice() {
            [(path, _)] => Error::model_file(path, cause),
            _ => self.source.error(cause),
        }
    }

    fn shard_of(&self, name: &str) -> Option<&(PathBuf, Reader)> {
        self.shards.iter().find(|(_, reader)| reader.shape(name).is_some())
    }
}

fn shard_paths(source: &Source) -> Result<Vec<PathBuf>> {
    // A single file wins, as in `transformers`; but the Hub is not asked for one if the shards are already here.
    let single =
        if source.at_hand(WEIGHTS_INDEX).is_some() { source.at_hand(WEIGHTS) } else { source.find(WEIGHTS)? };
    if let Some(path) = single {
        return Ok(vec![path]);
    }
    if source.find(WEIGHTS_INDEX)?.is_none() {
        return Err(source.error(format!(
            "found neither {WEIGHTS} nor {WEIGHTS_INDEX}\nhelp: only weights in the safetensors format can be read"
        )));
    }
    let files: BTreeSet<String> = source.json::<Index>(WEIGHTS_INDEX)?.weight_map.into_values().collect();
    let is_inside = |file: &str| {
        Path::new(file).components().all(|part| matches!(part, Component::Normal(_)))
            && !file.contains(['\\', '%', '?', '#'])
    };
    if let Some(file) = files.iter().find(|file| !is_inside(file)) {
        return Err(
            source.error(format!("{WEIGHTS_INDEX} names `{file}`, which is not a file inside the model's folder"))
        );
    }
    files.iter().map(|file| source.get(file)).collect()
}

/// A broken file is bad input, while a full device is not.
fn blame_file(error: singlet::Error) -> Error {
    match error {
        singlet::Error::File { path, reason } => Error::model_file(&path, reason),
        other => other.into(),
    }
}
