//! Fine-tuning a model through low-rank adapters.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use singlet::Variable;
use singlet::nn::{Lora, Module};

use super::{Model, Origin};
use crate::error::{Error, Result, list, quoted, require};
use crate::files::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, Adapter, PEFT_PREFIX, Staging};

/// The largest rank. It is above the width of any layer that is worth adapting, and keeps a typing slip from taking all
/// the memory.
const MAX_RANK: usize = 4096;

/// Which adapters to give a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoraOptions {
    /// The rank of each.
    pub rank: usize,
    /// Their updates are scaled by this over the rank. The default is twice the rank.
    pub alpha: Option<f64>,
    /// The layers to adapt, by the ends of their names as in PEFT: `q_proj`, `attention.self.query`. The default is
    /// every linear layer.
    pub targets: Vec<String>,
}

impl LoraOptions {
    /// Adapters of this rank, with the defaults.
    pub fn new(rank: usize) -> Self {
        Self { rank, alpha: None, targets: Vec::new() }
    }

    pub(crate) fn alpha(&self) -> f64 {
        self.alpha.unwrap_or(2.0 * self.rank as f64)
    }
}

impl Model {
    /// Freezes the model and gives each linear layer an adapter of `rank`, with an alpha of twice that. The output
    /// layers get none: a head is trained whole, and a vocabulary's matrix stays frozen.
    pub fn add_lora(&mut self, rank: usize) -> Result<()> {
        self.add_lora_with(LoraOptions::new(rank))
    }

    /// Like [`add_lora`](Self::add_lora), with a choice of alpha and of layers. A model that was loaded from an adapter
    /// gets that adapter back, to go on training it.
    pub fn add_lora_with(&mut self, mut options: LoraOptions) -> Result<()> {
        let rank = options.rank;
        require((1..=MAX_RANK).contains(&rank), format!("LoRA's rank must be from 1 to {MAX_RANK}, not {rank}"))?;
        let alpha = options.alpha();
        require(alpha.is_finite() && alpha > 0.0, format!("LoRA's alpha must be above 0, not {alpha}"))?;
        let Origin::Files { adapter, .. } = &self.origin else {
            let help = "help: pass --model, or leave out --lora";
            return Err(Error::Request(format!(
                "LoRA adapts a trained model, and this one starts from scratch\n{help}"
            )));
        };
        let layers = self.layers_to_adapt(&options.targets)?;
        let lora = match adapter {
            None => Lora::attach(self, rank, alpha, |name| layers.contains(name))?,
            Some(adapter) => {
                let lora = self.unmerge(adapter, &options, &layers)?;
                options.alpha = Some(adapter.alpha);
                lora
            }
        };
        for (_, parameter) in self.named_parameters().iter().filter(|(name, _)| self.architecture.is_in_head(name)) {
            parameter.set_trainable(true);
        }
        self.lora = Some((options, lora));
        Ok(())
    }

    pub(crate) fn lora_options(&self) -> Option<&LoraOptions> {
        self.lora.as_ref().map(|(options, _)| options)
    }

    /// The names of the linear layers that the `targets` stand for.
    fn layers_to_adapt(&self, targets: &[String]) -> Result<BTreeSet<String>> {
        // `attach` offers every linear layer, and changes nothing when none is taken.
        let all = RefCell::new(BTreeSet::new());
        _ = Lora::attach(self, 1, 1.0, |name| {
            all.borrow_mut().insert(name.to_owned());
            false
        });
        let mut layers = all.into_inner();
        // Unless it is in the head, an encoder's pooler is never run.
        layers.retain(|name| !name.starts_with("pooler.") && !self.architecture.is_in_head(&format!("{name}.weight")));

        let is_named =
            |layer: &str, target: &str| target == "all-linear" || format!(".{layer}").ends_with(&format!(".{target}"));
        if let Some(target) = targets.iter().find(|target| !layers.iter().any(|layer| is_named(layer, target))) {
            let known = BTreeSet::from_iter(layers.iter().filter_map(|layer| layer.rsplit('.').next()));
            let (target, known) = (quoted(target), list(known.into_iter().map(quoted)));
            return Err(Error::Request(format!(
                "no layer that LoRA can adapt is called {target}\nhelp: this model has {known}"
            )));
        }
        layers.retain(|layer| targets.is_empty() || targets.iter().any(|target| is_named(layer, target)));
        Ok(layers)
    }

