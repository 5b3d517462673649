//! T5 (Raffel et al., 2020), with the changes of v1.1 that Flan-T5 has too.

mod config;
mod layers;
mod position;
mod text;

use std::fmt;
use std::path::Path;

use singlet::nn::{Module, Visitor};
use singlet::{AttentionOptions, Device, Tensor, Variable, no_grad};

use self::config::Config;
use self::layers::Stack;
pub(crate) use self::text::TextT5;
use crate::architecture::block;
use crate::batch::{IGNORED, Objective, key_mask, padded};
use crate::error::{Result, require};
use crate::files::{Parts, Pretrained, Weights};
use crate::generate::{Decoder, Generated, GenerationConfig, KeysAndValues, Past, Search};

pub(crate) const MODEL_TYPE: &str = "t5";
const HEAD_WEIGHT: &str = "lm_head.weight";

/// A T5 or Flan-T5 network over token ids, for training loops of your own. For text, use [`Model`](crate::Model).
///
/// A batch is a slice of rows of any lengths; padding and its masks are added here. Rows should end with the
/// end-of-text token, as the model's tokenizer leaves them.
pub struct T5 {
    config: Config,
    generation: GenerationConfig,
    device: Device,
    /// The token embedding of both stacks.
    shared: Variable,
    encoder: Stack,
    decoder: Stack,
    /// The output matrix, which in the original T5 is `shared` again.
    head: Variable,
    parts: Parts,
    recomputes: bool,
}

/// The decoder with all that it has read: the encoder's output and, while generating, its own earlier tokens.
struct Reading<'a> {
    model: &'a T5,
    /// For each block.
    memory: Vec<KeysAndValues>,
    memory_mask: Tensor,
    /// For each block while generating, and otherwise empty.
    pasts: Vec<Past>,
    position: usize,
    dropout: f64,
}

impl T5 {
    /// Loads the network in the folder `name` or, if there is none, the one of that name on the Hugging Face Hub.
    pub fn load(name: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Self::from_files(&Pretrained::open(name.as_ref())?, device)
    }

    fn from_files(files: &Pretrained, device: &Device) -> Result<Self> {
        let config = Config::load(files)?;
        let generation = GenerationConfig::load(files, &config.eos_token_id.0, config.vocab_size)?;
        let mut weights = Weights::open(files, device)?;
        let shape = [config.vocab_size, config.d_model];
        // Tied weights are saved once, under any of their names.
        let aliases = ["encoder.embed_tokens.weight", "decoder.embed_tokens.weight", HEAD_WEIGHT].map(String::from);
        let shared = weights.variable_or_alias("shared.weight", &aliases, &shape)?;
        for name in &aliases[..2] {
            if !weights.is_absent_or_equal(name, &shared.value())? {
                return Err(weights
                    .error(format!("`{name}` differs from `shared.weight`, and T5's stacks share one embedding")));
            }
        }
        let encoder = Stack::encoder(&mut weights, &config)?;
        let decoder = Stack::decoder(&mut weights, &config)?;

        // As in version 5 of `transformers`, the file says whether the head is tied, and the config does not.
        let can_be_tied = config.scales_decoder_output() || !files.is_first_release;
        let is_tied = can_be_tied && weights.is_absent_or_equal(HEAD_WEIGHT, &shared.value())?;
        let head = if is_tied { shared.clone() } else { weights.variable(HEAD_WEIGHT, &shape)? };
        let (device, parts) = (device.clone(), weights.into_parts()?);
        Ok(Self { config, generation, device, shared, encoder, decoder, head, parts, recomputes: false })
    }

    /// Says whether each block runs under [`singlet::recompute`]. At first none does.
    pub fn set_recompute(&mut self, recomputes: bool) {
        self.recomputes = recomputes;
    }

    /// The logits of each target token given its source and the tokens before it: `[rows, longest target, vocabulary]`.
    pub fn logits(&self, sources: &[impl AsRef<[i32]>], targets: &[impl AsRef<[i32]>], dropout: f64) -> Result<Tensor> {
        let [ids, buckets] = self.upload_shifted(sources.len(), targets)?;
        self.read(self.upload(sources)?, dropout)?.decode(&ids, &buckets)
    }

    /// What the decoder reads while it learns `targets`: each token before the one to predict, and their buckets.
    fn upload_shifted(&self, sources: usize, targets: &[impl AsRef<[i32]>]) -> Result<[Tensor; 2]> {
        require(sources == targets.len(), format!("{sources} sources came with {} targets", targets.len()))?;
        let shift = |target: &[i32]| {
            std::iter::once(self.config.start_token()).chain(target.iter().copied()).take(target.len()).collect()
        };
        let shifted: Vec<Vec<i32>> = targets.iter().map(|target| shift(target.as_ref())).collect();
        let ids = padded(&shifted, self.config.padding_token(), &self.device)?;
        let buckets = self.decoder.position_bias.upload(0..ids.size(1)?)?;
        Ok([ids, buckets])
    }

    /// The cross-entropy of [`logits`](Self::logits), as a mean over all target tokens.
    pub fn loss(&self, sources: &[impl AsRef<[i32]>], targets: &[impl AsRef<[i32]>], dropout: f64) -> Result<Tensor> {
        (self.objective(sources, targets, dropout)?.loss)()
    }

