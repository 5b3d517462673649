//! The problems that train a network, layer for layer as the peers' programs do.

use singlet::nn::{Embedding, LayerNorm, Linear, Lstm, Module, MultiheadAttention, RecurrentOptions};
use singlet::optim::{Adam, AdamW, LossScaler, Optimizer, Sgd};
use singlet::{AttentionOptions, Device, Precision, Reduction, Replay, Tensor, Variable, no_grad};
use singlet_models::ResNet;

use super::workload::{Setting, Workload, read_loss, submit};
use super::{Layout, Mode};
use crate::Result;

const LEARNING_RATE: f64 = 1e-4;

pub fn tiny_mlp(setting: &Setting) -> Result<Box<dyn Workload>> {
    let layers = vec![Linear::new(1, 200, setting.device)?, Linear::new(200, 1, setting.device)?];
    let batch = Batch { inputs: setting.batch(&[1])?, targets: setting.batch(&[1])?, loss: squared_error };
    batch.into_workload(layers, adam, setting, |layers, x| layers[1].forward(&layers[0].forward(x)?.tanh()?)?.tanh())
}

pub fn mlp(setting: &Setting) -> Result<Box<dyn Workload>> {
    let linear = |inputs, outputs| Linear::new(inputs, outputs, setting.device);
    let layers = vec![linear(784, 1024)?, linear(1024, 1024)?, linear(1024, 10)?];
    let batch = Batch { inputs: setting.batch(&[784])?, targets: setting.labels(&[], 10)?, loss: cross_entropy };
    batch.into_workload(layers, adamw, setting, |layers, x| {
        layers[2].forward(&layers[1].forward(&layers[0].forward(x)?.relu()?)?.relu()?)
    })
}

pub fn transformer(setting: &Setting) -> Result<Box<dyn Workload>> {
    let tokens = || setting.labels(&[128], 4096);
    let batch = Batch { inputs: tokens()?, targets: tokens()?, loss: cross_entropy };
    batch.into_workload(Transformer::new(4096, 256, setting.device)?, adamw, setting, Transformer::forward)
}

pub fn lstm(setting: &Setting) -> Result<Box<dyn Workload>> {
    let tagger = Tagger {
        lstm: Lstm::new(300, 100, RecurrentOptions::new().batch_first(true), setting.device)?,
        head: Linear::new(100, 64, setting.device)?,
    };
    let batch = Batch { inputs: setting.batch(&[32, 300])?, targets: setting.labels(&[32], 64)?, loss: cross_entropy };
    batch.into_workload(tagger, adam, setting, |tagger, x| tagger.head.forward(&tagger.lstm.forward(x, None, None)?.0))
}

pub fn resnet50(setting: &Setting) -> Result<Box<dyn Workload>> {
    let batch =
        Batch { inputs: setting.images([3, 224, 224])?, targets: setting.labels(&[], 1000)?, loss: cross_entropy };
    batch.into_workload(ResNet::resnet50(1000, setting.device)?, sgd, setting, ResNet::forward)
}

fn adam(parameters: Vec<Variable>) -> Box<dyn Optimizer> {
    Box::new(Adam::new(parameters).learning_rate(LEARNING_RATE))
}

fn adamw(parameters: Vec<Variable>) -> Box<dyn Optimizer> {
    Box::new(AdamW::new(parameters).learning_rate(LEARNING_RATE).weight_decay(0.01))
}

fn sgd(parameters: Vec<Variable>) -> Box<dyn Optimizer> {
    Box::new(Sgd::new(parameters).learning_rate(LEARNING_RATE).momentum(0.9))
}

fn squared_error(outputs: &Tensor, targets: &Tensor) -> singlet::Result<Tensor> {
    outputs.mse_loss(targets, Reduction::Mean)
}

/// The mean over all positions.
fn cross_entropy(logits: &Tensor, labels: &Tensor) -> singlet::Result<Tensor> {
    logits.flatten(0, -2)?.cross_entropy(&labels.flatten(0, -1)?)
}

/// The one batch that every step learns from.
struct Batch {
    inputs: Tensor,
    targets: Tensor,
    loss: fn(&Tensor, &Tensor) -> singlet::Result<Tensor>,
}

