//! The network, after See et al. (2017) and, for the features, Sharma et al. (2018).
//!
//! The decoder is two LSTMs with the attention between them: the first follows the output so far and asks where to
//! look, and the second takes in what was seen. Nothing feeds back from the second to the first, so under teacher
//! forcing each layer runs once over all the steps.

use singlet::nn::{Embedding, Linear, Lstm, Module, RecurrentOptions};
use singlet::{Device, LstmState, Tensor};

use super::PointerGeneratorSize;
use super::alphabet::{Alphabet, Outputs, PADDING};
use crate::batch::{key_mask, padded};
use crate::error::Result;
use crate::generate::Decoder;

/// Added to every probability, so that its logarithm is finite.
const LEAST_PROBABILITY: f64 = 1e-12;

#[derive(Module)]
pub(super) struct Network {
    #[module(skip)]
    device: Device,
    /// Its embedding is the decoder's too.
    source: Encoder,
    features: Option<Encoder>,
    follower: Lstm,
    decoder: Lstm,
    classifier: Linear,
    /// The logits of generating and of copying.
    switch: Linear,
}

/// A bidirectional LSTM over symbols, and additive attention over its states.
#[derive(Module)]
struct Encoder {
    embedding: Embedding,
    lstm: Lstm,
    key: Linear,
    query: Linear,
    score: Linear,
}

/// What an [`Encoder`] made of a batch.
struct Memory {
    /// `[rows, length, 2 * hidden]`.
    states: Tensor,
    /// `[rows, 1, length, hidden]`.
    keys: Tensor,
    /// `[rows, 1, length]`, false at padding.
    mask: Tensor,
    /// `[rows, 1, 2 * hidden]`: where each direction ended.
    summary: Tensor,
}

/// The decoder with all that it has read.
pub(super) struct Reading<'a> {
    network: &'a Network,
    pub outputs: Outputs,
    /// `[rows, 1, length]`: the column that copying each symbol of the source adds to.
    columns: Tensor,
    source: Memory,
    features: Option<Memory>,
    /// Of the follower and of the decoder.
    states: [Option<LstmState>; 2],
    dropout: f64,
}

impl Network {
    pub fn new(size: PointerGeneratorSize, alphabet: &Alphabet, device: &Device) -> Result<Self> {
        let PointerGeneratorSize { embedding_size: embedding, hidden_size: hidden } = size;
        let source = Encoder::new(alphabet.character_ids(), size, device)?;
        let features = alphabet.feature_ids().map(|symbols| Encoder::new(symbols, size, device)).transpose()?;
        let features_width = if features.is_some() { 2 * hidden } else { 0 };
        let context = 2 * hidden + features_width;
        let options = RecurrentOptions::new().batch_first(true);
        Ok(Self {
            device: device.clone(),
            source,
            features,
            follower: Lstm::new(embedding + features_width, hidden, options, device)?,
            decoder: Lstm::new(hidden + context, hidden, options, device)?,
            classifier: Linear::new(2 * hidden + context, alphabet.character_ids(), device)?,
            switch: Linear::new(2 * hidden + context, 2, device)?,
        })
    }

    /// Runs the encoders.
    pub fn read(&self, sources: &[&[i32]], features: &[&[i32]], dropout: f64) -> Result<Reading<'_>> {
        let outputs = Outputs::new(self.source.embedding.weight.value().size(0)?, sources);
        let (rows, columns) = (map(sources, |id| outputs.row(id)), map(sources, |id| outputs.column(id)));
        let features = self.features.as_ref().map(|encoder| encoder.read(features, dropout, &self.device));
        Ok(Reading {
            network: self,
            outputs,
            columns: padded(&columns, PADDING, &self.device)?.unsqueeze(1)?,
            source: self.source.read(&rows, dropout, &self.device)?,
            features: features.transpose()?,
            states: [None, None],
            dropout,
        })
    }
}

pub(super) fn map(rows: &[impl AsRef<[i32]>], change: impl Fn(i32) -> i32) -> Vec<Vec<i32>> {
    rows.iter().map(|row| row.as_ref().iter().copied().map(&change).collect()).collect()
}

