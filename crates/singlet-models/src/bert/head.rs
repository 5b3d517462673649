//! What turns the first token's last hidden state into logits.
//!
//! The standard head, which `transformers` has, is a dense layer, a tanh and an output layer; in BERT the dense layer
//! is the pooler. The linear head is an output layer alone. It is saved as a standard one whose dense layer shrinks its
//! input until the tanh is linear.

use std::collections::BTreeMap;

use singlet::nn::Linear;
use singlet::{DType, Device, Tensor, Variable};

use super::config::{Config, Family};
use crate::architecture::HEAD;
use crate::error::Result;
use crate::files::{Parts, Weights};
use crate::purpose::Head;

/// The dense layer of a saved linear head is this times the identity. For inputs up to 20, tanh is then linear to 1e-5.
const SHRINK: f64 = 1.0 / 4096.0;
/// The same for a linear head that goes on training as a standard one, and needs weights of a usual size.
const SHRINK_TO_TRAIN: f64 = 0.25;
pub(super) const POOLER: &str = "pooler.dense";

/// A layer's weight and bias, before they are parameters.
#[derive(Clone)]
pub(super) struct Layer([Tensor; 2]);

/// A head's layers, before they are parameters.
pub(super) struct Layers {
    /// Absent in a linear head.
    pub dense: Option<Layer>,
    pub output: Layer,
}

pub(super) struct Network {
    family: Family,
    dense: Option<Linear>,
    output: Linear,
}

impl Layer {
    /// The layer `name`, if the checkpoint has it, with as many outputs as it has there.
    pub fn read(weights: &Weights, config: &Config, name: &str) -> Result<Option<Self>> {
        let names = |part: &str| [format!("{name}.{part}"), format!("{}.{name}.{part}", config.model_type.prefix())];
        let Some(shape) = names("weight").iter().find_map(|name| weights.shape(name)) else { return Ok(None) };
        let outputs = if name.ends_with("dense") { config.hidden_size } else { shape.first().copied().unwrap_or(0) };
        let read = |part: &str, shape: &[usize]| weights.tensor_or_alias(&names(part)[0], &names(part), shape);
        Ok(Some(Self([read("weight", &[outputs, config.hidden_size])?, read("bias", &[outputs])?])))
    }

    /// Weights of this `deviation`, which may be zero.
    fn new([outputs, inputs]: [usize; 2], deviation: f64, bias: f64, device: &Device) -> Result<Self> {
        let weight = match deviation > 0.0 {
            true => Tensor::normal(&[outputs, inputs], 0.0, deviation, device)?,
            false => Tensor::zeros(&[outputs, inputs], DType::F32, device)?.contiguous(),
        };
        Ok(Self([weight, Tensor::full(&[outputs], bias, DType::F32, device)?.contiguous()]))
    }

    fn scaled_identity(width: usize, factor: f64, device: &Device) -> Result<Self> {
        let bias = Tensor::zeros(&[width], DType::F32, device)?.contiguous();
        Ok(Self([Tensor::eye(width, DType::F32, device)?.mul(factor)?, bias]))
    }

    pub fn outputs(&self) -> usize {
        self.0[1].len()
    }

    /// Whether this is the dense layer of a saved linear head.
    pub fn is_stand_in(&self) -> Result<bool> {
        let Self(expected) = Self::scaled_identity(self.outputs(), SHRINK, &Device::cpu())?;
        let values = |layer: &[Tensor; 2]| layer.iter().map(Tensor::to_vec::<f32>).collect::<singlet::Result<Vec<_>>>();
        Ok(values(&self.0)? == values(&expected)?)
    }

    /// The layer for inputs that are `factor` times as large.
    fn for_inputs_times(self, factor: f64) -> Result<Self> {
        let [weight, bias] = self.0;
        Ok(Self([weight.mul(factor.recip())?, bias]))
    }

    pub fn times(self, factor: f64) -> Result<Self> {
        let [weight, bias] = self.0;
        Ok(Self([weight.mul(factor)?, bias.mul(factor)?]))
    }

    /// With zeros for further outputs, up to `count`.
    pub fn extended(self, count: usize) -> Result<Self> {
        let [weight, bias] = &self.0;
        if count == self.outputs() {
            return Ok(self);
        }
        let Self(more) = Self::new([count - self.outputs(), weight.size(1)?], 0.0, 0.0, weight.device())?;
        Ok(Self([Tensor::cat(&[weight, &more[0]], 0)?, Tensor::cat(&[bias, &more[1]], 0)?]))
    }

