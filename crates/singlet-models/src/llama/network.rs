//! Llama over token ids.

use std::iter::repeat_n;

use singlet::nn::RmsNorm;
use singlet::{AttentionOptions, Device, Tensor, Variable};

use super::config::Config;
use super::layer::{Layer, norm};
use super::rotary::Rotation;
use crate::architecture::block;
use crate::batch::{Objective, padded};
use crate::encoded::Encoded;
use crate::error::{Result, require};
use crate::files::Weights;
use crate::generate::{Decoder, Past};

const HEAD_WEIGHT: &str = "lm_head.weight";

pub(super) struct Network {
    pub config: Config,
    pub recomputes: bool,
    device: Device,
    frequencies: Vec<f32>,
    embedding: Variable,
    layers: Vec<Layer>,
    norm: RmsNorm,
    /// The output matrix, which in the smaller models is the embedding again.
    head: Variable,
}

/// The network part-way through continuing some prompts. They are padded on the left, so that all end together.
pub(super) struct Continuation<'a> {
    network: &'a Network,
    /// Until the first step has read them.
    prompts: Option<Vec<i32>>,
    /// The padding before each row.
    gaps: Vec<usize>,
    /// The tokens that have been read in each row, with its padding.
    length: usize,
    pasts: Vec<Past>,
}

impl Network {
    /// If the config ties the head, a different one in the file is used unless it `must_tie`.
    pub fn load(config: Config, weights: &mut Weights, must_tie: bool, device: &Device) -> Result<Self> {
        let (shape, count) = ([config.vocab_size, config.hidden_size], config.num_hidden_layers);
        // Tied weights are saved once, under either name.
        let aliases = Vec::from_iter(config.tie_word_embeddings.then(|| HEAD_WEIGHT.to_owned()));
        let embedding = weights.variable_or_alias("model.embed_tokens.weight", &aliases, &shape)?;
        let layers = (0..count).map(|index| Layer::load(weights, &config, &format!("model.layers.{index}")));
        let layers = layers.collect::<Result<_>>()?;
        if weights.contains(&format!("model.layers.{count}.input_layernorm.weight")) {
            return Err(weights.error(format!("there are more layers than the {count} in the config")));
        }
        let norm = norm(weights, &config, "model.norm")?;
        let is_tied =
            config.tie_word_embeddings && (must_tie || weights.is_absent_or_equal(HEAD_WEIGHT, &embedding.value())?);
        let head = if is_tied { embedding.clone() } else { weights.variable(HEAD_WEIGHT, &shape)? };
        let (frequencies, device) = (config.frequencies(), device.clone());
        Ok(Self { config, recomputes: false, device, frequencies, embedding, layers, norm, head })
    }

    pub fn is_tied(&self) -> bool {
        self.head == self.embedding
    }

    /// The mean cross-entropy of each target token that is learnt, given its prompt and the tokens before it.
    pub fn objective(&self, rows: &[&Encoded], dropout: f64) -> Result<Objective<'_>> {
        let input =
            |Encoded { source, target, .. }: &Encoded| [&source.ids, &target.ids[..target.ids.len() - 1]].concat();
        let inputs: Vec<Vec<i32>> = rows.iter().copied().map(input).collect();
        let ids = padded(&inputs, 0, &self.device)?;
        let length = ids.size(1)?;
        let Rotation { cosines, sines } = Rotation::at(&Vec::from_iter(0..length), 1, &self.frequencies, &self.device)?;

        // Logits are by far the widest tensor, so they are made only where there is something to predict.
        let (mut places, mut targets) = (Vec::new(), Vec::new());
        for (row, Encoded { source, target, .. }) in rows.iter().enumerate() {
            for (at, &token) in
                target.ids.iter().enumerate().filter(|&(at, _)| target.is_context.get(at) != Some(&true))
            {
                places.push((row * length + source.ids.len() - 1 + at) as i32);
                targets.push(token);
            }
        }
        let [places, targets] = [places, targets].map(|ids| Tensor::from_slice(&ids, &[ids.len()], &self.device));

        Ok(Objective::new([ids, cosines, sines, places?, targets?], move |[ids, cosines, sines, places, targets]| {
            // Padding needs no mask here: it comes last in its row, so causality hides it from every real token.
            let (rotation, view) = (Rotation { cosines, sines }, AttentionOptions::new().causal(true).dropout(dropout));
            let mut x = self.embed(&ids)?;
            for layer in &self.layers {
                x = block(self.recomputes, || layer.forward(&x, &rotation, &view, None))?;
            }
            Ok(self.logits(&x.flatten(0, 1)?.index_select(0, &places)?)?.cross_entropy(&targets)?)
        }))
    }

    /// Gets ready to continue each of `prompts` in `beams` rows.
    pub fn continuation(&self, prompts: &[&[i32]], beams: usize) -> Continuation<'_> {
        let longest = prompts.iter().map(|prompt| prompt.len()).max().unwrap_or(0);
        let rows = || prompts.iter().flat_map(|&prompt| repeat_n(prompt, beams));
        Continuation {
            network: self,
            prompts: Some(rows().flat_map(|row| repeat_n(0, longest - row.len()).chain(row.iter().copied())).collect()),
            gaps: rows().map(|row| longest - row.len()).collect(),
            length: 0,
            pasts: self.layers.iter().map(|_| Past::default()).collect(),
        }
    }

    fn embed(&self, ids: &Tensor) -> singlet::Result<Tensor> {
        self.embedding.value().embedding(ids, self.config.pad_token_id)
    }

    fn logits(&self, x: &Tensor) -> singlet::Result<Tensor> {
        self.norm.forward(x)?.linear(&self.head.value(), None)
    }
}

impl Decoder for Continuation<'_> {
    /// The first step reads the prompts, in place of the token that it is given.
    fn step(&mut self, tokens: &[i32]) -> Result<Tensor> {
        let (network, rows) = (self.network, self.gaps.len());
        let ids = self.prompts.take().unwrap_or_else(|| tokens.to_vec());
        let (start, count) = (self.length, ids.len() / rows);
        self.length += count;
        if let Some((key, limit)) = network.config.cache_limit() {
            require(self.length <= limit, format!("generating past the `{key}` of {limit} tokens is not supported"))?;
        }

        let (gaps, end) = (self.gaps.iter(), self.length);
        let positions: Vec<usize> =
            gaps.clone().flat_map(|&gap| (start..end).map(move |at| at.saturating_sub(gap))).collect();
        let rotation = Rotation::at(&positions, rows, &network.frequencies, &network.device)?;
        let is_real: Vec<bool> = gaps.flat_map(|&gap| (0..end).map(move |at| at >= gap)).collect();
        let mask = Tensor::from_slice(&is_real, &[rows, 1, 1, 1, end], &network.device)?;
        let view = AttentionOptions::new().mask(&mask).causal(count > 1);

        let mut x = network.embed(&Tensor::from_slice(&ids, &[rows, count], &network.device)?)?;
        for (layer, past) in network.layers.iter().zip(&mut self.pasts) {
            x = layer.forward(&x, &rotation, &view, Some(past))?;
        }
        Ok(network.logits(&x.narrow(1, count - 1, 1)?.squeeze(1)?)?)
    }

    fn reorder(&mut self, parents: &[i32]) -> Result<()> {
        let parents = Tensor::from_slice(parents, &[parents.len()], &self.network.device)?;
        self.pasts.iter_mut().try_for_each(|past| past.reorder(&parents))
    }
}
