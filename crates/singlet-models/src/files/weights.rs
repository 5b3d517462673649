//! A model's weights, in one safetensors file or in the shards that an index names.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use serde::Deserialize;
use singlet::nn::{Linear, Module};
use singlet::safetensors::Reader;
use singlet::{DType, Device, Tensor, Variable};

use super::{CONFIG, Parts, Source, WEIGHTS, WEIGHTS_INDEX};
use crate::error::{Error, Result, quoted};

const MAX_SHARDS: usize = 1000;

/// Reads each weight when it is asked for, so that a model is built straight from its file.
pub(crate) struct Weights<'a> {
    source: &'a Source,
    device: &'a Device,
    shards: Vec<(PathBuf, Reader)>,
    /// Which of the `shards` has each weight.
    places: HashMap<String, usize>,
    parts: Parts,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl<'a> Weights<'a> {
    pub fn open(source: &'a Source, device: &'a Device) -> Result<Self> {
        let mut weights = Self { source, device, shards: Vec::new(), places: HashMap::new(), parts: Parts::default() };
        // A single file wins, as in `transformers`; but the Hub is not asked for one if the shards are already here.
        match if source.at_hand(WEIGHTS_INDEX).is_some() { source.at_hand(WEIGHTS) } else { source.find(WEIGHTS)? } {
            Some(path) => weights.add_shard(path)?,
            None => weights.add_indexed_shards()?,
        }
        Ok(weights)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.shard_of(name).is_some()
    }

    /// Checks that the weight `name` has the `shape` that the config implies, without reading it.
    pub fn check(&self, name: &str, shape: &[usize]) -> Result<&(PathBuf, Reader)> {
        let shard = self.shard_of(name).ok_or_else(|| self.error(format!("the weight `{name}` is missing")))?;
        match shard.1.shape(name).unwrap_or_default() {
            found if found == shape => Ok(shard),
            found => Err(Error::model_file(
                &shard.0,
                format!("`{name}` has the shape {found:?}, and the config asks for {shape:?}"),
            )),
        }
    }

    /// The weight `name` in f32, which must have the `shape` that the config implies.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let (path, reader) = self.check(name, shape)?;
        let tensor = reader.read(name, self.device).map_err(blame_file)?;
        if !tensor.dtype().is_float() {
            let cause = format!("`{name}` is {}, and a weight must be a float", tensor.dtype());
            return Err(Error::model_file(path, cause));
        }
        Ok(tensor.cast(DType::F32))
    }

    /// The weight `name` as a parameter of the model.
    pub fn variable(&mut self, name: impl AsRef<str>, shape: &[usize]) -> Result<Variable> {
        self.variable_or_alias(name.as_ref(), &[], shape)
    }

    /// Like [`variable`](Self::variable), for a weight that the file may have under one of its `aliases` instead.
    pub fn variable_or_alias(&mut self, name: &str, aliases: &[&str], shape: &[usize]) -> Result<Variable> {
        let variable = self.read_any(name, aliases, "", shape)?;
        Ok(self.parts.add_variable(name, variable))
    }

    /// The layer `name`, or one of its `aliases`, whose weight has the `shape` `[outputs, inputs]`.
    pub fn linear(&mut self, name: &str, aliases: &[&str], shape: [usize; 2], has_bias: bool) -> Result<Linear> {
        let weight = self.read_any(name, aliases, ".weight", &shape)?;
        let bias = has_bias.then(|| self.read_any(name, aliases, ".bias", &shape[..1])).transpose()?;
        Ok(self.parts.add_linear(name, Linear::from_weights(weight, bias)))
    }

    fn read_any(&self, name: &str, aliases: &[&str], suffix: &str, shape: &[usize]) -> Result<Variable> {
        let names: Vec<String> = [name].iter().chain(aliases).map(|name| format!("{name}{suffix}")).collect();
        let stored = names.iter().find(|name| self.contains(name)).unwrap_or(&names[0]);
        Ok(Variable::new(self.tensor(stored, shape)?))
    }

    /// Gives every floating-point variable of `module` the weight of its name. Initial values that were only recorded
    /// are never computed.
    pub fn fill(&self, module: &impl Module) -> Result<()> {
        let mut state = module.state();
        for (name, tensor) in state.iter_mut().filter(|(_, tensor)| tensor.dtype().is_float()) {
            *tensor = self.tensor(name, tensor.shape())?;
        }
        Ok(module.load_state(&state)?)
    }

    /// Whether the weight `name` is tied to `other`: left out of the file, or written as a copy.
    pub fn is_absent_or_equal(&self, name: &str, other: &Tensor) -> Result<bool> {
        Ok(!self.contains(name) || self.tensor(name, other.shape())?.to_vec::<f32>()? == other.to_vec::<f32>()?)
    }

    /// The CRC-32 of the config and of the files of weights.
    pub fn checksum(&self) -> Result<u32> {
        let (mut hasher, mut chunk) = (crc32fast::Hasher::new(), vec![0; 1 << 20]);
        for path in [&self.source.get(CONFIG)?].into_iter().chain(self.shards.iter().map(|(path, _)| path)) {
            let mut add = |mut file: File| -> io::Result<()> {
                while let length @ 1.. = file.read(&mut chunk)? {
                    hasher.update(&chunk[..length]);
                }
                Ok(())
            };
            File::open(path).and_then(&mut add).map_err(|error| Error::model_file(path, error))?;
        }
        Ok(hasher.finalize())
    }

    /// The parameters and layers that were made.
    pub fn into_parts(self) -> Parts {
        self.parts
    }

    pub fn error(&self, cause: String) -> Error {
        match self.shards.as_slice() {
            [(path, _)] => Error::model_file(path, cause),
            _ => self.source.error(cause),
        }
    }

    fn shard_of(&self, name: &str) -> Option<&(PathBuf, Reader)> {
        self.places.get(name).map(|&at| &self.shards[at])
    }

    fn add_shard(&mut self, path: PathBuf) -> Result<()> {
        let reader = Reader::open(&path).map_err(blame_file)?;
        for name in reader.names() {
            if let Some((other, _)) = self.shard_of(&name) {
                return Err(Error::model_file(&path, format!("{} is also in {}", quoted(name), other.display())));
            }
            self.places.insert(name, self.shards.len());
        }
        self.shards.push((path, reader));
        Ok(())
    }

    fn add_indexed_shards(&mut self) -> Result<()> {
        let source = self.source;
        let index = source.find(WEIGHTS_INDEX)?.ok_or_else(|| {
            let help = match source.is_offline() {
                true => "unset HF_HUB_OFFLINE, to download them",
                false => "only weights in the safetensors format can be read",
            };
            source.error(format!("found neither {WEIGHTS} nor {WEIGHTS_INDEX}\nhelp: {help}"))
        })?;
        let refuse = |cause: String| Err(Error::model_file(&index, cause));
        let Index { weight_map } = source.json(WEIGHTS_INDEX)?;
        let files: BTreeSet<&String> = weight_map.values().collect();
        if !(1..=MAX_SHARDS).contains(&files.len()) {
            return refuse(format!("it names {} shards, and a model has from 1 to {MAX_SHARDS}", files.len()));
        }
        if let Some(file) = files.iter().find(|file| !is_file_name(file)) {
            return refuse(format!("it names {}, which is not a file inside the model's folder", quoted(file)));
        }
        files.iter().try_for_each(|file| self.add_shard(source.get(file)?))?;
        match weight_map.iter().find(|(name, file)| !self.shard_of(name).is_some_and(|(path, _)| path.ends_with(file)))
        {
            Some((name, file)) => refuse(format!("it puts {} in {file}, which has no such weight", quoted(name))),
            None => Ok(()),
        }
    }
}

/// Whether `text` names a file and no folder, on any system and as part of a URL.
fn is_file_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(|c: char| c.is_control() || "/\\:%?#".contains(c))
}

/// A broken file is bad input, while a full device is not.
pub(crate) fn blame_file(error: singlet::Error) -> Error {
    match error {
        singlet::Error::File { path, reason } => Error::model_file(&path, reason),
        other => other.into(),
    }
}
