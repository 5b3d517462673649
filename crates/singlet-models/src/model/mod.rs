//! A model of any supported architecture, from texts to predictions.

mod adapters;
mod encoding;
mod inference;
mod loading;
mod saving;

use std::fmt;

use singlet::nn::{Lora, Module, Visitor};
use singlet::{Device, Precision, Tensor};

pub use self::adapters::LoraOptions;
pub use self::inference::Decoding;
use self::loading::Origin;
use crate::architecture::Architecture;
use crate::batch::Objective;
use crate::encoded::Encoded;
use crate::error::{Result, require};
use crate::preprocessing::Preprocessing;
use crate::purpose::HeadOptions;
use crate::recipe::Recipe;
use crate::task::{Companion, Task};

/// A network together with its tokenizer.
pub struct Model {
    pub(crate) architecture: Box<dyn Architecture>,
    origin: Origin,
    head_options: HeadOptions,
    preprocessing: Preprocessing,
    precision: Precision,
    recomputes: bool,
    lora: Option<(LoraOptions, Lora)>,
}

impl Model {
    fn new(architecture: Box<dyn Architecture>, origin: Origin, head_options: HeadOptions) -> Self {
        let (preprocessing, precision) = (Preprocessing::default(), Precision::F32);
        let mut model =
            Self { architecture, origin, head_options, preprocessing, precision, recomputes: false, lora: None };
        model.preprocessing.max_length = model.usual_max_length();
        model
    }

    fn usual_max_length(&self) -> usize {
        let of_tokenizer = self.architecture.tokenizer().and_then(|tokenizer| tokenizer.max_length());
        Preprocessing::default()
            .max_length
            .min(self.architecture.longest_input())
            .min(of_tokenizer.unwrap_or(usize::MAX))
    }

    /// What the model reads beside each text, and so what every example must have.
    pub fn companion(&self) -> Companion {
        self.architecture.companion()
    }

    /// What the model makes of a text.
    pub fn task(&self) -> Task {
        self.architecture.task()
    }

    /// A classifier's labels, in the order of their classes. Other models have none.
    pub fn labels(&self) -> &[String] {
        let outputs = self.architecture.outputs().filter(|outputs| outputs.task() != Task::Regression);
        outputs.map_or(&[], |outputs| outputs.names())
    }

    /// Whether it reads [conversations](crate::data::Example::conversation).
    pub fn has_chat_template(&self) -> bool {
        self.architecture.has_chat_template()
    }

    /// The default way to train this model. Its learning rate suits the family and the size, or the adapters if there
    /// are any by now; the rest is PyTorch's plain AdamW.
    pub fn recipe(&self) -> Recipe {
        self.architecture.recipe(self.lora.is_some())
    }

    /// The number of weights.
    pub fn parameter_count(&self) -> usize {
        self.named_parameters().iter().map(|(_, variable)| variable.value().len()).sum()
    }

    /// How texts are prepared.
    pub fn preprocessing(&self) -> &Preprocessing {
        &self.preprocessing
    }

    /// Changes how texts are prepared. A new `max_target_length` replaces the checkpoint's own limit on generation.
    pub fn set_preprocessing(&mut self, preprocessing: Preprocessing) -> Result<()> {
        self.check_lengths(&preprocessing)?;
        let has_new_limit = preprocessing.max_target_length != self.preprocessing.max_target_length;
        if let Some(generation) = self.architecture.generation_mut().filter(|_| has_new_limit) {
            generation.forget_limits();
        }
        self.preprocessing = preprocessing;
        Ok(())
    }

    fn check_lengths(&self, preprocessing: &Preprocessing) -> Result<()> {
        let shortest = preprocessing.max_length.min(preprocessing.max_target_length);
        require(shortest > 0, "the maximum lengths must be at least 1")?;
        let (length, most) = (preprocessing.max_length, self.architecture.longest_input());
        require(length <= most, format!("the model has positions for {most} tokens, so it cannot read {length}"))
    }

    /// The precision of training, evaluation and prediction. A model is loaded in f32.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Changes the precision, and converts the weights if that keeps them in another dtype.
    pub fn set_precision(&mut self, precision: Precision) -> Result<()> {
        self.cast_parameters(precision.weights())?;
        self.precision = precision;
        Ok(())
    }

    /// Says whether training computes each layer's activations again in the backward pass, instead of keeping them.
    /// That takes less memory and more time, and gives the same losses.
    pub fn set_recompute(&mut self, recomputes: bool) -> Result<()> {
        self.architecture.set_recompute(recomputes)?;
        self.recomputes = recomputes;
        Ok(())
    }

    fn device(&self) -> Device {
        self.parameters()[0].value().device().clone()
    }

    /// The mean loss over the terms of the batch's targets, in the model's precision.
    pub(crate) fn loss(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        (self.objective(batch, dropout)?.loss)()
    }

    /// The same in two parts.
    pub(crate) fn objective<'a>(&'a self, batch: &'a [&Encoded], dropout: f64) -> Result<Objective<'a>> {
        let Objective { inputs, loss } = self.architecture.objective(batch, dropout)?;
        Ok(Objective { inputs, loss: Box::new(|| self.precision.run(loss)) })
    }
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor) {
        self.architecture.visit(visitor);
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("task", &self.task())
            .field("preprocessing", &self.preprocessing)
            .finish_non_exhaustive()
    }
}