impl Encoder {
    fn new(symbols: usize, size: PointerGeneratorSize, device: &Device) -> Result<Self> {
        let PointerGeneratorSize { embedding_size: embedding, hidden_size: hidden } = size;
        Ok(Self {
            embedding: Embedding::with_padding(symbols, embedding, PADDING as usize, device)?,
            lstm: Lstm::new(embedding, hidden, RecurrentOptions::new().bidirectional(true).batch_first(true), device)?,
            key: Linear::new(2 * hidden, hidden, device)?,
            query: Linear::without_bias(hidden, hidden, device)?,
            score: Linear::without_bias(hidden, 1, device)?,
        })
    }

    fn embed(&self, rows: &[impl AsRef<[i32]>], dropout: f64, device: &Device) -> Result<Tensor> {
        Ok(self.embedding.forward(&padded(rows, PADDING, device)?)?.dropout(dropout)?)
    }

    fn read(&self, rows: &[impl AsRef<[i32]>], dropout: f64, device: &Device) -> Result<Memory> {
        let lengths: Vec<i32> = rows.iter().map(|row| row.as_ref().len() as i32).collect();
        let lengths = Tensor::from_slice(&lengths, &[rows.len()], device)?;
        let (states, last) = self.lstm.forward(&self.embed(rows, dropout, device)?, None, Some(&lengths))?;
        Ok(Memory {
            keys: self.key.forward(&states)?.unsqueeze(1)?,
            mask: key_mask(rows, device)?.squeeze(1)?,
            summary: last.hidden.transpose(0, 1)?.flatten(1, 2)?.unsqueeze(1)?,
            states,
        })
    }

    /// The weights that `[rows, steps, hidden]` queries give to the memory's positions: `[rows, steps, length]`.
    fn attend(&self, memory: &Memory, queries: &Tensor) -> singlet::Result<Tensor> {
        let pairs = self.query.forward(queries)?.unsqueeze(2)?.add(&memory.keys)?.tanh()?;
        memory.mask.select(self.score.forward(&pairs)?.squeeze(3)?, f64::NEG_INFINITY)?.softmax(-1)
    }
}

impl Reading<'_> {
    /// The log-probabilities of what follows each of the `previous` symbols: `[rows, steps, columns]`.
    pub fn decode(&mut self, previous: &[impl AsRef<[i32]>]) -> Result<Tensor> {
        let Self { network, dropout, .. } = *self;
        let mut x = network.source.embed(&map(previous, |id| self.outputs.row(id)), dropout, &network.device)?;
        if let Some(Memory { summary, .. }) = &self.features {
            x = Tensor::cat(&[&x, &summary.expand([x.size(0)?, x.size(1)?, summary.size(2)?])?], 2)?;
        }
        let (queries, follower) = network.follower.forward(&x, self.states[0].as_ref(), None)?;

        let attention = network.source.attend(&self.source, &queries)?;
        let mut seen = vec![queries.clone(), attention.matmul(&self.source.states)?];
        if let Some((encoder, memory)) = network.features.as_ref().zip(self.features.as_ref()) {
            seen.push(encoder.attend(memory, &queries)?.matmul(&memory.states)?);
        }
        let seen = Tensor::cat(&seen, 2)?.dropout(dropout)?;
        let (hidden, decoder) = network.decoder.forward(&seen, self.states[1].as_ref(), None)?;
        self.states = [Some(follower), Some(decoder)];

        let evidence = Tensor::cat(&[hidden.dropout(dropout)?, seen], 2)?;
        let shares = network.switch.forward(&evidence)?.softmax(-1)?.chunk(2, -1)?;
        let generated = network.classifier.forward(&evidence)?.softmax(-1)?.mul(&shares[0])?;
        let generated = generated.pad(&[0, self.outputs.strangers() as isize], 0.0)?;
        let mixed = generated.scatter_add(2, &self.columns.expand(attention.shape())?, &attention.mul(&shares[1])?)?;
        Ok(mixed.add(LEAST_PROBABILITY)?.log()?)
    }
}

impl Decoder for Reading<'_> {
    fn step(&mut self, tokens: &[i32]) -> Result<Tensor> {
        Ok(self.decode(tokens.as_chunks::<1>().0)?.squeeze(1)?)
    }

    fn reorder(&mut self, parents: &[i32]) -> Result<()> {
        let parents = Tensor::from_slice(parents, &[parents.len()], &self.network.device)?;
        for part in self.states.iter_mut().flatten().flat_map(|state| [&mut state.hidden, &mut state.cell]) {
            *part = part.index_select(1, &parents)?;
        }
        Ok(())
    }
}