    fn objective(
        &self,
        sources: &[impl AsRef<[i32]>],
        targets: &[impl AsRef<[i32]>],
        dropout: f64,
    ) -> Result<Objective<'_>> {
        let [shifted, shifted_buckets] = self.upload_shifted(sources.len(), targets)?;
        let [ids, mask, buckets] = self.upload(sources)?;
        let inputs = [ids, mask, buckets, shifted, shifted_buckets, padded(targets, IGNORED, &self.device)?];
        Ok(Objective::new(inputs, move |[ids, mask, buckets, shifted, shifted_buckets, targets]| {
            let logits = self.read([ids, mask, buckets], dropout)?.decode(&shifted, &shifted_buckets)?;
            Ok(logits.flatten(0, 1)?.cross_entropy(&targets.flatten(0, 1)?)?)
        }))
    }

    /// Generates a target for each source: greedily with one beam, and by beam search with more. The
    /// checkpoint's generation config supplies the end tokens and any penalties.
    pub fn generate(
        &self,
        sources: &[impl AsRef<[i32]>],
        beams: usize,
        max_new_tokens: usize,
    ) -> Result<Vec<Generated>> {
        self.search(sources, Search::new(beams, max_new_tokens, &self.generation)?)
    }

    /// The token that the decoder reads first in generation.
    fn first_token(&self) -> i32 {
        let start = self.generation.bos_token_id.filter(|&id| (0..self.config.vocab_size as i32).contains(&id));
        self.generation.decoder_start_token_id.or(start).unwrap_or(self.config.start_token())
    }

    fn search(&self, sources: &[impl AsRef<[i32]>], search: Search) -> Result<Vec<Generated>> {
        no_grad(|| {
            let mut reading = self.read(self.upload(sources)?, 0.0)?;
            reading.pasts.resize_with(self.decoder.blocks.len(), Past::default);
            search.run(&mut reading, &vec![&[self.first_token()][..]; sources.len()])
        })
    }

    /// The ids of `sources`, the mask of those that are not padding, and their buckets.
    fn upload(&self, sources: &[impl AsRef<[i32]>]) -> Result<[Tensor; 3]> {
        let ids = padded(sources, self.config.padding_token(), &self.device)?;
        let buckets = self.encoder.position_bias.upload(0..ids.size(1)?)?;
        Ok([ids, key_mask(sources, &self.device)?, buckets])
    }

    /// Runs the encoder.
    fn read(&self, [ids, mask, buckets]: [Tensor; 3], dropout: f64) -> Result<Reading<'_>> {
        let bias = self.encoder.position_bias.forward(&buckets)?;
        let view = AttentionOptions::new().mask(&mask).bias(&bias);

        let mut x = self.embed(&ids, dropout)?;
        for layer in &self.encoder.blocks {
            x = block(self.recomputes, || {
                layer.feed_forward.forward(&layer.self_attention.attend_to_self(&x, None, &view, dropout)?, dropout)
            })?;
        }
        let x = self.encoder.final_norm.forward(&x)?.dropout(dropout)?;

        let readers = self.decoder.blocks.iter().filter_map(|block| block.cross_attention.as_ref());
        let memory = readers.map(|attention| attention.project(&x)).collect::<Result<_>>()?;
        Ok(Reading { model: self, memory, memory_mask: mask, pasts: Vec::new(), position: 0, dropout })
    }

    fn embed(&self, ids: &Tensor, dropout: f64) -> Result<Tensor> {
        Ok(self.shared.value().embedding(ids, None)?.dropout(dropout)?)
    }
}

impl Reading<'_> {
    /// The logits that follow each of `ids`, which are either whole rows or the one next token of each.
    fn decode(&mut self, ids: &Tensor, buckets: &Tensor) -> Result<Tensor> {
        let Self { model, dropout, .. } = *self;
        // Padding needs no mask here: it comes last in its row, so causality hides it from every real token.
        let is_causal = ids.size(1)? > 1;
        let own_view = AttentionOptions::new().bias(&model.decoder.position_bias.forward(buckets)?).causal(is_causal);
        let memory_view = AttentionOptions::new().mask(&self.memory_mask);

        let mut x = model.embed(ids, dropout)?;
        let mut pasts = self.pasts.iter_mut();
        for (layer, memory) in model.decoder.blocks.iter().zip(&self.memory) {
            x = block(model.recomputes, || {
                let mut x = layer.self_attention.attend_to_self(&x, pasts.next(), &own_view, dropout)?;
                if let Some(attention) = &layer.cross_attention {
                    x = attention.attend_to(&x, memory, &memory_view, dropout)?;
                }
                layer.feed_forward.forward(&x, dropout)
            })?;
        }
        x = model.decoder.final_norm.forward(&x)?.dropout(dropout)?;
        if model.config.scales_decoder_output() {
            x = x.mul((model.config.d_model as f64).powf(-0.5))?;
        }
        Ok(x.linear(&model.head.value(), None)?)
    }
}

impl Decoder for Reading<'_> {
    fn step(&mut self, tokens: &[i32]) -> Result<Tensor> {
        let ids = Tensor::from_slice(tokens, &[tokens.len(), 1], &self.model.device)?;
        let buckets = self.model.decoder.position_bias.upload(self.position..self.position + 1)?;
        self.position += 1;
        Ok(self.decode(&ids, &buckets)?.squeeze(1)?)
    }

    fn reorder(&mut self, parents: &[i32]) -> Result<()> {
        let parents = Tensor::from_slice(parents, &[parents.len()], &self.model.device)?;
        self.pasts.iter_mut().try_for_each(|past| past.reorder(&parents))
    }
}

impl Module for T5 {
    fn visit(&self, visitor: &mut Visitor) {
        self.parts.visit(visitor);
    }
}

impl fmt::Debug for T5 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("T5").field("config", &self.config).finish_non_exhaustive()
    }
}
