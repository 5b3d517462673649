//! Flags that several commands share.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use singlet::{ByteSize, Device, DeviceOptions, Fallback, Feature, LimitSet, Selection, Support};
use singlet_models::data::{self, Column, Columns, Example};
use singlet_models::{Companion, Model, Task};

use crate::terminal::BadInput;
use crate::{profile, terminal};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceFlags {
    /// auto, cpu, gpu, or gpu:N with an index from `probe` [default: auto] [env: SINGLET_DEVICE]
    #[arg(long, global = true)]
    device: Option<Selection>,
    /// Open the device without these: f64, f16, subgroups, matrix [env: SINGLET_DISABLE]
    #[arg(long, global = true, value_delimiter = ',', value_name = "FEATURES")]
    disable: Vec<Feature>,
    /// adapter, default or downlevel [default: adapter] [env: SINGLET_LIMITS]
    #[arg(long, global = true)]
    limits: Option<LimitSet>,
    /// Treat device memory as this large, such as 2GiB [env: SINGLET_MEMORY_LIMIT]
    #[arg(long, global = true, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// When an op has to run on the CPU: allow, warn or deny [default: warn] [env: SINGLET_FALLBACK]
    #[arg(long, global = true, value_name = "POLICY")]
    fallback: Option<Fallback>,
    /// Write every shader that is compiled here, as .wgsl and .spv [env: SINGLET_EMIT_SHADERS]
    #[arg(long, global = true, value_name = "DIR")]
    emit_shaders: Option<PathBuf>,
    /// Write a Chrome/Perfetto trace here, and print the costliest kernels [env: SINGLET_PROFILE]
    #[arg(long, global = true, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Time matmul kernels and keep the fastest: on or off [default: on for hardware] [env: SINGLET_AUTOTUNE]
    #[arg(long, global = true, value_name = "SWITCH", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    autotune: Option<bool>,
    /// Run op by op, and name the one that a NaN or an infinity comes from [env: SINGLET_DEBUG_NAN]
    #[arg(long, global = true)]
    debug_nan: bool,
}

impl DeviceFlags {
    pub fn emits_shaders(&self) -> bool {
        self.emit_shaders.is_some() || std::env::var_os("SINGLET_EMIT_SHADERS").is_some_and(|folder| !folder.is_empty())
    }

    pub fn profile(&self) -> Option<PathBuf> {
        self.profile.clone().or(std::env::var_os("SINGLET_PROFILE").filter(|file| !file.is_empty()).map(PathBuf::from))
    }

    /// The options in the environment, overruled by the flags.
    pub fn options(self) -> Result<DeviceOptions> {
        let options = DeviceOptions::from_env()?;
        let options = self.device.into_iter().fold(options, DeviceOptions::device);
        let options = self.disable.into_iter().fold(options, DeviceOptions::disable);
        let options = self.limits.into_iter().fold(options, DeviceOptions::limits);
        let options = self.memory_limit.into_iter().fold(options, DeviceOptions::memory_limit);
        let options = self.fallback.into_iter().fold(options, DeviceOptions::fallback);
        let options = self.profile.into_iter().fold(options, DeviceOptions::profile);
        let options = self.autotune.into_iter().fold(options, DeviceOptions::autotune);
        let options = if self.debug_nan { options.debug_nan(true) } else { options };
        Ok(self.emit_shaders.into_iter().fold(options, DeviceOptions::emit_shaders))
    }
}

/// Opens the device, and says which it is and why.
pub fn open(options: DeviceOptions) -> Result<Device> {
    let device = options.open()?;
    terminal::note_of_rank(format_args!("device: {} ({})", device.name(), device.choice()));
    profile::watch(&device);
    Ok(device)
}

#[derive(Args)]
pub struct ColumnFlags {
    /// The column of inputs, by name or by number from 1 [default: text, or 1 without a header]
    #[arg(long, value_name = "COLUMN")]
    text_column: Option<Column>,
    /// The column of targets, by name or by number from 1 [default: target, or 2 without a header; causal: none]
    #[arg(long, value_name = "COLUMN")]
    target_column: Option<Column>,
    /// The column of second texts, for a model that compares two [default: none]
    #[arg(long, value_name = "COLUMN")]
    pair_column: Option<Column>,
    /// The column of features, for the pointer-generator [default: features, or 3 without a header, if it is there]
    #[arg(long, value_name = "COLUMN")]
    features_column: Option<Column>,
}

impl ColumnFlags {
    pub fn any(&self) -> bool {
        self.columns() != Columns::default()
    }

    /// Refuses a column of features that was asked for and would be ignored.
    pub fn check(&self, model: &Model) -> Result<()> {
        let is_ignored = self.features_column.is_some() && model.companion() != Companion::Features;
        ensure!(!is_ignored, BadInput("the model reads no features, so --features-column does not apply".into()));
        Ok(())
    }

    /// Whether `model` is to learn, or be judged on, whole texts and not their targets.
    pub fn are_whole_texts(&self, model: &Path) -> Result<bool> {
        let are_whole = self.target_column.is_none() && Model::task_of(model)? == Task::Causal;
        if are_whole {
            terminal::note("the loss is over whole texts; for targets that follow them, pass --target-column");
        }
        Ok(are_whole)
    }

    /// Reads examples to train or evaluate on.
    pub fn read(&self, path: &Path, are_whole_texts: bool) -> Result<Vec<Example>> {
        if !are_whole_texts {
            return Ok(data::read(path, &self.columns())?);
        }
        let mut texts = data::read_unlabelled(path, &self.columns())?;
        texts.retain(|example| !example.text.trim().is_empty());
        Ok(texts)
    }

    pub fn columns(&self) -> Columns {
        let mut columns = Columns::default();
        (columns.text, columns.target) = (self.text_column.clone(), self.target_column.clone());
        (columns.pair, columns.features) = (self.pair_column.clone(), self.features_column.clone());
        columns
    }
}

#[derive(Args)]
pub struct PrecisionFlag {
    /// f32, bf16, f16, bf16-true or f64. bf16 and f16 are mixed, with f32 weights
    #[arg(long, default_value = "f32")]
    precision: singlet::Precision,
}

impl PrecisionFlag {
    /// Sets the model's precision, and says how the device runs a half type.
    pub fn apply(&self, model: &mut Model, device: &Device) -> Result<()> {
        let (precision, products) = (self.precision, self.precision.products());
        if products.is_half() {
            let how = match device.adapter().map(|adapter| adapter.support(products)) {
                Some(Support::Native) => "native on this device",
                _ => "emulated on this device: stored in two bytes, computed in f32",
            };
            terminal::note(format_args!(
                "precision: {precision}, with {} weights; {products} is {how}",
                precision.weights()
            ));
        }
        Ok(model.set_precision(precision)?)
    }
}

/// Parses a count that must be at least 1.
pub fn positive(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number, 1 or more")
}
