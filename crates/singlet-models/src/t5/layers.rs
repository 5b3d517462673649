//! T5's blocks. None has a bias, and each sublayer reads a normalised copy of the stream and adds to it.

use singlet::nn::Linear;
use singlet::{AttentionOptions, DType, Tensor, Variable, autocast, autocast_dtype};

use super::config::Config;
use super::position::{Buckets, PositionBias};
use crate::activation::Activation;
use crate::error::Result;
use crate::files::Weights;
use crate::generate::{KeysAndValues, Past};

/// The encoder or the decoder.
pub(super) struct Stack {
    /// Stored with the first block, and used by all.
    pub position_bias: PositionBias,
    pub blocks: Vec<Block>,
    pub final_norm: Norm,
}

pub(super) struct Block {
    pub self_attention: Attention,
    /// Only in the decoder.
    pub cross_attention: Option<Attention>,
    pub feed_forward: FeedForward,
}

pub(super) struct Attention {
    norm: Norm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    heads: usize,
}

pub(super) struct FeedForward {
    norm: Norm,
    activation: Activation,
    input: Linear,
    /// In T5 v1.1 and Flan-T5, a second projection that multiplies the activated one.
    linear_input: Option<Linear>,
    output: Linear,
}

pub(super) struct Norm {
    weight: Variable,
    epsilon: f64,
}

impl Stack {
    pub fn encoder(weights: &mut Weights, config: &Config) -> Result<Self> {
        Self::load(weights, config, "encoder", config.num_layers)
    }

    pub fn decoder(weights: &mut Weights, config: &Config) -> Result<Self> {
        Self::load(weights, config, "decoder", config.num_decoder_layers.unwrap_or(config.num_layers))
    }

    fn load(weights: &mut Weights, config: &Config, name: &str, layers: usize) -> Result<Self> {
        let is_encoder = name == "encoder";
        let buckets = Buckets {
            count: config.relative_attention_num_buckets,
            max_distance: config.relative_attention_max_distance,
            bidirectional: is_encoder,
        };
        let table = format!("{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight");
        let table = weights.variable(table, &[buckets.count, config.num_heads])?;
        let mut blocks = Vec::new();
        for index in 0..layers {
            let layer = |position: usize| format!("{name}.block.{index}.layer.{position}");
            blocks.push(Block {
                self_attention: Attention::load(weights, config, &layer(0), "SelfAttention")?,
                cross_attention: (!is_encoder)
                    .then(|| Attention::load(weights, config, &layer(1), "EncDecAttention"))
                    .transpose()?,
                feed_forward: FeedForward::load(weights, config, &layer(if is_encoder { 1 } else { 2 }))?,
            });
        }
        if weights.contains(&format!("{name}.block.{layers}.layer.0.layer_norm.weight")) {
            return Err(weights.error(format!("the {name} has more layers than the {layers} in the config")));
        }
        let final_norm = Norm::load(weights, config, &format!("{name}.final_layer_norm"))?;
        Ok(Self { position_bias: PositionBias { table, buckets }, blocks, final_norm })
    }
}

impl Attention {
    fn load(weights: &mut Weights, config: &Config, layer: &str, name: &str) -> Result<Self> {
        let (outer, inner) = (config.d_model, config.num_heads * config.d_kv);
        let norm = Norm::load(weights, config, &format!("{layer}.layer_norm"))?;
        let mut matrix = |part, shape| weights.linear(&format!("{layer}.{name}.{part}"), &[], shape, false);
        Ok(Self {
            norm,
            query: matrix("q", [inner, outer])?,
            key: matrix("k", [inner, outer])?,
            value: matrix("v", [inner, outer])?,
            output: matrix("o", [outer, inner])?,
            heads: config.num_heads,
        })
    }

    /// The keys and values of `x`, which is `[rows, positions, width]`.
    pub fn project(&self, x: &Tensor) -> Result<KeysAndValues> {
        Ok(KeysAndValues { keys: self.split_heads(x, &self.key)?, values: self.split_heads(x, &self.value)? })
    }

