//! Low-rank adaptation (Hu et al., 2021), in the files of Hugging Face's PEFT.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::adapter::Adapter;
use super::linear::fan_in_uniform;
use super::module::LinearLayer;
use super::{Module, Visitor, require};
use crate::replacement::Replacement;
use crate::{Error, Result, Tensor, Variable, safetensors};

/// Small trainable matrices beside the frozen weights of a model's [`Linear`](super::Linear) layers.
///
/// Each layer computes as if its weight were `weight + alpha / rank * B @ A`, where `A` is `[rank, inputs]` and `B`
/// starts at zero. The model lists the two among its parameters, as `NAME.lora_A.weight` and `NAME.lora_B.weight`. As a
/// [`Module`] of its own this has only those, under PEFT's names, so [`load_state`](Module::load_state) reads back what
/// [`save`](Self::save) wrote.
///
/// ```
/// use singlet::nn::{Linear, Lora, Module};
/// use singlet::optim::AdamW;
///
/// let model = vec![Linear::new(64, 64, &singlet::Device::cpu())?, Linear::new(64, 2, &singlet::Device::cpu())?];
/// let lora = Lora::attach(&model, 4, 8.0, |name| name == "0")?;
/// let optimizer = AdamW::new(lora.parameters());
/// // Train, and then:
/// # let folder = tempfile::tempdir().unwrap();
/// lora.save(&folder, "owner/base-model")?;
/// lora.merge()?;
/// # Ok::<(), singlet::Error>(())
/// ```
#[derive(Debug)]
pub struct Lora {
    rank: usize,
    alpha: f64,
    layers: Vec<(LinearLayer, Adapter)>,
    /// The parameters that were trainable before.
    frozen: Vec<Variable>,
}

impl Lora {
    /// Freezes `model`, and gives an adapter to each of its linear layers whose dotted name `is_target`.
    ///
    /// A layer that has one already, or whose weight is tied to another, is an error, and then nothing has changed.
    pub fn attach(
        model: &(impl Module + ?Sized),
        rank: usize,
        alpha: f64,
        is_target: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        require("Lora", rank > 0 && alpha.is_finite() && alpha > 0.0, || {
            format!("the rank and alpha must be above 0, not {rank} and {alpha}")
        })?;
        let (visitor, mut layers) = (Visitor::of(model), Vec::new());
        for layer @ LinearLayer { name, .. } in visitor.linear_layers().iter().filter(|layer| is_target(&layer.name)) {
            require("Lora", layer.slot.get().is_none(), || format!("`{name}` has an adapter already"))?;
            require("Lora", !visitor.is_tied(&layer.weight), || {
                format!("the weight of `{name}` is tied, so merging would change another layer too; leave it out")
            })?;
            layers.push((layer.clone(), new_adapter(&layer.weight.value(), rank, alpha)?));
        }
        require("Lora", !layers.is_empty(), || "no linear layer of the model is a target".into())?;

        let frozen: Vec<Variable> = model.parameters().into_iter().filter(Variable::is_trainable).collect();
        frozen.iter().for_each(|parameter| parameter.set_trainable(false));
        layers.iter().for_each(|(layer, adapter)| layer.slot.set(Some(adapter.clone())));
        Ok(Self { rank, alpha, layers, frozen })
    }

    /// The rank of the adapters.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Writes `adapter_config.json` and `adapter_model.safetensors` in `folder`, for PEFT to load onto the model that
    /// has the Hub name or the path `base_model`.
    pub fn save(&self, folder: impl AsRef<Path>, base_model: &str) -> Result<()> {
        let config = json!({
            "peft_type": "LORA",
            "base_model_name_or_path": base_model,
            "r": self.rank,
            "lora_alpha": self.alpha,
            "target_modules": self.layers.iter().map(|(layer, _)| &layer.name).collect::<Vec<_>>(),
        });
        let (folder, path) = (folder.as_ref(), folder.as_ref().join("adapter_config.json"));
        let failed = |error| Error::File { path: path.clone(), reason: format!("cannot be written: {error}") };
        std::fs::create_dir_all(folder).map_err(failed)?;
        let replacement = Replacement::of(&path).map_err(failed)?;
        writeln!(&replacement.file, "{config:#}").map_err(failed)?;
        safetensors::save(folder.join("adapter_model.safetensors"), self.state())?;
        replacement.commit().map_err(failed)
    }

    /// The [`state`](Module::state) that `model` would have after a [`merge`](Self::merge). Training can go on.
    ///
    /// A merged weight is in f32 even if the model's is in a half type, whose rounding would undo a small update.
    pub fn merged_state(&self, model: &(impl Module + ?Sized)) -> Result<BTreeMap<String, Tensor>> {
        let mut state = model.state();
        for (name, variable) in model.named_parameters() {
            if let Some((layer, adapter)) = self.layers.iter().find(|(layer, _)| layer.weight == variable) {
                state.insert(name, adapter.added_to(&layer.weight)?);
            } else if self.layers.iter().any(|(_, adapter)| [&adapter.down, &adapter.up].contains(&&variable)) {
                state.remove(&name);
            }
        }
        Ok(state)
    }

