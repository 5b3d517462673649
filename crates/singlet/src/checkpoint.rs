//! Saves a training loop in one file, from which it goes on to the same bits as if it had never stopped.
//!
//! A checkpoint holds whole tensors by name, so it does not depend on the device that wrote it. It is a safetensors
//! file with a format version and a checksum.
//!
//! ```
//! use singlet::checkpoint;
//! use singlet::nn::{Linear, Module};
//! use singlet::optim::AdamW;
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("run.singlet");
//! let model = Linear::new(4, 2, &singlet::Device::cpu())?;
//! let mut optimizer = AdamW::new(model.parameters());
//! checkpoint::Writer::new(&model, &optimizer)?.value("step", &7)?.save(&path)?;
//!
//! let saved = checkpoint::Reader::open(&path)?;
//! saved.restore(&model, &mut optimizer)?;
//! assert_eq!(saved.value::<usize>("step")?, 7);
//! # Ok::<(), singlet::Error>(())
//! ```

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::nn::Module;
use crate::optim::Optimizer;
use crate::safetensors::{self, Checksum};
use crate::{Device, DeviceOptions, Error, Result, Selection, Tensor, random};

const VERSION_KEY: &str = "singlet_checkpoint";
const VERSION: &str = "1";

const MODEL: &str = "model";
const OPTIMIZER: &str = "optimizer";
const RANDOM: &str = "random";

/// A checkpoint in the making. It holds on to the values that it was given, so save it before the next step.
#[derive(Debug)]
#[must_use]
pub struct Writer {
    groups: BTreeMap<String, BTreeMap<String, Tensor>>,
    /// As JSON.
    values: BTreeMap<String, String>,
}

impl Writer {
    /// Takes the model's parameters and buffers, the optimizer's state and this thread's random state.
    pub fn new(model: &(impl Module + ?Sized), optimizer: &(impl Optimizer + ?Sized)) -> Result<Self> {
        Self { groups: BTreeMap::new(), values: BTreeMap::new() }
            .tensors(MODEL, model.state())?
            .tensors(OPTIMIZER, optimizer.state(&model.named_parameters())?)?
            .value(RANDOM, &random::state())
    }

    /// Adds a group of tensors, such as a second optimizer's state. The names `model` and `optimizer` are taken.
    pub fn tensors(mut self, group: &str, tensors: BTreeMap<String, Tensor>) -> Result<Self> {
        if group.contains('/') {
            return Err(refuse(format!("the name of a group must not have a `/`, and `{group}` does")));
        }
        match self.groups.insert(group.into(), tensors) {
            None => Ok(self),
            Some(_) => Err(refuse(format!("there is already a group named `{group}`"))),
        }
    }

    /// Adds something small, such as the position in the data or a [`LossScaler`](crate::optim::LossScaler). It is
    /// stored as JSON, so a float that must keep every bit belongs in a tensor. The name `random` is taken.
    pub fn value(mut self, name: &str, value: &impl Serialize) -> Result<Self> {
        let json = serde_json::to_string(value).map_err(|error| refuse(format!("the value `{name}`: {error}")))?;
        match self.values.insert(name.into(), json) {
            None => Ok(self),
            Some(_) => Err(refuse(format!("there is already a value named `{name}`"))),
        }
    }

    /// Writes the file. One that is at `path` is replaced only once the new one is whole and on disk.
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        let tensors = self.groups.into_iter().flat_map(|(group, tensors)| {
            tensors.into_iter().map(move |(name, tensor)| (format!("{group}/{name}"), tensor))
        });
        let values = self.values.into_iter().map(|(name, json)| (value_key(&name), json));
        let metadata = values.chain([(VERSION_KEY.into(), VERSION.into())]);
        safetensors::write(path.as_ref(), tensors.collect(), metadata.collect(), Checksum::Appended)
    }
}

/// An open checkpoint, whose version and checksum have been checked.
#[derive(Debug)]
pub struct Reader(safetensors::Reader);

