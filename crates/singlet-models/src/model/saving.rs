//! Saving a model in the files that `transformers` and PEFT read.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};
use singlet::nn::Module;
use singlet::{DType, Device, Tensor};

use super::{Model, Origin};
use crate::error::{Error, Result, quoted, require};
use crate::files::{ADAPTER_FOLDER, CONFIG_KEY, Destination, Pretrained, SETTINGS, Staging, VERSION_KEY, Weights};

/// The version of `singlet.json`. That of the first release has no number.
const VERSION: u32 = 2;

impl Model {
    /// Saves the weights, configuration and tokenizer. `transformers` can load a saved T5, Llama or encoder.
    ///
    /// [Adapters](Self::add_lora) are merged into the saved weights, and also written for PEFT in the folder `adapter`.
    /// Weights that are not finite are an error, and then nothing is saved.
    pub fn save(&self, destination: &Destination) -> Result<()> {
        self.require_base_kept(destination)?;
        let mut folder = destination.stage()?;
        if destination.is_adapter_only() {
            self.write_adapter(&mut folder)?;
            return folder.commit();
        }
        folder.write_weights(self.weights_to_save()?)?;
        self.architecture.write_config(&mut folder)?;
        self.write_settings(&mut folder, None)?;
        if self.lora.is_some() {
            folder.enter(ADAPTER_FOLDER)?;
            self.write_adapter(&mut folder)?;
        }
        folder.commit()
    }

    /// The weights as they are saved. It is an error if any is not finite.
    fn weights_to_save(&self) -> Result<BTreeMap<String, Tensor>> {
        let state = self.lora.as_ref().map_or_else(|| Ok(self.state()), |(_, lora)| lora.merged_state(self))?;
        let weights = self.architecture.export(state)?;
        require_finite(&weights)?;
        Ok(weights)
    }

    /// Refuses weights that are not finite, or whose saved form would not be. It does not merge adapters.
    pub(crate) fn require_finite(&self) -> Result<()> {
        require_finite(&self.architecture.export(self.state())?)
    }

    /// Writes all that says how texts are read and generated. An adapter has its changes to the `config` there too.
    pub(super) fn write_settings(&self, folder: &mut Staging, config: Option<Map<String, Value>>) -> Result<()> {
        let mut settings = json!(self.preprocessing);
        settings[VERSION_KEY] = VERSION.into();
        if let Some(config) = config {
            settings[CONFIG_KEY] = config.into();
        }
        folder.write_json(SETTINGS, &settings)?;
        self.architecture.write_text_files(folder, &self.preprocessing)
    }

    /// Refuses now, before any training, what [`save`](Self::save) would refuse after it.
    pub(crate) fn check_savable(&self, destination: &Destination) -> Result<()> {
        self.require_base_kept(destination)?;
        destination.require_same_form()?;
        require(
            self.lora.is_some() || !destination.is_adapter_only(),
            "there is no adapter to save alone\nhelp: pass --lora",
        )?;
        match destination.stage().and_then(|mut folder| self.architecture.write_config(&mut folder)) {
            // The disk may have room by then.
            Err(Error::Save { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// An adapter is of no use without the weights that it was trained beside.
    fn require_base_kept(&self, destination: &Destination) -> Result<()> {
        let replaces_base = matches!(&self.origin, Origin::Files { base, .. } if is_same(base, destination.path()));
        require(
            self.lora.is_none() || !replaces_base,
            "saving there would replace the model that the adapters belong to\nhelp: choose another folder",
        )
    }

    /// A checksum of the files that it was loaded from, unless saving in `destination` replaces them.
    pub(crate) fn checksum_of_files(&self, destination: &Destination) -> Result<Option<u32>> {
        let Origin::Files { name, .. } = &self.origin else { return Ok(None) };
        if is_same(name, destination.path()) || is_same(name, &destination.path().join(ADAPTER_FOLDER)) {
            return Ok(None);
        }
        Weights::open(&Pretrained::open(name)?, &Device::cpu())?.checksum().map(Some)
    }
}

fn is_same(folder: &Path, other: &Path) -> bool {
    folder.canonicalize().is_ok_and(|folder| other.canonicalize().is_ok_and(|other| folder == other))
}

/// A finite gradient can still make an infinite weight, if the learning rate is large enough.
pub(super) fn require_finite(weights: &BTreeMap<String, Tensor>) -> Result<()> {
    let floats = || weights.iter().filter(|(_, weight)| weight.dtype().is_float());
    let count = |weight: &Tensor| weight.isfinite()?.logical_not()?.cast(DType::F32).sum(.., false);
    let counts = floats().map(|(_, weight)| count(weight)).collect::<singlet::Result<Vec<Tensor>>>()?;
    Tensor::materialize(&Vec::from_iter(&counts))?;
    for ((name, _), count) in floats().zip(counts) {
        if count.item::<f32>()? > 0.0 {
            let help = "help: lower the learning rate";
            return Err(Error::NonFinite(format!(
                "the weight {} is not finite, so the model is of no use\n{help}",
                quoted(name)
            )));
        }
    }
    Ok(())
}
