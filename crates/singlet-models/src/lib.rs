//! Models, data files and a trainer for Singlet.
//!
//! A [`Model`] maps texts to labels or to other texts. A [`Trainer`] fits one to [`data`] by a [`Recipe`], and a
//! [`Run`] adds checkpoints and recovery. Everything here is written on `singlet`'s public API, so it also shows how to
//! write a model of your own.
//!
//! ```no_run
//! use singlet::Device;
//! use singlet_models::{Decoding, Destination, Model, Span, Trainer, data};
//!
//! let examples = data::read("train.csv", &data::Columns::default())?;
//! let destination = Destination::new("my-t5")?;
//! let model = Model::load("google/flan-t5-small", &Device::best()?)?;
//!
//! let mut recipe = model.recipe();
//! recipe.length = Span::Steps(60);
//! let mut trainer = Trainer::new(&model, &examples, None, recipe)?;
//! while let Some(step) = trainer.step()? {
//!     println!("{}: {:.3}", step.number, step.loss);
//! }
//! trainer.finish()?;
//! model.save(&destination)?;
//!
//! let question = data::Example::unlabelled("Why was my transfer declined?");
//! println!("{}", model.predict(&[question], &Decoding::default())?[0].text);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod data;

mod activation;
mod architecture;
mod batch;
mod bert;
mod classifier;
mod encoded;
mod error;
mod files;
mod generate;
mod llama;
mod metrics;
mod model;
mod outputs;
mod pointer_generator;
mod preprocessing;
mod purpose;
mod recipe;
mod resnet;
mod seeds;
mod t5;
mod task;
#[cfg(test)]
mod testing;
mod tokenizer;
mod train;

pub use classifier::ClassifierSize;
pub use error::{Error, Result};
pub use files::Destination;
pub use generate::Generated;
pub use metrics::{ClassScores, Evaluation, Scores};
pub use model::{Decoding, LoraOptions, Model};
pub use pointer_generator::PointerGeneratorSize;
pub use preprocessing::Preprocessing;
pub use purpose::{Head, HeadOptions};
pub use recipe::{Metric, OptimizerKind, Recipe, Span};
pub use resnet::ResNet;
pub use singlet::optim::Schedule;
pub use t5::T5;
pub use task::{Companion, Prediction, Task};
pub use train::{Event, Run, Step, Summary, Trainer, hold_out};