    /// Lets `x` attend to itself and, while generating, to its `past`, which it then joins.
    pub fn attend_to_self(
        &self,
        x: &Tensor,
        past: Option<&mut Past>,
        view: &AttentionOptions,
        dropout: f64,
    ) -> Result<Tensor> {
        let normed = self.norm.forward(x)?;
        let seen = match past {
            Some(past) => past.extend(self.project(&normed)?)?,
            None => self.project(&normed)?,
        };
        residual(x, &self.attend(&normed, &seen, view, dropout)?, dropout)
    }

    /// Lets `x` attend to the encoder's output. Where an input has several rows of `x`, one for each beam, they are
    /// taken as more queries of one row, so that its keys and values need no copies.
    pub fn attend_to(
        &self,
        x: &Tensor,
        memory: &KeysAndValues,
        view: &AttentionOptions,
        dropout: f64,
    ) -> Result<Tensor> {
        let normed = self.norm.forward(x)?.reshape([memory.keys.size(0)? as isize, -1, x.size(-1)? as isize])?;
        residual(x, &self.attend(&normed, memory, view, dropout)?.reshape(x.shape())?, dropout)
    }

    fn attend(&self, x: &Tensor, seen: &KeysAndValues, view: &AttentionOptions, dropout: f64) -> Result<Tensor> {
        // T5 does not scale its scores; its initialisation does that job.
        let options = view.clone().scale(1.0).dropout(dropout);
        let mixed = self.split_heads(x, &self.query)?.attention(&seen.keys, &seen.values, options)?;
        let joined = mixed.transpose(1, 2)?.reshape([x.size(0)? as isize, x.size(1)? as isize, -1])?;
        Ok(self.output.forward(&joined)?)
    }

    /// `x` through `projection`, as `[rows, heads, positions, head width]`.
    fn split_heads(&self, x: &Tensor, projection: &Linear) -> Result<Tensor> {
        let shape = [x.size(0)? as isize, x.size(1)? as isize, self.heads as isize, -1];
        Ok(projection.forward(x)?.reshape(shape)?.transpose(1, 2)?)
    }
}

impl FeedForward {
    fn load(weights: &mut Weights, config: &Config, layer: &str) -> Result<Self> {
        let (outer, inner, is_gated) = (config.d_model, config.d_ff, config.is_gated());
        let norm = Norm::load(weights, config, &format!("{layer}.layer_norm"))?;
        let mut matrix = |part, shape| weights.linear(&format!("{layer}.DenseReluDense.{part}"), &[], shape, false);
        Ok(Self {
            norm,
            activation: config.activation().expect("the config has been checked"),
            input: matrix(if is_gated { "wi_0" } else { "wi" }, [inner, outer])?,
            linear_input: is_gated.then(|| matrix("wi_1", [inner, outer])).transpose()?,
            output: matrix("wo", [outer, inner])?,
        })
    }

    pub fn forward(&self, x: &Tensor, dropout: f64) -> Result<Tensor> {
        let normed = self.norm.forward(x)?;
        let mut hidden = self.activation.apply(&self.input.forward(&normed)?)?;
        if let Some(linear_input) = &self.linear_input {
            hidden = hidden.mul(&linear_input.forward(&normed)?)?;
        }
        // In Flan-T5 this projection reaches 190,000, and f16 ends at 65,504.
        let dtype = autocast_dtype().filter(|&dtype| dtype != DType::F16).unwrap_or(DType::F32);
        residual(x, &autocast(dtype, || self.output.forward(&hidden.dropout(dropout)?))?, dropout)
    }
}

impl Norm {
    fn load(weights: &mut Weights, config: &Config, name: &str) -> Result<Self> {
        Ok(Self {
            weight: weights.variable(format!("{name}.weight"), &[config.d_model])?,
            epsilon: config.layer_norm_epsilon,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.rms_norm(&[x.size(-1)?], Some(&self.weight.value()), self.epsilon)?)
    }
}

fn residual(x: &Tensor, update: &Tensor, dropout: f64) -> Result<Tensor> {
    Ok(x.add(&update.dropout(dropout)?)?)
}
