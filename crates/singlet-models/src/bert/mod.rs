//! BERT, RoBERTa and XLM-R, with a head for labels or numbers, on texts or on pairs of texts.

mod choice;
mod config;
mod encoder;
mod head;

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use singlet::nn::{Module, Visitor};
use singlet::{Device, Tensor};

pub(crate) use self::choice::task_of;
use self::config::{Config, Family};
use self::encoder::Encoder;
use self::head::{Layer, POOLER};
use crate::architecture::{AdapterLayout, Architecture, HEAD};
use crate::batch::Objective;
use crate::data::Example;
use crate::encoded::{Encoded, Target};
use crate::error::Result;
use crate::files::{Parts, Pretrained, Staging, Weights};
use crate::generate::Search;
use crate::outputs::Outputs;
use crate::preprocessing::Preprocessing;
use crate::purpose::Purpose;
use crate::recipe::Recipe;
use crate::task::{Companion, Prediction, Task};
use crate::tokenizer::Tokenizer;

pub(crate) const MODEL_TYPES: [&str; 3] = ["bert", "roberta", "xlm-roberta"];

/// The key in `config.json` that says whether the head was trained on pairs.
const PAIRS: &str = "singlet_pairs";
/// The key for a regression's [`Outputs::scale`], which the saved weights have been multiplied by.
const SCALE: &str = "singlet_scale";
/// The key that is false if the encoder came with no pooler, and the one in the file is only part of the head.
const HAS_POOLER: &str = "singlet_has_pooler";

pub(crate) struct Bert {
    encoder: Encoder,
    head: head::Network,
    outputs: Outputs,
    companion: Companion,
    has_pooler: bool,
    tokenizer: Tokenizer,
    parts: Parts,
    /// The whole of `config.json`, with the keys that only other libraries read.
    config: Value,
}

impl Bert {
    /// Loads an encoder with its head. Given a `purpose`, it makes a head for that if the checkpoint has none that suits.
    pub fn load(files: &Pretrained, purpose: Option<&Purpose>, device: &Device) -> Result<Self> {
        let config = Config::load(files, purpose.is_some_and(|purpose| purpose.is_first_release))?;
        let mut weights = Weights::open(files, device)?;
        let pooler = Layer::read(&weights, &config, POOLER)?.filter(|_| files.config[HAS_POOLER] != false);
        let stored = choice::read(files, &config, &weights, purpose)?;
        let (layers, outputs) = match purpose {
            Some(purpose) => choice::fit(stored, purpose, pooler.clone(), &config, device)?,
            None => stored.ok_or_else(|| {
                files.source.error(
                    "it is an encoder with no head for whole texts, so it has no labels\n\
                     help: make a classifier of it with `singlet train`, or with `Model::load_for`",
                )
            })?,
        };
        let (tokenizer, family) = (Tokenizer::load(files, config.vocab_size)?, config.model_type);
        let encoder = Encoder::load(config, &mut weights, device)?;

        // Under `bias="all"`, PEFT saves the head's biases again by the names of its own wrapper.
        [HEAD, "classifier.modules_to_save.", "classifier.original_module."]
            .iter()
            .for_each(|name| weights.discard(name));
        let (mut parts, has_pooler) = (weights.into_parts()?, pooler.is_some());
        // Unless it is the head's dense layer, nothing uses the pooler. It is a parameter as it is in `transformers`.
        if let Some(pooler) = pooler.filter(|_| family != Family::Bert || layers.dense.is_none()) {
            pooler.add_to(&mut parts, POOLER);
        }
        let head = layers.add_to(&mut parts, family);

        let has_pairs = |purpose: &Purpose| purpose.examples.iter().any(|example| example.pair.is_some());
        let companion = match purpose.map(has_pairs).or(files.config[PAIRS].as_bool()) {
            Some(true) => Companion::Pair,
            Some(false) => Companion::Nothing,
            None => Companion::OptionalPair,
        };
        Ok(Self { encoder, head, outputs, companion, has_pooler, tokenizer, parts, config: files.config.clone() })
    }

    fn upload(&self, batch: &[&Encoded]) -> Result<[Tensor; 4]> {
        let (rows, types): (Vec<_>, Vec<_>) = batch.iter().map(|row| (&row.source.ids[..], &row.tags[..])).unzip();
        self.encoder.upload(&rows, &types)
    }

    fn logits(&self, tokens: [Tensor; 4], dropout: f64) -> Result<Tensor> {
        let dropout = self.encoder.config.dropouts(dropout);
        let first = self.encoder.forward(tokens, dropout)?.narrow(1, 0, 1)?.squeeze(1)?;
        Ok(self.head.forward(&first, dropout.head)?)
    }

