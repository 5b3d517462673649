//! A model of any supported architecture, from texts to predictions.

mod adapters;
mod encoding;
mod family;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use singlet::nn::{Lora, Module, Visitor};
use singlet::{Device, Precision, Tensor, no_grad};

use self::family::Family;
use crate::architecture::{Architecture, Companion, Encoded, Prediction, Task, target_count};
use crate::classifier::{Classifier, ClassifierSize};
use crate::data::Example;
use crate::error::{Error, Result, require};
use crate::files::{Destination, Source, Weights};
use crate::generate::Search;
use crate::metrics::{Evaluation, Tally};
use crate::pointer_generator::{PointerGenerator, PointerGeneratorSize};
use crate::train::Recipe;

const PREPROCESSING: &str = "singlet.json";

/// How texts are prepared for a model. It is saved with the model, so that prediction repeats what training did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Preprocessing {
    /// Put before every text, exactly as given.
    pub prefix: String,
    /// The most tokens of a text that are read. The default is 512, or as many as the model has positions for.
    pub max_length: usize,
    /// The most tokens of a target that are learnt or, by default, generated. The default is 128.
    pub max_target_length: usize,
}

impl Default for Preprocessing {
    fn default() -> Self {
        Self { prefix: String::new(), max_length: 512, max_target_length: 128 }
    }
}

/// How predictions are made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decoding {
    /// The texts in one forward pass. The default is 32.
    pub batch_size: usize,
    /// The width of the beam search. The default, 1, is greedy.
    pub beams: usize,
    /// The most tokens to generate. The default is the model's [`Preprocessing::max_target_length`].
    pub max_new_tokens: Option<usize>,
}

impl Default for Decoding {
    fn default() -> Self {
        Self { batch_size: 32, beams: 1, max_new_tokens: None }
    }
}

/// A network together with its tokenizer.
pub struct Model {
    pub(crate) architecture: Box<dyn Architecture>,
    preprocessing: Preprocessing,
    precision: Precision,
    /// The folder or the name that it was loaded from.
    origin: Option<PathBuf>,
    lora: Option<Lora>,
}

impl Model {
    /// Loads the model in the folder `name` or, if there is none, the model of that name on the Hugging Face Hub.
    pub fn load(name: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Self::open(name.as_ref(), None, device)
    }

    /// Like [`load`](Self::load), for a model that is to be trained on `examples`. An encoder, such as BERT, gets a
    /// head for their labels unless it has one, and reads pairs of texts if they have them.
    pub fn load_for(name: impl AsRef<Path>, examples: &[Example], device: &Device) -> Result<Self> {
        Self::open(name.as_ref(), Some(examples), device)
    }

    /// The [`task`](Self::task) of the model that [`load`](Self::load) would give. It reads no weights.
    pub fn task_of(name: impl AsRef<Path>) -> Result<Task> {
        Ok(Family::of(&Source::open(name.as_ref())?)?.task())
    }

    fn open(name: &Path, training: Option<&[Example]>, device: &Device) -> Result<Self> {
        let source = Source::open(name)?;
        let architecture = Family::of(&source)?.load(&source, training, device)?;
        let mut model = Self { origin: Some(name.into()), ..Self::new(architecture) };
        if let Some(preprocessing) = source.optional_json(PREPROCESSING)? {
            model
                .set_preprocessing(preprocessing)
                .map_err(|error| source.error(format!("{PREPROCESSING}: {error}")))?;
        }
        Ok(model)
    }

    /// A small untrained transformer that knows the words and the labels of `examples`.
    pub fn classifier(examples: &[Example], size: ClassifierSize, device: &Device) -> Result<Self> {
        Ok(Self::new(Box::new(Classifier::new(examples, size, device)?)))
    }

    /// An untrained pointer-generator that knows the characters and the features of `examples`.
    pub fn pointer_generator(examples: &[Example], size: PointerGeneratorSize, device: &Device) -> Result<Self> {
        Ok(Self::new(Box::new(PointerGenerator::new(examples, size, device)?)))
    }

    fn new(architecture: Box<dyn Architecture>) -> Self {
        let mut preprocessing = Preprocessing::default();
        preprocessing.max_length = preprocessing.max_length.min(architecture.longest_input());
        Self { architecture, preprocessing, precision: Precision::F32, origin: None, lora: None }
    }

    /// What the model reads beside each text, and so what every example must have.
    pub fn companion(&self) -> Companion {
        self.architecture.companion()
    }

    /// What the model makes of a text.
    pub fn task(&self) -> Task {
        self.architecture.task()
    }

    /// The default way to train this model.
    pub fn recipe(&self) -> Recipe {
        self.architecture.recipe()
    }

    /// The number of weights.
    pub fn parameter_count(&self) -> usize {
        self.named_parameters().iter().map(|(_, variable)| variable.value().len()).sum()
    }

    /// How texts are prepared.
    pub fn preprocessing(&self) -> &Preprocessing {
        &self.preprocessing
    }