    pub fn add_to(self, parts: &mut Parts, name: &str) -> Linear {
        let [weight, bias] = self.0.map(Variable::new);
        parts.add_linear(name, Linear::from_weights(weight, Some(bias)))
    }

    fn of(layer: &Linear) -> Self {
        let parts = [&layer.weight, layer.bias.as_ref().expect("a head's layers have biases")];
        Self(parts.map(|part| part.value().detach().cast(DType::F32)))
    }

    fn named(self, name: &str) -> impl Iterator<Item = (String, Tensor)> {
        ["weight", "bias"].map(|part| format!("{name}.{part}")).into_iter().zip(self.0)
    }
}

impl Layers {
    /// The linear head that Singlet saved under its own names.
    pub fn read_linear(weights: &Weights, config: &Config) -> Result<Option<Self>> {
        Ok(Layer::read(weights, config, HEAD)?.map(|output| Self { dense: None, output }))
    }

    /// The head under the names of `transformers`.
    pub fn read_standard(weights: &Weights, config: &Config) -> Result<Option<Self>> {
        let [dense, output] = config.model_type.head_names();
        let Some(output) = Layer::read(weights, config, output)? else { return Ok(None) };
        let missing = || weights.error(format!("the weight `{dense}.weight` is missing"));
        let dense = Layer::read(weights, config, dense)?.ok_or_else(missing)?;
        Ok(Some(match dense.is_stand_in()? {
            true => Self { dense: None, output: output.for_inputs_times(SHRINK.recip())? },
            false => Self { dense: Some(dense), output },
        }))
    }

    /// An untrained head. A standard one starts as in `transformers`, and BERT's takes over the trained `pooler`.
    pub fn new(
        kind: Head,
        outputs: usize,
        bias: f64,
        pooler: Option<Layer>,
        config: &Config,
        device: &Device,
    ) -> Result<Self> {
        let (width, deviation) = (config.hidden_size, config.initializer_range);
        if kind == Head::Linear {
            return Ok(Self { dense: None, output: Layer::new([outputs, width], 0.0, bias, device)? });
        }
        let dense = match pooler {
            Some(pooler) if config.model_type == Family::Bert && !pooler.is_stand_in()? => pooler,
            _ => Layer::new([width, width], deviation, 0.0, device)?,
        };
        Ok(Self { dense: Some(dense), output: Layer::new([outputs, width], deviation, bias, device)? })
    }

    pub fn kind(&self) -> Head {
        if self.dense.is_some() { Head::Standard } else { Head::Linear }
    }

    /// A standard head that gives about the same answers.
    pub fn into_standard(self) -> Result<Self> {
        self.behind_tanh(SHRINK_TO_TRAIN)
    }

    fn behind_tanh(self, shrink: f64) -> Result<Self> {
        if self.dense.is_some() {
            return Ok(self);
        }
        let weight = &self.output.0[0];
        let dense = Layer::scaled_identity(weight.size(1)?, shrink, weight.device())?;
        Ok(Self { dense: Some(dense), output: self.output.for_inputs_times(shrink)? })
    }

    pub fn add_to(self, parts: &mut Parts, family: Family) -> Network {
        let [dense_name, output_name] = family.head_names();
        let dense = self.dense.map(|dense| dense.add_to(parts, dense_name));
        let output = self.output.add_to(parts, if dense.is_some() { output_name } else { HEAD });
        Network { family, dense, output }
    }
}

impl Network {
    pub fn forward(&self, x: &Tensor, dropout: f64) -> singlet::Result<Tensor> {
        let x = match &self.dense {
            None => x.clone(),
            Some(dense) if self.family == Family::Bert => dense.forward(x)?.tanh()?,
            Some(dense) => dense.forward(&x.dropout(dropout)?)?.tanh()?,
        };
        self.output.forward(&x.dropout(dropout)?)
    }

    pub fn is_linear(&self) -> bool {
        self.dense.is_none()
    }

    /// Its weights under the names of `transformers` and, if it is linear, under its own too. Their outputs are the
    /// head's times `scale`.
    pub fn export(&self, scale: f64) -> Result<BTreeMap<String, Tensor>> {
        let layers =
            Layers { dense: self.dense.as_ref().map(Layer::of), output: Layer::of(&self.output).times(scale)? };
        let own = self.is_linear().then(|| layers.output.clone().named(HEAD));
        let (Layers { dense, output }, [dense_name, output_name]) =
            (layers.behind_tanh(SHRINK)?, self.family.head_names());
        let standard = dense.into_iter().flat_map(|dense| dense.named(dense_name)).chain(output.named(output_name));
        Ok(standard.chain(own.into_iter().flatten()).collect())
    }
}