    /// Adds the adapters to the weights, takes them out of the model, and thaws what [`attach`](Self::attach) froze.
    ///
    /// Each weight keeps its dtype, so [cast](Module::cast_parameters) a model in a half type to f32 first.
    pub fn merge(self) -> Result<()> {
        for (layer, adapter) in &self.layers {
            layer.weight.assign(&adapter.added_to(&layer.weight)?.cast(layer.weight.value().dtype()))?;
            layer.slot.set(None);
        }
        self.frozen.iter().for_each(|parameter| parameter.set_trainable(true));
        Ok(())
    }
}

impl Module for Lora {
    fn visit(&self, visitor: &mut Visitor) {
        for (layer, adapter) in &self.layers {
            for (name, parameter) in adapter.parameters() {
                visitor.parameter(&format!("base_model.model.{}.{name}", layer.name), parameter);
            }
        }
    }
}

fn new_adapter(weight: &Tensor, rank: usize, alpha: f64) -> Result<Adapter> {
    let &[outputs, inputs] = weight.shape() else {
        return Err(Tensor::refuse("Lora", &[weight], "the weight of a linear layer has two axes"));
    };
    let down = fan_in_uniform(&[rank, inputs], inputs, weight.device())?.value().detach().cast(weight.dtype());
    let up = Tensor::zeros(&[outputs, rank], weight.dtype(), weight.device())?.contiguous();
    Ok(Adapter { down: Variable::new(down), up: Variable::new(up), scale: alpha / rank as f64 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::Linear;
    use crate::optim::{Optimizer, Sgd};
    use crate::testing::assert_close;
    use crate::{DType, Device, manual_seed};

    fn layers() -> Result<Vec<Linear>> {
        manual_seed(3);
        [(5, 4), (4, 3)].into_iter().map(|(inputs, outputs)| Linear::new(inputs, outputs, &Device::cpu())).collect()
    }

    fn forward(layers: &[Linear]) -> Result<Tensor> {
        layers.iter().try_fold(Tensor::eye(5, DType::F32, &Device::cpu())?, |x, layer| layer.forward(&x)?.tanh())
    }

    #[test]
    fn adapters_alone_learn_and_can_be_saved_loaded_and_merged() -> Result<()> {
        let (model, base) = (layers()?, layers()?);
        let lora = Lora::attach(&model, 2, 6.0, |_| true)?;
        assert_eq!(forward(&model)?.to_vec::<f32>()?, forward(&base)?.to_vec::<f32>()?);
        let mut optimizer = Sgd::new(model.parameters()).learning_rate(0.05);
        (0..3).try_for_each(|_| optimizer.step(&forward(&model)?.sum(.., false)?.backward()?))?;
        let trained = forward(&model)?;
        assert!(trained.sum(.., false)?.item::<f32>()? < forward(&base)?.sum(.., false)?.item::<f32>()? - 1.0);

        // The base is as it was, so the adapters are all that another copy of it needs.
        let folder = tempfile::tempdir().unwrap();
        lora.save(&folder, "base")?;
        let saved = safetensors::load(folder.path().join("adapter_model.safetensors"), &Device::cpu())?;
        assert_eq!(saved["base_model.model.1.lora_B.weight"].shape(), [3, 2]);
        Lora::attach(&base, 2, 6.0, |_| true)?.load_state(&saved)?;
        assert_eq!(forward(&base)?.to_vec::<f32>()?, trained.to_vec::<f32>()?);

        let plain = layers()?;
        plain.load_state(&lora.merged_state(&model)?)?;
        lora.merge()?;
        assert!(model.state().keys().eq(plain.state().keys()) && model.parameters().iter().all(Variable::is_trainable));
        for merged in [model, plain] {
            assert_close(&forward(&merged)?, &trained, 1e-5, 1e-6);
        }
        Ok(())
    }

    #[test]
    fn a_refusal_leaves_the_model_as_it_was() -> Result<()> {
        let mut model = layers()?;
        model.push(Linear::from_weights(model[1].weight.clone(), None));
        for (rank, target, cause) in [(0, "0", "above 0"), (2, "9", "no linear layer"), (2, "", "`1` is tied")] {
            let error = Lora::attach(&model, rank, 1.0, |name| name.starts_with(target)).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert!(model.parameters().len() == 4 && model.parameters().iter().all(Variable::is_trainable));
        }
        let attach = || Lora::attach(&model, 2, 1.0, |name| name == "0");
        assert!(attach().and_then(|_| attach()).unwrap_err().to_string().contains("has an adapter already"));
        Ok(())
    }
}
