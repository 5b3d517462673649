//! The transformer encoder of BERT (Devlin et al., 2019), which RoBERTa and XLM-R share but for their positions.

use singlet::nn::{Embedding, LayerNorm, Linear};
use singlet::{AttentionOptions, Device, Tensor, Variable};

use super::config::{Config, Dropouts};
use crate::architecture::block;
use crate::batch::{key_mask, padded};
use crate::error::Result;
use crate::files::Weights;

pub(super) struct Encoder {
    pub config: Config,
    pub recomputes: bool,
    device: Device,
    words: Embedding,
    positions: Embedding,
    token_types: Embedding,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Output,
    intermediate: Linear,
    output: Output,
}

/// The end of a sublayer: a projection, which is added to the sublayer's input and then normalised.
struct Output {
    dense: Linear,
    norm: LayerNorm,
}

impl Encoder {
    pub fn load(config: Config, weights: &mut Weights, device: &Device) -> Result<Self> {
        let mut loader = Loader { config: &config, weights };
        let words = loader.embedding("word", config.vocab_size, Some(config.padding_token()))?;
        let positions = loader.embedding("position", config.max_position_embeddings, config.padding_position())?;
        let token_types = loader.embedding("token_type", config.type_vocab_size, None)?;
        let norm = loader.norm("embeddings")?;
        let layers = (0..config.num_hidden_layers).map(|index| loader.layer(&format!("encoder.layer.{index}")));
        let layers = layers.collect::<Result<_>>()?;
        if loader.has(&format!("encoder.layer.{}.output.dense.weight", config.num_hidden_layers)) {
            let cause = format!("there are more layers than the {} in the config", config.num_hidden_layers);
            return Err(loader.weights.error(cause));
        }
        Ok(Self { config, recomputes: false, device: device.clone(), words, positions, token_types, norm, layers })
    }

    /// The ids of `rows` of tokens, their types, their positions, and the mask of those that are not padding.
    pub fn upload(&self, rows: &[&[i32]], token_types: &[&[i32]]) -> Result<[Tensor; 4]> {
        let Self { config, device, .. } = self;
        let positions: Vec<Vec<i32>> = rows.iter().map(|row| self.positions_of(row)).collect();
        let ids = padded(rows, config.padding_token() as i32, device)?;
        Ok([ids, padded(token_types, 0, device)?, padded(&positions, 0, device)?, key_mask(rows, device)?])
    }

    /// The last hidden states, as `[rows, longest, width]`.
    pub fn forward(&self, [ids, token_types, positions, mask]: [Tensor; 4], dropouts: Dropouts) -> Result<Tensor> {
        let (config, words) = (&self.config, self.words.forward(&ids)?);
        let token_types = self.token_types.forward(&token_types)?;
        let positions = self.positions.forward(&positions)?;

        let view = AttentionOptions::new().mask(&mask).dropout(dropouts.attention);
        let dropout = dropouts.hidden;
        let x = self.norm.forward(&words.add(token_types)?.add(positions)?)?.dropout(dropout)?;
        Ok(self
            .layers
            .iter()
            .try_fold(x, |x, layer| block(self.recomputes, || layer.forward(&x, config, &view, dropout)))?)
    }

    fn positions_of(&self, row: &[i32]) -> Vec<i32> {
        let Some(padding) = self.config.padding_position().map(|position| position as i32) else {
            return (0..row.len() as i32).collect();
        };
        let position = |last: &mut i32, &token: &i32| {
            *last += i32::from(token != padding);
            Some(if token == padding { padding } else { *last })
        };
        row.iter().scan(padding, position).collect()
    }
}

impl Layer {
    fn forward(&self, x: &Tensor, config: &Config, view: &AttentionOptions, dropout: f64) -> singlet::Result<Tensor> {
        let count = config.num_attention_heads;
        let shape = [x.size(0)?, x.size(1)?, count, config.hidden_size / count];
        let heads = |projection: &Linear| projection.forward(x)?.reshape(shape)?.transpose(1, 2);
        let read = heads(&self.query)?.attention(&heads(&self.key)?, &heads(&self.value)?, view.clone())?;
        let x = self.attention_output.forward(&read.transpose(1, 2)?.flatten(2, 3)?, x, dropout)?;
        self.output.forward(&config.hidden_act.apply(&self.intermediate.forward(&x)?)?, &x, dropout)
    }
}

impl Output {
    fn forward(&self, x: &Tensor, residual: &Tensor, dropout: f64) -> singlet::Result<Tensor> {
        self.norm.forward(&self.dense.forward(x)?.dropout(dropout)?.add(residual)?)
    }
}

/// Builds layers from a checkpoint, under the names of an encoder that has no head.
struct Loader<'a, 'w> {
    config: &'a Config,
    weights: &'a mut Weights<'w>,
}

impl Loader<'_, '_> {
    /// What a checkpoint may call a weight. The oldest name a norm's as TensorFlow did.
    fn names(&self, name: &str) -> [String; 4] {
        let old = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta");
        let prefix = self.config.model_type.prefix();
        [name.into(), format!("{prefix}.{name}"), format!("{prefix}.{old}"), old]
    }

    fn has(&self, name: &str) -> bool {
        self.names(name).iter().any(|name| self.weights.contains(name))
    }

    fn variable(&mut self, name: String, shape: &[usize]) -> Result<Variable> {
        let names = self.names(&name);
        self.weights.variable_or_alias(&name, &names, shape)
    }

    fn embedding(&mut self, kind: &str, rows: usize, padding: Option<usize>) -> Result<Embedding> {
        let table = self.variable(format!("embeddings.{kind}_embeddings.weight"), &[rows, self.config.hidden_size])?;
        Ok(Embedding::from_weights(table, padding))
    }

    fn linear(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Linear> {
        let names = self.names(name);
        self.weights.linear(name, &names, [outputs, inputs], true)
    }

    fn norm(&mut self, owner: &str) -> Result<LayerNorm> {
        let config = self.config;
        let mut part = |part: &str| self.variable(format!("{owner}.LayerNorm.{part}"), &[config.hidden_size]);
        Ok(LayerNorm::from_weights(part("weight")?, Some(part("bias")?), config.layer_norm_eps))
    }

    fn output(&mut self, name: &str, inputs: usize) -> Result<Output> {
        let dense = self.linear(&format!("{name}.dense"), inputs, self.config.hidden_size)?;
        Ok(Output { dense, norm: self.norm(name)? })
    }

    fn layer(&mut self, name: &str) -> Result<Layer> {
        let (width, inner) = (self.config.hidden_size, self.config.intermediate_size);
        Ok(Layer {
            query: self.linear(&format!("{name}.attention.self.query"), width, width)?,
            key: self.linear(&format!("{name}.attention.self.key"), width, width)?,
            value: self.linear(&format!("{name}.attention.self.value"), width, width)?,
            attention_output: self.output(&format!("{name}.attention.output"), width)?,
            intermediate: self.linear(&format!("{name}.intermediate.dense"), width, inner)?,
            output: self.output(&format!("{name}.output"), inner)?,
        })
    }
}
