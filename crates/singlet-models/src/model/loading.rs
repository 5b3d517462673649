//! Which architecture a model's files are for, and making a model of them.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use singlet::Device;
use singlet::nn::Module;

use super::Model;
use crate::architecture::Architecture;
use crate::bert::{self, Bert};
use crate::classifier::{self, Classifier, ClassifierSize};
use crate::data::Example;
use crate::error::{Result, quoted, require};
use crate::files::{Adapter, CONFIG, Pretrained, SETTINGS};
use crate::llama::{self, Llama};
use crate::pointer_generator::{self, PointerGenerator, PointerGeneratorSize};
use crate::preprocessing::Preprocessing;
use crate::purpose::{Head, HeadOptions, Purpose};
use crate::t5::{self, TextT5};
use crate::task::Task;

/// Where a model came from.
pub(super) enum Origin {
    Files {
        /// The folder or the Hub name that was given.
        name: PathBuf,
        /// The same, unless that is an adapter's.
        base: PathBuf,
        /// It has been merged into the weights.
        adapter: Option<Adapter>,
    },
    Classifier(ClassifierSize),
    PointerGenerator,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    T5,
    Llama,
    Bert,
    Classifier,
    PointerGenerator,
}

impl Family {
    fn of(files: &Pretrained) -> Result<Self> {
        match files.config["model_type"].as_str() {
            Some(t5::MODEL_TYPE) => Ok(Self::T5),
            Some(llama::MODEL_TYPE) => Ok(Self::Llama),
            Some(classifier::MODEL_TYPE) => Ok(Self::Classifier),
            Some(pointer_generator::MODEL_TYPE) => Ok(Self::PointerGenerator),
            Some(name) if bert::MODEL_TYPES.contains(&name) => Ok(Self::Bert),
            Some(other) => Err(files.source.error(format!(
                "the architecture {} is not supported\n\
                 help: use a T5, Flan-T5, Llama, BERT, RoBERTa or XLM-R model, or one that Singlet saved\n\
                 help: any other trains from PyTorch, on the device of `singlet-torch`: see docs/pytorch.md",
                quoted(other)
            ))),
            None => Err(files.source.error(format!("{CONFIG} has no `model_type` to name the architecture"))),
        }
    }

    fn task(self, files: &Pretrained) -> Task {
        match self {
            Self::T5 | Self::PointerGenerator => Task::Seq2Seq,
            Self::Llama => Task::Causal,
            Self::Bert => bert::task_of(files),
            Self::Classifier => classifier::task_of(files),
        }
    }

    fn load(self, files: &Pretrained, purpose: Option<&Purpose>, device: &Device) -> Result<Box<dyn Architecture>> {
        Ok(match self {
            Self::T5 => Box::new(TextT5::load(files, purpose.is_some(), device)?),
            Self::Llama => Box::new(Llama::load(files, purpose, device)?),
            Self::Bert => Box::new(Bert::load(files, purpose, device)?),
            Self::Classifier => Box::new(Classifier::load(files, purpose, device)?),
            Self::PointerGenerator => Box::new(PointerGenerator::load(files, device)?),
        })
    }
}

impl HeadOptions {
    /// Refuses what a model of the `family`, whose task is `own` unless another is asked for, cannot be.
    fn check(self, family: Family, own: Task, name: &str) -> Result<()> {
        if let Some(task) = self.task.filter(|&task| task != own && (task.generates() || own.generates())) {
            let help = "help: leave out --task, or choose another --model";
            require(false, format!("{name} is a model for --task {own}, not {task}\n{help}"))?;
        }
        require(
            self.head.is_none() || family == Family::Bert,
            "only a BERT, RoBERTa or XLM-R model has a choice of --head",
        )
    }
}

impl Model {
    /// Loads the model in the folder `name` or, if there is none, the model of that name on the Hugging Face Hub. That
    /// may be a LoRA adapter, which is then merged into its base model.
    pub fn load(name: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Self::open(name.as_ref(), None, device)
    }

    /// Like [`load`](Self::load), for a model that is to be trained on `examples`. An encoder, such as BERT, keeps its
    /// head and gains any new labels, or else gets a head; it reads pairs of texts if the examples have them. A model
    /// that generates will stop at the tokens that the examples end with.
    pub fn load_for(name: impl AsRef<Path>, examples: &[Example], device: &Device) -> Result<Self> {
        Self::load_with(name, examples, HeadOptions::default(), device)
    }

