//! BERT, RoBERTa and XLM-R as classifiers of texts or of pairs of texts.

mod config;
mod encoder;

use serde_json::{Map, Value, json};
use singlet::nn::{Linear, Module, Visitor};
use singlet::{DType, Device, Tensor, Variable};

use self::config::Config;
use self::encoder::Encoder;
use crate::architecture::{Architecture, Companion, Encoded, HEAD, Prediction, Task, Tokens};
use crate::classes::{Classes, classification_loss};
use crate::data::Example;
use crate::error::Result;
use crate::files::{CONFIG, Parts, Source, Staging, Weights};
use crate::generate::Search;
use crate::tokenizer::Tokenizer;
use crate::train::Recipe;

pub(crate) const MODEL_TYPES: [&str; 3] = ["bert", "roberta", "xlm-roberta"];

/// Not `classifier`, which `transformers` would take for its own head and put behind the pooler.
const HEAD_WEIGHTS: [&str; 2] = ["head.weight", "head.bias"];
/// The key in `config.json` that says whether the head was trained on pairs.
const PAIRS: &str = "singlet_pairs";

/// An encoder, with one linear layer on its first token.
pub(crate) struct Bert {
    encoder: Encoder,
    head: Linear,
    labels: Classes,
    needs_pairs: bool,
    tokenizer: Tokenizer,
    parts: Parts,
    /// The whole of `config.json`, with the keys that only other libraries read.
    config: Value,
}

impl Bert {
    /// Loads a classifier. Given `training` examples, it makes a head for them if the checkpoint has none that suits.
    pub fn load(source: &Source, training: Option<&[Example]>, device: &Device) -> Result<Self> {
        let (sizes, config) = (Config::load(source)?, source.json::<Value>(CONFIG)?);
        let mut weights = Weights::open(source, device)?;
        let saved = weights.contains(HEAD_WEIGHTS[0]).then(|| saved_labels(&config, source)).transpose()?;
        let (labels, keeps_head) = choose_labels(saved, training, source)?;
        if ["classifier.weight", "classifier.out_proj.weight"].iter().any(|name| weights.contains(name)) {
            tracing::warn!("only the checkpoint's encoder is used: its own classifier gives way to a new head");
        }
        let tokenizer = Tokenizer::load(source, sizes.vocab_size)?;
        let encoder = Encoder::load(sizes, &mut weights, device)?;

        let classes = labels.names().len();
        let part = |name: &str, shape: &[usize]| -> Result<Variable> {
            let zeros = || Ok(Tensor::zeros(shape, DType::F32, device)?.contiguous());
            Ok(Variable::new(if keeps_head { weights.tensor(name, shape) } else { zeros() }?))
        };
        let [weight, bias] =
            [part(HEAD_WEIGHTS[0], &[classes, encoder.config.hidden_size])?, part(HEAD_WEIGHTS[1], &[classes])?];
        let mut parts = weights.into_parts();
        let head = parts.add_linear(HEAD, Linear::from_weights(weight, Some(bias)));

        let has_pairs = |examples: &[Example]| examples.iter().any(|example| example.pair.is_some());
        let needs_pairs = training.map_or(config[PAIRS] == true, has_pairs);
        Ok(Self { encoder, head, labels, needs_pairs, tokenizer, parts, config })
    }

    fn logits(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        let (rows, types): (Vec<_>, Vec<_>) = batch.iter().map(|row| (&row.source.ids[..], &row.tags[..])).unzip();
        let first = self.encoder.forward(&rows, &types, dropout)?.narrow(1, 0, 1)?.squeeze(1)?;
        Ok(self.head.forward(&first.dropout(dropout)?)?)
    }
}

fn saved_labels(config: &Value, source: &Source) -> Result<Classes> {
    let count = config["id2label"].as_object().map_or(0, Map::len);
    let names = (0..count).map(|class| config["id2label"][class.to_string()].as_str().map(String::from));
    let labels =
        names.collect::<Option<Vec<_>>>().ok_or("the classes must be numbered from 0").and_then(Classes::try_from);
    labels.map_err(|cause| source.error(format!("in `id2label` of {CONFIG}, {cause}")))
}

/// The model's labels, and whether they are those of the `saved` head.
fn choose_labels(saved: Option<Classes>, training: Option<&[Example]>, source: &Source) -> Result<(Classes, bool)> {
    let mut targets = training.into_iter().flatten().filter_map(|example| example.target.as_deref());
    match (saved, training) {
        (Some(saved), _) if targets.all(|target| !saved.encode(target).ids.is_empty()) => Ok((saved, true)),
        (saved, Some(training)) => {
            if saved.is_some() {
                tracing::warn!("the data has labels that the model does not know, so it gets a new head");
            }
            Ok((Classes::learn(training)?, false))
        }
        (_, None) => Err(source.error(
            "it is an encoder with no head that Singlet trained, so it has no labels\n\
             help: make a classifier of it with `singlet train`, or with `Model::load_for`",
        )),
    }
}

impl Module for Bert {
    fn visit(&self, visitor: &mut Visitor) {
        self.parts.visit(visitor);
    }
}

impl Architecture for Bert {
    fn task(&self) -> Task {
        Task::Classify
    }

    fn recipe(&self) -> Recipe {
        Recipe::new(3, 8, self.encoder.config.hidden_dropout_prob)
    }

    fn companion(&self) -> Companion {
        if self.needs_pairs { Companion::Pair } else { Companion::Nothing }
    }

    fn longest_input(&self) -> usize {
        self.encoder.config.longest_input()
    }

    fn set_recompute(&mut self, recomputes: bool) -> Result<()> {
        self.encoder.recomputes = recomputes;
        Ok(())
    }

    fn encode_input(&self, example: &Example, limit: usize) -> Result<Encoded> {
        let (source, mut tags) = self.tokenizer.encode_segments(&example.text, example.pair.as_deref(), limit)?;
        // RoBERTa has one token type, whatever its tokenizer says.
        if self.encoder.config.type_vocab_size == 1 {
            tags.fill(0);
        }
        Ok(Encoded { tags, ..source.into() })
    }

    fn encode_target(&self, target: &str, _: usize) -> Result<Tokens> {
        Ok(self.labels.encode(target))
    }

    fn loss(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        classification_loss(&self.logits(batch, dropout)?, batch)
    }

    fn predict(&self, batch: &[&Encoded], _: Search) -> Result<Vec<Prediction>> {
        self.labels.predict(&self.logits(batch, 0.0)?)
    }

    fn describe(&self, folder: &mut Staging, _: usize) -> Result<()> {
        let labels = || self.labels.names().iter().zip(0..);
        let mut config = self.config.clone();
        config["architectures"] = json!([self.encoder.config.model_type.class()]);
        config["id2label"] = labels().map(|(name, class)| (class.to_string(), json!(name))).collect();
        config["label2id"] = labels().map(|(name, class)| (name.clone(), json!(class))).collect();
        config[PAIRS] = self.needs_pairs.into();
        if let Some(count) = config.get_mut("num_labels") {
            *count = self.labels.names().len().into();
        }
        folder.write_config(config)?;
        self.tokenizer.save(folder)
    }
}
