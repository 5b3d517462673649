//! Reading a LoRA adapter in PEFT's format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};
use singlet::safetensors::Reader;
use singlet::{DType, Device, Tensor};

use super::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, Source, blame_file, is_set};
use crate::error::{Error, Result, quoted};

/// What PEFT puts before every name.
pub(crate) const PEFT_PREFIX: &str = "base_model.model.";

/// Variants of LoRA that compute something else.
const UNSUPPORTED: [&str; 11] = [
    "use_dora",
    "use_qalora",
    "lora_bias",
    "fan_in_fan_out",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
    "trainable_token_indices",
    "alora_invocation_tokens",
    "target_parameters",
    "arrow_config",
];

#[derive(Deserialize)]
struct Config {
    peft_type: String,
    base_model_name_or_path: Option<PathBuf>,
    r: Option<usize>,
    lora_alpha: Option<f64>,
    use_rslora: Option<bool>,
    revision: Option<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// An adapter's tensors, on the host and under the names that Singlet has for the model's weights.
pub(crate) struct Adapter {
    pub path: PathBuf,
    /// The folder or the Hub name of the model that it belongs to.
    pub base: Option<PathBuf>,
    pub rank: usize,
    /// Each update is scaled by this over the rank.
    pub alpha: f64,
    /// LoRA's matrices A and B, by layer.
    pub updates: BTreeMap<String, [Tensor; 2]>,
    /// Weights that take the place of the model's, such as a classifier's head.
    pub replacements: BTreeMap<String, Tensor>,
}

impl Adapter {
    pub fn read(source: &Source) -> Result<Self> {
        let config: Config = source.json(ADAPTER_CONFIG)?;
        if let Some(fault) = config.fault() {
            let help = "help: merge the adapter into its model with PEFT's `merge_and_unload`";
            return Err(source.error(format!("in {ADAPTER_CONFIG}, {fault}\n{help}")));
        }
        // The defaults are PEFT's.
        let (rank, alpha) = (config.r.unwrap_or(8), config.lora_alpha.unwrap_or(8.0));
        let mut adapter = Self {
            path: source.get(ADAPTER_WEIGHTS)?,
            base: config.base_model_name_or_path.filter(|name| !name.as_os_str().is_empty()),
            rank,
            alpha: if config.use_rslora == Some(true) { alpha * (rank as f64).sqrt() } else { alpha },
            updates: BTreeMap::new(),
            replacements: BTreeMap::new(),
        };
        let mut tensors = read_tensors(&adapter.path, |_| true)?;
        while let Some((name, tensor)) = tensors.pop_first() {
            if let Some(layer) = name.strip_suffix(".lora_A.weight")
                && let Some(up) = tensors.remove(&format!("{layer}.lora_B.weight"))
            {
                adapter.updates.insert(layer.into(), [tensor, up]);
            } else if name.contains("embed_tokens.") || name.starts_with("shared.") {
                // PEFT unties what it replaces, and Singlet would change the output layer too.
                return Err(adapter.error(format!("it changes {}, and embeddings are not supported", quoted(name))));
            } else {
                adapter.replacements.insert(name, tensor);
            }
        }
        Ok(adapter)
    }

    /// What it adds to the weight of `layer`, which has this `shape`.
    pub fn update(&self, layer: &str, shape: &[usize], device: &Device) -> Result<Option<Tensor>> {
        let Some([down, up]) = self.updates.get(layer) else { return Ok(None) };
        if !matches!(*shape, [outputs, inputs] if up.shape() == [outputs, self.rank] && down.shape() == [self.rank, inputs])
        {
            let (down, up, rank) = (down.shape(), up.shape(), self.rank);
            let cause = format!("{down:?} and {up:?} are no adapter of rank {rank} for the {shape:?} of `{layer}`");
            return Err(self.error(cause));
        }
        let product = up.to_device(device)?.matmul(&down.to_device(device)?)?;
        Ok(Some(product.mul(self.alpha / self.rank as f64)?))
    }

    pub fn error(&self, cause: String) -> Error {
        Error::model_file(&self.path, cause)
    }
}

impl Config {
    fn fault(&self) -> Option<String> {
        let initialisation = self.others.get("init_lora_weights").and_then(Value::as_str);
        if self.peft_type != "LORA" {
            Some(format!("`peft_type` is {}, and only `LORA` is supported", quoted(&self.peft_type)))
        } else if let Some(key) = UNSUPPORTED.iter().find(|&&key| self.others.get(key).is_some_and(is_set)) {
            Some(format!("`{key}` is not supported"))
        } else if let Some(name) = initialisation.filter(|name| !["gaussian", "eva", "orthogonal"].contains(name)) {
            Some(format!("`init_lora_weights` is {}, which changes the model's own weights", quoted(name)))
        } else if self.revision.as_ref().is_some_and(|revision| revision != "main") {
            Some("a `revision` other than `main` is not supported".into())
        } else if self.r == Some(0) {
            Some("`r` must be at least 1".into())
        } else {
            None
        }
    }
}

/// The tensors of a file whose names are `wanted`, in f32 and without the prefixes that other libraries add.
pub(super) fn read_tensors(path: &Path, wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Tensor>> {
    let reader = Reader::open(path).map_err(blame_file)?;
    let mut tensors = BTreeMap::new();
    for stored in reader.names().into_iter().filter(|name| wanted(name)) {
        let prefixes = [PEFT_PREFIX, "bert.", "roberta."];
        let name = prefixes.iter().fold(stored.as_str(), |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
        let tensor = reader.read(&stored, &Device::cpu()).map_err(blame_file)?;
        tensors.insert(name.replace(".base_layer.", "."), tensor.cast(DType::F32));
    }
    Ok(tensors)
}