/// A network and its batch. In training, a step is a whole update.
struct Network<M> {
    model: M,
    forward: fn(&M, &Tensor) -> singlet::Result<Tensor>,
    batch: Batch,
    optimizer: Option<Box<dyn Optimizer>>,
    precision: Precision,
    scaler: Option<LossScaler>,
    replay: Option<Replay>,
}

impl Batch {
    fn into_workload<M: Module + 'static>(
        self,
        model: M,
        optimizer: fn(Vec<Variable>) -> Box<dyn Optimizer>,
        setting: &Setting,
        forward: fn(&M, &Tensor) -> singlet::Result<Tensor>,
    ) -> Result<Box<dyn Workload>> {
        let is_training = setting.mode == Mode::Training;
        model.set_training(is_training);
        let precision = setting.precision;
        model.cast_parameters(precision.weights())?;
        let optimizer = is_training.then(|| optimizer(model.parameters()));
        let (scaler, replay) = ((precision == Precision::F16).then(LossScaler::new), setting.replays.then(Replay::new));
        Ok(Box::new(Network { model, forward, batch: self, optimizer, precision, scaler, replay }))
    }
}

impl<M: Module> Workload for Network<M> {
    fn step(&mut self) -> Result<Vec<Tensor>> {
        let Batch { inputs, targets, loss } = &self.batch;
        let forward = || self.precision.run(|| (self.forward)(&self.model, inputs));
        let Some(optimizer) = &mut self.optimizer else { return submit(vec![no_grad(forward)?]) };
        let differentiate = || {
            let loss = self.precision.run(|| loss(&forward()?, targets))?;
            let gradients = self.scaler.as_ref().map_or_else(|| loss.backward(), |scaler| scaler.backward(&loss))?;
            Ok::<_, singlet::Error>((loss, gradients))
        };
        let scale = self.scaler.as_ref().map_or(1.0, LossScaler::scale);
        let (loss, mut gradients) = match &mut self.replay {
            Some(replay) => replay.run(&[inputs, targets], scale.to_bits(), differentiate),
            None => differentiate(),
        }?;
        if let Some(scaler) = &mut self.scaler {
            let vitals = gradients.require_finite(&loss)?;
            optimizer.step(&gradients)?;
            scaler.update(&vitals)?;
        } else {
            optimizer.step(&gradients)?;
            read_loss(&loss)?;
        }
        Ok(Vec::new())
    }

    fn parameters(&self) -> usize {
        self.model.parameters().iter().map(|parameter| parameter.value().len()).sum()
    }

    fn layout(&self) -> Option<Layout> {
        let inputs = &self.batch.inputs;
        (inputs.rank() == 4).then(|| if inputs.is_channels_last() { Layout::Nhwc } else { Layout::Nchw })
    }
}

/// Four pre-norm layers, with no positions, mask or final norm.
#[derive(Module)]
struct Transformer {
    embedding: Embedding,
    layers: Vec<Layer>,
    head: Linear,
}

#[derive(Module)]
struct Layer {
    attention_norm: LayerNorm,
    attention: MultiheadAttention,
    feed_forward_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

/// Labels each step of a sequence.
#[derive(Module)]
struct Tagger {
    lstm: Lstm,
    head: Linear,
}

impl Transformer {
    fn new(vocabulary: usize, width: usize, device: &Device) -> Result<Self> {
        let layer = |_| {
            Ok(Layer {
                attention_norm: LayerNorm::new(width, 1e-5, device)?,
                attention: MultiheadAttention::new(width, 4, device)?,
                feed_forward_norm: LayerNorm::new(width, 1e-5, device)?,
                up: Linear::new(width, 4 * width, device)?,
                down: Linear::new(4 * width, width, device)?,
            })
        };
        Ok(Self {
            embedding: Embedding::new(vocabulary, width, device)?,
            layers: (0..4).map(layer).collect::<Result<_>>()?,
            head: Linear::new(width, vocabulary, device)?,
        })
    }

    fn forward(&self, tokens: &Tensor) -> singlet::Result<Tensor> {
        let mut x = self.embedding.forward(tokens)?;
        for layer in &self.layers {
            let normed = layer.attention_norm.forward(&x)?;
            x = x.add(layer.attention.forward(&normed, &normed, &normed, AttentionOptions::new())?)?;
            x = x.add(layer.down.forward(&layer.up.forward(&layer.feed_forward_norm.forward(&x)?)?.gelu()?)?)?;
        }
        self.head.forward(&x)
    }
}
