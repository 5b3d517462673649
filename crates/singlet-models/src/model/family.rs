//! Which architecture a model's files are for.

use serde_json::Value;
use singlet::Device;

use crate::architecture::{Architecture, Task};
use crate::bert::{self, Bert};
use crate::classifier::{self, Classifier};
use crate::data::Example;
use crate::error::Result;
use crate::files::{CONFIG, Source};
use crate::llama::{self, Llama};
use crate::pointer_generator::{self, PointerGenerator};
use crate::t5::{self, TextT5};

#[derive(Clone, Copy)]
pub(super) enum Family {
    T5,
    Llama,
    Bert,
    Classifier,
    PointerGenerator,
}

impl Family {
    pub fn of(source: &Source) -> Result<Self> {
        match source.json::<Value>(CONFIG)?["model_type"].as_str() {
            Some(t5::MODEL_TYPE) => Ok(Self::T5),
            Some(llama::MODEL_TYPE) => Ok(Self::Llama),
            Some(classifier::MODEL_TYPE) => Ok(Self::Classifier),
            Some(pointer_generator::MODEL_TYPE) => Ok(Self::PointerGenerator),
            Some(name) if bert::MODEL_TYPES.contains(&name) => Ok(Self::Bert),
            Some(other) => Err(source.error(format!(
                "the architecture `{other}` is not supported\n\
                 help: use a T5, Flan-T5, Llama, BERT, RoBERTa or XLM-R model, or one that Singlet saved"
            ))),
            None => Err(source.error(format!("{CONFIG} has no `model_type` to name the architecture"))),
        }
    }

    pub fn task(self) -> Task {
        match self {
            Self::T5 | Self::PointerGenerator => Task::Seq2Seq,
            Self::Llama => Task::Causal,
            Self::Bert | Self::Classifier => Task::Classify,
        }
    }

    pub fn load(self, source: &Source, training: Option<&[Example]>, device: &Device) -> Result<Box<dyn Architecture>> {
        Ok(match self {
            Self::T5 => Box::new(TextT5::load(source, device)?),
            Self::Llama => Box::new(Llama::load(source, device)?),
            Self::Bert => Box::new(Bert::load(source, training, device)?),
            Self::Classifier => Box::new(Classifier::load(source, device)?),
            Self::PointerGenerator => Box::new(PointerGenerator::load(source, device)?),
        })
    }
}