    /// Like [`load_for`](Self::load_for), with a choice of task and of head.
    pub fn load_with(
        name: impl AsRef<Path>,
        examples: &[Example],
        options: HeadOptions,
        device: &Device,
    ) -> Result<Self> {
        Self::open(name.as_ref(), Some(&Purpose { examples, options, is_first_release: false }), device)
    }

    /// The [`task`](Self::task) of the model that [`load`](Self::load) would give, as its config tells.
    pub fn task_of(name: impl AsRef<Path>) -> Result<Task> {
        let files = Pretrained::open(name.as_ref())?;
        Ok(Family::of(&files)?.task(&files))
    }

    /// The paths of that model's files, as far as they are on this machine.
    pub fn files_of(name: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        Ok(Pretrained::open(name.as_ref())?.paths())
    }

    /// A small untrained transformer that knows the words and the labels of `examples`.
    pub fn classifier(examples: &[Example], size: ClassifierSize, device: &Device) -> Result<Self> {
        Self::classifier_with(examples, size, HeadOptions::default(), device)
    }

    /// Like [`classifier`](Self::classifier), with a choice of task.
    pub fn classifier_with(
        examples: &[Example],
        size: ClassifierSize,
        options: HeadOptions,
        device: &Device,
    ) -> Result<Self> {
        options.check(Family::Classifier, Task::Classify, "the default model")?;
        let classifier = Classifier::new(&Purpose { examples, options, is_first_release: false }, size, device)?;
        Ok(Self::new(Box::new(classifier), Origin::Classifier(size), options))
    }

    /// An untrained pointer-generator that knows the characters and the features of `examples`.
    pub fn pointer_generator(examples: &[Example], size: PointerGeneratorSize, device: &Device) -> Result<Self> {
        let network = PointerGenerator::new(examples, size, device)?;
        Ok(Self::new(Box::new(network), Origin::PointerGenerator, HeadOptions::default()))
    }

    fn open(name: &Path, purpose: Option<&Purpose>, device: &Device) -> Result<Self> {
        let mut files = Pretrained::open(name)?;
        files.is_first_release |= purpose.is_some_and(|purpose| purpose.is_first_release);
        let (family, options) = (Family::of(&files)?, purpose.map(|purpose| purpose.options).unwrap_or_default());
        options.check(family, family.task(&files), &format!("`{}`", name.display()))?;
        let architecture = family.load(&files, purpose, device)?;

        let Pretrained { base, adapter, settings, source, .. } = files;
        let mut model = Self::new(architecture, Origin::Files { name: name.into(), base, adapter }, options);
        if !settings.is_null() {
            let refuse = |error: &dyn ToString| source.error(format!("{SETTINGS}: {}", error.to_string()));
            model.preprocessing = Preprocessing::deserialize(settings).map_err(|error| refuse(&error))?;
            model.check_lengths(&model.preprocessing).map_err(|error| refuse(&error))?;
        }
        Ok(model)
    }

    /// Makes this model again as the first release made it for `examples`, so that a run which that began can go on.
    /// Labels had another order, heads were chosen by other rules, and tokenizers were used as they are written.
    pub(crate) fn into_first_release(self, examples: &[Example]) -> Result<Self> {
        let (options, device) = (self.head_options, self.device());
        if options.head == Some(Head::Standard) || matches!(options.task, Some(Task::Regression | Task::MultiLabel)) {
            return Ok(self);
        }
        let purpose = Purpose { examples, options, is_first_release: true };
        let frozen: Vec<String> = self
            .named_parameters()
            .into_iter()
            .filter(|(_, parameter)| !parameter.is_trainable())
            .map(|(name, _)| name)
            .collect();
        let usual_max_length = self.usual_max_length();

        let Self { architecture, origin, lora, mut preprocessing, precision, recomputes, .. } = self;
        let mut model = match origin {
            Origin::PointerGenerator => Self::new(architecture, origin, options),
            Origin::Classifier(size) => Self::new(Box::new(Classifier::new(&purpose, size, &device)?), origin, options),
            Origin::Files { name, .. } => {
                drop(architecture);
                Self::open(&name, Some(&purpose), &device)?
            }
        };
        if preprocessing.max_length == usual_max_length {
            preprocessing.max_length = model.usual_max_length();
        }
        model.set_preprocessing(preprocessing)?;
        lora.map_or(Ok(()), |(options, _)| model.add_lora_with(options))?;
        model.set_recompute(recomputes)?;
        model.set_precision(precision)?;
        for (_, parameter) in model.named_parameters().iter().filter(|(name, _)| frozen.contains(name)) {
            parameter.set_trainable(false);
        }
        Ok(model)
    }
}