    /// The keys of `config.json` that describe the head.
    fn head_config(&self) -> Map<String, Value> {
        let labels = || self.outputs.names().iter().zip(0..);
        let mut keys = Map::new();
        let mut set = |key: &str, value: Value| keys.insert(key.into(), value);
        set("architectures", json!([self.encoder.config.model_type.class()]));
        set("problem_type", self.outputs.problem_type());
        set("id2label", labels().map(|(name, class)| (class.to_string(), json!(name))).collect());
        set("label2id", labels().map(|(name, class)| (name.clone(), json!(class))).collect());
        set(SCALE, json!(self.outputs.scale));
        set(HAS_POOLER, json!(self.has_pooler || !self.head.is_linear()));
        if self.companion != Companion::OptionalPair {
            set(PAIRS, json!(self.companion == Companion::Pair));
        }
        if self.config.get("num_labels").is_some() {
            set("num_labels", json!(self.outputs.len()));
        }
        keys
    }

    /// The name that `AutoModelForSequenceClassification` has for a weight.
    fn full_name(&self, name: String) -> String {
        if name.starts_with("classifier.") {
            name
        } else {
            format!("{}.{name}", self.encoder.config.model_type.prefix())
        }
    }
}

impl Module for Bert {
    fn visit(&self, visitor: &mut Visitor) {
        self.parts.visit(visitor);
    }
}

impl Architecture for Bert {
    fn task(&self) -> Task {
        self.outputs.task()
    }

    fn recipe(&self, has_adapters: bool) -> Recipe {
        let rate = match self.encoder.config.hidden_size {
            _ if has_adapters => 5e-4,
            ..=384 => 1e-4,
            385..=768 => 3e-5,
            _ => 1e-5,
        };
        Recipe::new(3, 8, rate, self.encoder.config.own_dropout())
    }

    fn companion(&self) -> Companion {
        self.companion
    }

    fn outputs(&self) -> Option<&Outputs> {
        Some(&self.outputs)
    }

    fn tokenizer(&self) -> Option<&Tokenizer> {
        Some(&self.tokenizer)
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

    fn encode_target(&self, target: &str, _: usize) -> Result<Target> {
        self.outputs.encode(target)
    }

    fn objective<'a>(&'a self, batch: &'a [&Encoded], dropout: f64) -> Result<Objective<'a>> {
        let [ids, types, positions, mask] = self.upload(batch)?;
        let targets = self.outputs.targets(batch, ids.device())?;
        Ok(Objective::new([ids, types, positions, mask, targets], move |[ids, types, positions, mask, targets]| {
            self.outputs.loss(&self.logits([ids, types, positions, mask], dropout)?, &targets)
        }))
    }

    fn predict(&self, batch: &[&Encoded], _: Search) -> Result<Vec<Prediction>> {
        self.outputs.predict(&self.logits(self.upload(batch)?, 0.0)?)
    }

    fn is_in_head(&self, name: &str) -> bool {
        let layers = if self.head.is_linear() { [HEAD; 2] } else { self.encoder.config.model_type.head_names() };
        layers.iter().any(|layer| name.rsplit_once('.').is_some_and(|(owner, _)| owner == *layer))
    }

    fn export(&self, mut weights: BTreeMap<String, Tensor>) -> Result<BTreeMap<String, Tensor>> {
        weights.extend(self.head.export(self.outputs.scale)?);
        // Beside a linear head, the encoder keeps the names of `AutoModel` that the first release gave it.
        if self.head.is_linear() {
            return Ok(weights);
        }
        Ok(weights.into_iter().map(|(name, weight)| (self.full_name(name), weight)).collect())
    }

    fn adapter_layout(&self) -> Result<AdapterLayout> {
        let family = self.encoder.config.model_type;
        let standard = self.head.export(self.outputs.scale)?.into_iter().filter(|(name, _)| !name.starts_with(HEAD));
        Ok(AdapterLayout {
            task_type: Some("SEQ_CLS"),
            prefix: format!("{}.", family.prefix()),
            head_modules: if family == Family::Bert { &["pooler", "classifier"] } else { &["classifier"] },
            head: standard.map(|(name, weight)| (self.full_name(name), weight)).collect(),
            config: self.head_config(),
        })
    }

    fn write_config(&self, folder: &mut Staging) -> Result<()> {
        let mut config = self.config.clone();
        self.head_config().into_iter().for_each(|(key, value)| config[key] = value);
        folder.write_config(config)
    }

    fn write_text_files(&self, folder: &mut Staging, preprocessing: &Preprocessing) -> Result<()> {
        self.tokenizer.save(folder, Some(preprocessing.max_length))
    }
}