    /// Takes the `adapter` that the model was loaded with out of its weights, and attaches it. `layers` are those that
    /// the `options` ask for.
    fn unmerge(&self, adapter: &Adapter, options: &LoraOptions, layers: &BTreeSet<String>) -> Result<Lora> {
        // The head is saved whole, with whatever the adapter did to it.
        let is_in_head = |name: &&String| ["pooler.", "classifier.", "head."].iter().any(|head| name.starts_with(head));
        let adapted: BTreeSet<&String> = adapter.updates.keys().filter(|name| !is_in_head(name)).collect();
        let refusal = |cause: String| {
            format!("the model is an adapter {cause}\nhelp: or leave out --lora, to train the merged model")
        };
        let (rank, alpha) = (adapter.rank, adapter.alpha);
        require(
            options.rank == rank && options.alpha.is_none_or(|asked| asked == alpha),
            refusal(format!("of rank {rank} and alpha {alpha}, and can go on only with those")),
        )?;
        require(
            options.targets.is_empty() || layers.iter().eq(adapted.iter().copied()),
            refusal("of other layers, and can go on only with its own".into()),
        )?;
        let others = adapted.iter().copied().filter(|name| !layers.contains(*name));
        if let Some(name) = others.chain(adapter.replacements.keys().filter(|name| !is_in_head(name))).next() {
            return Err(Error::Request(refusal(format!(
                "that changes {}, which Singlet's adapters cannot",
                quoted(name)
            ))));
        }

        let lora = Lora::attach(self, rank, alpha, |name| adapted.contains(&name.to_owned()))?;
        let parameters: BTreeMap<String, Variable> = self.named_parameters().into_iter().collect();
        for layer in adapted {
            let weight = &parameters[&format!("{layer}.weight")];
            let merged = weight.value().detach();
            let update = adapter.update(layer, merged.shape(), merged.device())?.expect("the layer is the adapter's");
            weight.assign(&merged.sub(update)?.cast(merged.dtype()))?;
            for (name, matrix) in ["lora_A", "lora_B"].into_iter().zip(&adapter.updates[layer]) {
                parameters[&format!("{layer}.{name}.weight")]
                    .assign(&matrix.to_device(merged.device())?.cast(merged.dtype()))?;
            }
        }
        Ok(lora)
    }

    /// Writes all that PEFT needs to put the adapters and the head on the base model.
    pub(super) fn write_adapter(&self, folder: &mut Staging) -> Result<()> {
        let (Some((options, lora)), Origin::Files { base, .. }) = (&self.lora, &self.origin) else {
            return Err(Error::Request("the model has no adapter to save\nhelp: pass --lora".into()));
        };
        let layout = self.architecture.adapter_layout()?;
        let (mut tensors, mut layers) = (layout.head, Vec::new());
        for (name, matrix) in lora.state() {
            let name = format!("{}{}", layout.prefix, name.trim_start_matches(PEFT_PREFIX));
            layers.extend(name.strip_suffix(".lora_A.weight").map(String::from));
            tensors.insert(name, matrix);
        }
        // A name on the Hub stays as it is.
        let base = base.canonicalize().unwrap_or_else(|_| base.clone());
        let config = json!({
            "peft_type": "LORA",
            "task_type": layout.task_type,
            "base_model_name_or_path": base.to_string_lossy(),
            "r": options.rank,
            "lora_alpha": options.alpha(),
            "target_modules": layers,
            "modules_to_save": Some(layout.head_modules).filter(|modules| !modules.is_empty()),
        });
        folder.write_json(ADAPTER_CONFIG, &config)?;
        super::saving::require_finite(&tensors)?;
        let tensors = tensors.into_iter().map(|(name, tensor)| (format!("{PEFT_PREFIX}{name}"), tensor));
        folder.write_tensors(ADAPTER_WEIGHTS, tensors.collect())?;
        self.write_settings(folder, Some(layout.config))
    }
}
