//! A pre-norm transformer encoder whose output is averaged over the text.

use singlet::nn::{LayerNorm, Linear, Module, Visitor};
use singlet::{AttentionOptions, DType, Device, Tensor, Variable};

use super::ClassifierSize;
use super::vocabulary::UNKNOWN;
use crate::architecture::{HEAD, block};
use crate::batch::{key_mask, padded};
use crate::error::Result;
use crate::files::Weights;

/// Adam moves each weight by about the learning rate a step, and a word is seen in few steps. So embeddings are stored
/// small and multiplied up, which lets them learn as fast as the layers, and leaves words never seen close to zero.
const EMBEDDING_GAIN: f64 = 64.0;
const EMBEDDING_DEVIATION: f64 = 0.002;
/// About the size of an untrained embedding, so that positions do not drown the words.
const POSITION_AMPLITUDE: f32 = 0.1;
const NORM_EPSILON: f64 = 1e-5;

pub(super) struct Network {
    pub recomputes: bool,
    embedding: Variable,
    layers: Vec<Layer>,
    norm: LayerNorm,
    head: Linear,
}

#[derive(Module)]
struct Layer {
    attention_norm: LayerNorm,
    query_key_value: Linear,
    attention_output: Linear,
    feed_forward_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Network {
    pub fn new(size: ClassifierSize, words: usize, classes: usize, device: &Device) -> Result<Self> {
        let width = size.embedding_size;
        Ok(Self {
            recomputes: false,
            embedding: Variable::new(Tensor::normal(&[words, width], 0.0, EMBEDDING_DEVIATION, device)?),
            layers: (0..size.layers).map(|_| Layer::new(width, size.hidden_size, device)).collect::<Result<_>>()?,
            norm: LayerNorm::new(width, NORM_EPSILON, device)?,
            head: Linear::new(width, classes, device)?,
        })
    }

    /// Checks sizes that a config declares against the `weights`, before anything of those sizes is made.
    pub fn check_sizes(weights: &Weights, size: ClassifierSize, words: usize, classes: usize) -> Result<()> {
        let (width, layers) = (size.embedding_size, size.layers);
        weights.check("embedding.weight", &[words, width])?;
        weights.check("head.weight", &[classes, width])?;
        for layer in 0..layers {
            weights.check(&format!("layers.{layer}.query_key_value.weight"), &[3 * width, width])?;
            weights.check(&format!("layers.{layer}.up.weight"), &[size.hidden_size, width])?;
        }
        if weights.contains(&format!("layers.{layers}.up.weight")) {
            return Err(weights.error(format!("there are more layers than the {layers} in the config")));
        }
        Ok(())
    }

    /// Gives the head `count` outputs: the first `kept` that it has, and then ones that start at zero.
    pub fn resize_head(&mut self, kept: usize, count: usize) -> Result<()> {
        let resize = |variable: &Variable| -> Result<Variable> {
            let old = variable.value().detach();
            let shape = [&[count], &old.shape()[1..]].concat();
            let zeros = Tensor::zeros(&shape, old.dtype(), old.device())?.contiguous();
            Ok(Variable::new(zeros.slice_update(0, 0, &old.narrow(0, 0, kept)?)?))
        };
        self.head = Linear::from_weights(resize(&self.head.weight)?, self.head.bias.as_ref().map(resize).transpose()?);
        Ok(())
    }

    /// Adds `shift` to every output.
    pub fn shift_outputs(&self, shift: f64) -> Result<()> {
        if let Some(bias) = self.head.bias.as_ref().filter(|_| shift != 0.0) {
            bias.assign(&bias.value().detach().add(shift)?)?;
        }
        Ok(())
    }

    /// The ids of `texts`, the mask of their words, and their positions.
    pub fn upload(&self, texts: &[impl AsRef<[i32]>]) -> Result<[Tensor; 3]> {
        let embedding = self.embedding.value();
        let device = embedding.device();
        let (ids, mask) = (padded(texts, UNKNOWN, device)?, key_mask(texts, device)?);
        let positions = positions(ids.size(1)?, embedding.size(1)?, device)?;
        Ok([ids, mask, positions])
    }

    /// The logits of each text: `[texts, classes]`.
    pub fn forward(&self, [ids, mask, positions]: [Tensor; 3], dropout: f64) -> Result<Tensor> {
        let embedding = self.embedding.value();
        let mut x = embedding.embedding(&ids, None)?.mul(EMBEDDING_GAIN)?.add(&positions)?.dropout(dropout)?;
        for layer in &self.layers {
            x = block(self.recomputes, || layer.forward(&x, &mask, dropout))?;
        }
        let is_word = mask.reshape([ids.size(0)?, ids.size(1)?, 1])?.cast(DType::F32);
        let mean = self.norm.forward(&x)?.mul(&is_word)?.sum(1, false)?.div(&is_word.sum(1, false)?)?;
        Ok(self.head.forward(&mean)?)
    }
}

impl Layer {
    fn new(width: usize, hidden: usize, device: &Device) -> Result<Self> {
        Ok(Self {
            attention_norm: LayerNorm::new(width, NORM_EPSILON, device)?,
            query_key_value: Linear::new(width, 3 * width, device)?,
            attention_output: Linear::new(width, width, device)?,
            feed_forward_norm: LayerNorm::new(width, NORM_EPSILON, device)?,
            up: Linear::new(width, hidden, device)?,
            down: Linear::new(hidden, width, device)?,
        })
    }

    fn forward(&self, x: &Tensor, mask: &Tensor, dropout: f64) -> Result<Tensor> {
        let (texts, length, width) = (x.size(0)?, x.size(1)?, x.size(2)?);
        // Four heads, or as many as divide the width.
        let heads = 1 << width.trailing_zeros().min(2);
        let projected = self.query_key_value.forward(&self.attention_norm.forward(x)?)?;
        let projected = projected.reshape([texts, length, 3 * heads, width / heads])?.transpose(1, 2)?;
        let part = |index: usize| projected.narrow(1, index * heads, heads);
        let mixed = part(0)?.attention(&part(1)?, &part(2)?, AttentionOptions::new().mask(mask))?;
        let x =
            x.add(&self.attention_output.forward(&mixed.transpose(1, 2)?.reshape(x.shape())?)?.dropout(dropout)?)?;

        let hidden = self.up.forward(&self.feed_forward_norm.forward(&x)?)?.gelu_tanh()?;
        Ok(x.add(&self.down.forward(&hidden)?.dropout(dropout)?)?)
    }
}

/// The sines and cosines of Vaswani et al. (2017), which need no limit on the length: `[length, width]`.
fn positions(length: usize, width: usize, device: &Device) -> Result<Tensor> {
    let wave = |position: usize, channel: usize| {
        let angle = position as f32 * 10_000_f32.powf(-((channel / 2 * 2) as f32) / width as f32);
        POSITION_AMPLITUDE * if channel.is_multiple_of(2) { angle.sin() } else { angle.cos() }
    };
    let waves: Vec<f32> = (0..length * width).map(|index| wave(index / width, index % width)).collect();
    Ok(Tensor::from_slice(&waves, &[length, width], device)?)
}

impl Module for Network {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("embedding.weight", &self.embedding);
        visitor.module("layers", &self.layers);
        visitor.module("norm", &self.norm);
        visitor.module(HEAD, &self.head);
    }
}