impl Reader {
    /// Opens the file at `path`, and reads it through to find any damage.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let this = Self(safetensors::Reader::open(path)?);
        match this.0.metadata(VERSION_KEY) {
            Some(VERSION) => this.0.verify_checksum().map(|()| this),
            Some(other) => Err(this.error(format!(
                "its format is version {other:.20}, and this Singlet reads version {VERSION}\nhelp: upgrade Singlet"
            ))),
            None => Err(this.error("it holds tensors, but is not a checkpoint")),
        }
    }

    /// Puts back what [`Writer::new`] took. The model may be on any device. After an error nothing has changed.
    ///
    /// The optimizer's settings, such as its learning rate, are not state: make it as it was first made.
    pub fn restore(&self, model: &(impl Module + ?Sized), optimizer: &mut (impl Optimizer + ?Sized)) -> Result<()> {
        let misfit = |error: Error| match error {
            Error::Argument { reason, .. } => self.error(format!("it is of another model or optimizer: {reason}")),
            other => other,
        };
        let (random_state, before) = (self.value(RANDOM)?, model.state());
        let device = before.values().next().map_or_else(Device::cpu, |tensor| tensor.device().clone());
        // The optimizer moves to its device what it keeps of this, which may be only a shard.
        let state = self.tensors(OPTIMIZER, &scratch_device()?)?;
        // The weights go first, since the optimizer packs them.
        model.load_state(&self.tensors(MODEL, &device)?).map_err(misfit)?;
        if let Err(error) = optimizer.load_state(&model.named_parameters(), state) {
            model.load_state(&before)?;
            return Err(misfit(error));
        }
        random::set_state(random_state);
        Ok(())
    }

    /// Reads a group of tensors onto `device`. A group that was not saved is empty.
    pub fn tensors(&self, group: &str, device: &Device) -> Result<BTreeMap<String, Tensor>> {
        let (names, prefix) = (self.0.names(), format!("{group}/"));
        let members = names.iter().filter_map(|whole| Some((whole, whole.strip_prefix(&prefix)?)));
        members.map(|(whole, name)| Ok((name.to_owned(), self.0.read(whole, device)?))).collect()
    }

    /// Reads what [`Writer::value`] was given.
    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let json = self.0.metadata(&value_key(name)).ok_or_else(|| self.error(format!("it has no value `{name}`")))?;
        serde_json::from_str(json).map_err(|error| self.error(format!("the value `{name}`: {error}")))
    }

    fn error(&self, reason: impl Display) -> Error {
        self.0.error(reason)
    }
}

/// The host, for state that is passing through. Unlike [`Device::cpu`], it frees its memory with its last tensor.
pub(crate) fn scratch_device() -> Result<Device> {
    DeviceOptions::new().device(Selection::Cpu).open()
}

fn value_key(name: &str) -> String {
    format!("value/{name}")
}

fn refuse(reason: String) -> Error {
    Tensor::refuse("checkpoint", &[], reason)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::nn::Linear;
    use crate::optim::{Adam, Sgd};

    /// Saves a layer after one step of Adam.
    fn save(path: &Path) -> Result<()> {
        let model = Linear::new(2, 1, &Device::cpu())?;
        let mut optimizer = Adam::new(model.parameters());
        optimizer.step(&model.weight.value().sum(.., false)?.backward()?)?;
        Writer::new(&model, &optimizer)?.value("step", &1)?.save(path)
    }

    #[test]
    fn a_change_to_any_byte_and_a_cut_at_any_length_are_found() -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.singlet");
        save(&path)?;
        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1 << (at % 8);
            for bytes in [&changed[..], &whole[..at]] {
                fs::write(&path, bytes).unwrap();
                assert!(matches!(Reader::open(&path), Err(Error::File { .. })), "at {at}");
            }
        }
        Ok(())
    }

    #[test]
    fn other_files_and_later_versions_are_told_apart() -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.singlet");
        for (key, message) in [("format", "not a checkpoint"), (VERSION_KEY, "its format is version 2")] {
            safetensors::save_with_metadata(&path, BTreeMap::<String, Tensor>::new(), [(key.into(), "2".into())])?;
            assert!(Reader::open(&path).unwrap_err().to_string().contains(message));
        }
        Ok(())
    }

    #[test]
    fn another_model_or_optimizer_is_refused_and_left_as_it_was() -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.singlet");
        save(&path)?;
        for (inputs, message) in [(3, "`weight` has the shape [1, 2]"), (2, "`weight.momentum_buffer` is missing")] {
            let model = Linear::new(inputs, 1, &Device::cpu())?;
            let before = model.weight.value().to_vec::<f32>()?;
            let error = Reader::open(&path)?.restore(&model, &mut Sgd::new(model.parameters()).momentum(0.9));
            assert!(error.as_ref().is_err_and(|error| error.to_string().contains(message)), "{error:?}");
            assert_eq!(model.weight.value().to_vec::<f32>()?, before);
        }
        Ok(())
    }

    #[test]
    fn a_save_clears_away_what_a_killed_one_left() -> Result<()> {
        let folder = tempfile::tempdir().unwrap();
        let [abandoned, in_use, foreign] =
            ["run.singlet.1-0.partial", "run.singlet.2-0.partial", "run.singlet.mine.partial"].map(|name| {
                fs::write(folder.path().join(name), "half").unwrap();
                folder.path().join(name)
            });
        let writer = fs::File::open(&in_use).unwrap();
        writer.lock().unwrap();
        save(&folder.path().join("run.singlet"))?;
        assert_eq!([abandoned, in_use, foreign].map(|path| path.exists()), [false, true, true]);
        Ok(())
    }
}