    /// Changes how texts are prepared.
    pub fn set_preprocessing(&mut self, preprocessing: Preprocessing) -> Result<()> {
        let shortest = preprocessing.max_length.min(preprocessing.max_target_length);
        require(shortest > 0, "the maximum lengths must be at least 1")?;
        let (length, most) = (preprocessing.max_length, self.architecture.longest_input());
        require(length <= most, format!("the model has positions for {most} tokens, so it cannot read {length}"))?;
        self.preprocessing = preprocessing;
        Ok(())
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
        self.architecture.set_recompute(recomputes)
    }

    /// Saves the weights, configuration and tokenizer. `transformers` can load a saved T5, Llama or encoder.
    ///
    /// [Adapters](Self::add_lora) are merged into the saved weights, and also written for PEFT in the folder `adapter`.
    pub fn save(&self, destination: &Destination) -> Result<()> {
        let mut folder = destination.stage()?;
        self.write_weights(&mut folder, destination)?;
        folder.write_json(PREPROCESSING, &self.preprocessing)?;
        self.architecture.describe(&mut folder, self.preprocessing.max_target_length)?;
        folder.commit()
    }

    /// One prediction for each example, in order. Texts and outputs that were cut off are counted in a warning.
    pub fn predict(&self, examples: &[Example], decoding: &Decoding) -> Result<Vec<Prediction>> {
        self.check_companions(examples, "input")?;
        let encoded = examples.iter().map(|example| self.encode_input(example)).collect::<Result<Vec<_>>>()?;
        self.warn_of_truncation(&encoded, "input");
        self.predict_encoded(&encoded, decoding)
    }

    /// The loss and the metrics on `examples`.
    pub fn evaluate(&self, examples: &[Example], decoding: &Decoding) -> Result<Evaluation> {
        Ok(Evaluation::of(&[self.tally(examples, &self.encode(examples, "evaluation")?, decoding)?]))
    }

    /// A checksum of the files that it was loaded from, unless saving in `destination` replaces them.
    pub(crate) fn checksum_of_files(&self, destination: &Destination) -> Result<Option<u32>> {
        let checksum = |origin: &PathBuf| Weights::open(&Source::open(origin)?, &Device::cpu())?.checksum();
        self.origin.as_ref().filter(|_| !self.came_from(destination)).map(checksum).transpose()
    }

    fn came_from(&self, destination: &Destination) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.canonicalize().ok() == destination.path().canonicalize().ok())
    }

    /// The mean loss over the batch's target ids, in the model's precision.
    pub(crate) fn loss(&self, batch: &[&Encoded], dropout: f64) -> Result<Tensor> {
        self.precision.run(|| self.architecture.loss(batch, dropout))
    }

    pub(crate) fn tally(&self, examples: &[Example], encoded: &[Encoded], decoding: &Decoding) -> Result<Tally> {
        let mut tally = Tally::default();
        // Either all examples have a target or none has, and whole texts leave nothing to predict.
        let targets: Vec<&str> = examples.iter().filter_map(|example| example.target.as_deref()).collect();
        for (prediction, target) in self.predict_encoded(&encoded[..targets.len()], decoding)?.iter().zip(targets) {
            tally.score(&prediction.text, target, self.task() != Task::Classify);
        }
        let mut known: Vec<&Encoded> = encoded.iter().filter(|example| !example.target.ids.is_empty()).collect();
        known.sort_by_key(|example| example.source.ids.len());
        for batch in known.chunks(decoding.batch_size) {
            tally.loss += no_grad(|| self.loss(batch, 0.0))?.item::<f64>()? * target_count(batch) as f64;
            tally.terms += target_count(batch);
        }
        if !tally.loss.is_finite() {
            return Err(Error::NonFinite(format!("the evaluation loss is {}", tally.loss)));
        }
        Ok(tally)
    }

    fn predict_encoded(&self, encoded: &[Encoded], decoding: &Decoding) -> Result<Vec<Prediction>> {
        require(decoding.batch_size > 0, "the batch size must be at least 1")?;
        require(
            self.task() != Task::Classify || (decoding.beams == 1 && decoding.max_new_tokens.is_none()),
            "a classifier generates no text, so beams and a limit on new tokens do not apply",
        )?;
        let max_new_tokens = decoding.max_new_tokens.unwrap_or(self.preprocessing.max_target_length);
        let search = Search::new(decoding.beams, max_new_tokens)?;

        // Texts of similar length share a batch, so that little of the work is padding.
        let mut order: Vec<usize> = (0..encoded.len()).collect();
        order.sort_by_key(|&index| encoded[index].source.ids.len());
        let mut predictions = Vec::with_capacity(encoded.len());
        for indices in order.chunks(decoding.batch_size) {
            let batch: Vec<&Encoded> = indices.iter().map(|&index| &encoded[index]).collect();
            let predict = || self.precision.run(|| self.architecture.predict(&batch, search));
            predictions.extend(indices.iter().zip(no_grad(predict)?));
        }
        predictions.sort_by_key(|(index, _)| **index);

        let cut_off = predictions.iter().filter(|(_, prediction)| prediction.cut_off).count();
        if cut_off > 0 {
            tracing::warn!("{cut_off} of {} outputs were cut off at {max_new_tokens} tokens", encoded.len());
        }
        Ok(predictions.into_iter().map(|(_, prediction)| prediction).collect())
    }
}

/// The weights have the names that they are saved by.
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
