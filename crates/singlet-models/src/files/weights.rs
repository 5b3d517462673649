//! A model's weights, in one safetensors file or in the shards that an index names.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use serde::Deserialize;
use singlet::nn::{Linear, Module};
use singlet::safetensors::Reader;
use singlet::{DType, Device, Tensor, Variable};

use super::{Adapter, CONFIG, Parts, Pretrained, Source, WEIGHTS, WEIGHTS_INDEX, is_file_name};
use crate::error::{Error, Result, quoted};

const MAX_SHARDS: usize = 1000;

/// Reads each weight when it is asked for, so that a model is built straight from its file. An adapter is
/// merged in on the way.
pub(crate) struct Weights<'a> {
    source: &'a Source,
    adapter: Option<&'a Adapter>,
    /// The adapter's layers and weights that nothing has asked for yet.
    unused: RefCell<BTreeSet<&'a str>>,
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
    pub fn open(files: &'a Pretrained, device: &'a Device) -> Result<Self> {
        let (source, adapter) = (&files.source, files.adapter.as_ref());
        let changed = adapter.iter().flat_map(|adapter| adapter.updates.keys().chain(adapter.replacements.keys()));
        let unused = RefCell::new(changed.map(String::as_str).collect());
        let (shards, places, parts) = Default::default();
        let mut weights = Self { source, adapter, unused, device, shards, places, parts };
        // A single file wins, as in `transformers`; but the Hub is not asked for one if the shards are already here.
        match if source.at_hand(WEIGHTS_INDEX).is_some() { source.at_hand(WEIGHTS) } else { source.find(WEIGHTS)? } {
            Some(path) => weights.add_shard(path)?,
            None => weights.add_indexed_shards()?,
        }
        Ok(weights)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.replacement(name).map(Tensor::shape).or_else(|| self.shard_of(name)?.1.shape(name))
    }

    /// The adapter's own version of the weight `name`.
    pub fn replacement(&self, name: &str) -> Option<&Tensor> {
        self.adapter?.replacements.get(name)
    }

    /// Checks that the weight `name` has the `shape` that the config implies, without reading it.
    pub fn check(&self, name: &str, shape: &[usize]) -> Result<()> {
        let found = self.shape(name).ok_or_else(|| self.error(format!("the weight `{name}` is missing")))?;
        if found == shape {
            return Ok(());
        }
        let cause = format!("`{name}` has the shape {found:?}, and the config asks for {shape:?}");
        Err(match (self.adapter, self.shard_of(name)) {
            (Some(adapter), _) if self.replacement(name).is_some() => adapter.error(cause),
            (_, Some((path, _))) => Error::model_file(path, cause),
            _ => self.error(cause),
        })
    }

    /// The weight `name` in f32, which must have the `shape` that the config implies.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        self.tensor_or_alias(name, &[], shape)
    }

    /// Like [`tensor`](Self::tensor), for a weight that the file may have under one of its `aliases` instead.
    pub fn tensor_or_alias(&self, name: &str, aliases: &[String], shape: &[usize]) -> Result<Tensor> {
        let mut names = [name].into_iter().chain(aliases.iter().map(String::as_str));
        let stored = names.find(|name| self.contains(name)).unwrap_or(name);
        self.check(stored, shape)?;
        let tensor = self.read(stored)?;
        let Some((adapter, layer)) = self.adapter.zip(name.strip_suffix(".weight")) else { return Ok(tensor) };
        self.unused.borrow_mut().remove(layer);
        match adapter.update(layer, shape, self.device)? {
            Some(update) => Ok(tensor.add(update)?),
            None => Ok(tensor),
        }
    }

    fn read(&self, name: &str) -> Result<Tensor> {
        if let Some(tensor) = self.replacement(name) {
            self.unused.borrow_mut().remove(name);
            return Ok(tensor.to_device(self.device)?);
        }
        let (path, reader) = self.shard_of(name).expect("its shape has been checked");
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
    pub fn variable_or_alias(&mut self, name: &str, aliases: &[String], shape: &[usize]) -> Result<Variable> {
        let variable = Variable::new(self.tensor_or_alias(name, aliases, shape)?);
        Ok(self.parts.add_variable(name, variable))
    }

    /// The layer `name`, or one of its `aliases`, whose weight has the `shape` `[outputs, inputs]`.
    pub fn linear(&mut self, name: &str, aliases: &[String], shape: [usize; 2], has_bias: bool) -> Result<Linear> {
        let part = |part: &str, shape: &[usize]| {
            let aliases: Vec<String> = aliases.iter().map(|alias| format!("{alias}.{part}")).collect();
            self.tensor_or_alias(&format!("{name}.{part}"), &aliases, shape).map(Variable::new)
        };
        let (weight, bias) = (part("weight", &shape)?, has_bias.then(|| part("bias", &shape[..1])).transpose()?);
        Ok(self.parts.add_linear(name, Linear::from_weights(weight, bias)))
    }

    /// Gives every floating-point variable of `module` the weight of its name. Initial values that were only recorded
    /// are never computed.
    pub fn fill(self, module: &impl Module) -> Result<()> {
        let mut state = module.state();
        for (name, tensor) in state.iter_mut().filter(|(_, tensor)| tensor.dtype().is_float()) {
            *tensor = self.tensor(name, tensor.shape())?;
        }
        module.load_state(&state)?;
        self.into_parts().map(drop)
    }

    /// Whether the weight `name` is tied to `other`: left out of the file, or written as a copy.
    pub fn is_absent_or_equal(&self, name: &str, other: &Tensor) -> Result<bool> {
        Ok(!self.contains(name) || self.tensor(name, other.shape())?.to_vec::<f32>()? == other.to_vec::<f32>()?)
    }

    /// The CRC-32 of the config and of the files of weights.
    pub fn checksum(&self) -> Result<u32> {
        let (mut hasher, mut chunk) = (crc32fast::Hasher::new(), vec![0; 1 << 20]);
        let weights = self.shards.iter().map(|(path, _)| path).chain(self.adapter.map(|adapter| &adapter.path));
        for path in [&self.source.get(CONFIG)?].into_iter().chain(weights) {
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

    /// Says that the adapter's changes to the layers whose names start with `prefix` are left out on purpose.
    pub fn discard(&self, prefix: &str) {
        self.unused.borrow_mut().retain(|name| !name.starts_with(prefix));
    }

    /// The parameters and layers that were made. All of an adapter must have found its place by now.
    pub fn into_parts(self) -> Result<Parts> {
        match self.adapter.zip(self.unused.into_inner().first()) {
            Some((adapter, name)) => Err(adapter.error(format!("the model has no place for its {}", quoted(name)))),
            None => Ok(self.parts),
        }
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

/// A broken file is bad input, while a full device is not.
pub(crate) fn blame_file(error: singlet::Error) -> Error {
    match error {
        singlet::Error::File { path, reason } => Error::model_file(&path, reason),
        other => other.into(),
    }
}
