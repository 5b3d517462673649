//! One of Llama's layers: grouped-query attention and then SwiGLU, each of which reads a normalised copy of the stream
//! and adds to it.

use singlet::nn::{Linear, RmsNorm};
use singlet::{AttentionOptions, Tensor};

use super::config::Config;
use super::rotary::Rotation;
use crate::error::Result;
use crate::files::Weights;
use crate::generate::{KeysAndValues, Past};

pub(super) struct Layer {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    feed_forward_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
    head_width: usize,
}

impl Layer {
    pub fn load(weights: &mut Weights, config: &Config, name: &str) -> Result<Self> {
        let (width, inner, head_width) = (config.hidden_size, config.intermediate_size, config.head_width());
        let [queries, keys] = [config.num_attention_heads, config.key_value_heads()].map(|heads| heads * head_width);
        let mut linear = |part: &str, shape| {
            let has_bias = if part.starts_with("mlp") { config.mlp_bias } else { config.attention_bias };
            weights.linear(&format!("{name}.{part}_proj"), &[], shape, has_bias)
        };
        Ok(Self {
            query: linear("self_attn.q", [queries, width])?,
            key: linear("self_attn.k", [keys, width])?,
            value: linear("self_attn.v", [keys, width])?,
            output: linear("self_attn.o", [width, queries])?,
            gate: linear("mlp.gate", [inner, width])?,
            up: linear("mlp.up", [inner, width])?,
            down: linear("mlp.down", [width, inner])?,
            attention_norm: norm(weights, config, &format!("{name}.input_layernorm"))?,
            feed_forward_norm: norm(weights, config, &format!("{name}.post_attention_layernorm"))?,
            head_width,
        })
    }

    /// `x` is `[rows, positions, width]`. While generating, it attends to its `past` too, which it then joins.
    pub fn forward(
        &self,
        x: &Tensor,
        rotation: &Rotation,
        view: &AttentionOptions,
        past: Option<&mut Past>,
    ) -> Result<Tensor> {
        let x = x.add(self.attend(&self.attention_norm.forward(x)?, rotation, view, past)?)?;
        let normed = self.feed_forward_norm.forward(&x)?;
        Ok(x.add(self.down.forward(&self.gate.forward(&normed)?.silu()?.mul(self.up.forward(&normed)?)?)?)?)
    }

    fn attend(
        &self,
        x: &Tensor,
        rotation: &Rotation,
        view: &AttentionOptions,
        past: Option<&mut Past>,
    ) -> Result<Tensor> {
        let [rows, positions, width] = [x.size(0)?, x.size(1)?, self.head_width].map(|size| size as isize);
        let heads = |projection: &Linear| projection.forward(x)?.reshape([rows, positions, -1, width]);
        let mut seen = KeysAndValues {
            keys: rotation.apply(&heads(&self.key)?)?.transpose(1, 2)?,
            values: heads(&self.value)?.transpose(1, 2)?,
        };
        if let Some(past) = past {
            seen = past.extend(seen)?;
        }
        // Keys and values broadcast over the heads of their group, so they are never repeated in memory.
        let groups = seen.keys.size(1)? as isize;
        let queries =
            rotation.apply(&heads(&self.query)?)?.transpose(1, 2)?.reshape([rows, groups, -1, positions, width])?;
        let mixed = queries.attention(&seen.keys.unsqueeze(2)?, &seen.values.unsqueeze(2)?, view.clone())?;
        Ok(self.output.forward(&mixed.permute([0, 3, 1, 2, 4])?.flatten(2, 4)?)?)
    }
}

pub(super) fn norm(weights: &mut Weights, config: &Config, name: &str) -> Result<RmsNorm> {
    Ok(RmsNorm::from_weights(weights.variable(format!("{name}.weight"), &[config.hidden_size])?, config.rms_norm_eps))
}
