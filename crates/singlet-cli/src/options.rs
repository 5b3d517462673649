//! Flags that several commands share.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use singlet::{ByteSize, Card, Device, DeviceOptions, Fallback, Feature, LimitSet, Selection, Support};
use singlet_models::data::{self, Column, Columns, Example};
use singlet_models::{Companion, Model, Task};

use crate::overlap::Files;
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
    /// Use the schedule and kernels of a770, b580, rdna2, rdna3, m1 or h100, as far as this device can [env: SINGLET_PLAN_FOR]
    #[arg(long, global = true, value_name = "CARD")]
    plan_for: Option<Card>,
    /// Plan, compile and count, but run no kernel and save no model [env: SINGLET_DRY_RUN]
    #[arg(long, global = true)]
    dry_run: bool,
}

/// The device that the flags and the environment ask for.
#[derive(Clone)]
pub struct DeviceRequest {
    pub options: DeviceOptions,
    pub emits_shaders: bool,
    profile: Option<PathBuf>,
    /// The flags that were given and that only a GPU heeds.
    gpu_flags: Vec<&'static str>,
}

impl DeviceFlags {
    pub fn request(self) -> Result<DeviceRequest> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let gpu_flags = [
            ("--disable", !self.disable.is_empty()),
            ("--limits", self.limits.is_some()),
            ("--fallback", self.fallback.is_some()),
            ("--emit-shaders", self.emit_shaders.is_some()),
            ("--autotune", self.autotune.is_some()),
        ];
        Ok(DeviceRequest {
            emits_shaders: self.emit_shaders.is_some() || variable("SINGLET_EMIT_SHADERS").is_some(),
            profile: self.profile.clone().or(variable("SINGLET_PROFILE")),
            gpu_flags: gpu_flags.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag)).collect(),
            options: self.options()?,
        })
    }

    /// The options in the environment, overruled by the flags.
    fn options(self) -> Result<DeviceOptions> {
        let options = DeviceOptions::from_env()?;
        let options = self.device.into_iter().fold(options, DeviceOptions::device);
        let options = self.disable.into_iter().fold(options, DeviceOptions::disable);
        let options = self.limits.into_iter().fold(options, DeviceOptions::limits);
        let options = self.memory_limit.into_iter().fold(options, DeviceOptions::memory_limit);
        let options = self.fallback.into_iter().fold(options, DeviceOptions::fallback);
        let options = self.profile.into_iter().fold(options, DeviceOptions::profile);
        let options = self.autotune.into_iter().fold(options, DeviceOptions::autotune);
        let options = if self.debug_nan { options.debug_nan(true) } else { options };
        let options = self.plan_for.into_iter().fold(options, DeviceOptions::plan_for);
        let options = if self.dry_run { options.dry_run(true) } else { options };
        Ok(self.emit_shaders.into_iter().fold(options, DeviceOptions::emit_shaders))
    }
}

impl DeviceRequest {
    pub fn profile(&self) -> Option<&Path> {
        self.profile.as_deref()
    }

    pub fn with_profile(self, file: PathBuf) -> Self {
        Self { options: self.options.profile(file.clone()), profile: Some(file), ..self }
    }

    /// The files that opening the device writes.
    pub fn files(&self) -> Files {
        Files::default().writes("--profile", &self.profile)
    }

    /// Opens the device, and says which it is and why.
    pub fn open(&self) -> Result<Device> {
        let device = self.options.clone().open()?;
        terminal::note_of_rank(format_args!("device: {} ({})", device.name(), device.choice()));
        for flag in self.gpu_flags.iter().filter(|_| device.is_cpu()) {
            terminal::warning(format_args!("{flag} has no effect on the CPU"));
        }
        profile::watch(&device);
        Ok(device)
    }
}

#[derive(Args)]
pub struct ColumnFlags {
    /// The column of inputs, by name or by number from 1 [default: text or prompt, or 1 without a header]
    #[arg(long, value_name = "COLUMN")]
    text_column: Option<Column>,
    /// The column of targets, by name or by number from 1 [default: target, label or completion, or 2 without a header; causal: only completion]
    #[arg(long, value_name = "COLUMN")]
    pub target_column: Option<Column>,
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

    /// Reads examples to train or evaluate a model for `task` on.
    pub fn read(&self, path: &Path, task: Task) -> Result<Vec<Example>> {
        let mut columns = self.columns();
        columns.keep_empty_targets = task == Task::MultiLabel;
        Ok(if task == Task::Causal { data::read_texts(path, &columns) } else { data::read(path, &columns) }?)
    }

    pub fn columns(&self) -> Columns {
        let mut columns = Columns::default();
        (columns.text, columns.target) = (self.text_column.clone(), self.target_column.clone());
        (columns.pair, columns.features) = (self.pair_column.clone(), self.features_column.clone());
        columns
    }
}

/// Says so if a causal model is to learn, or be judged on, whole texts.
pub fn note_whole_texts(examples: &[Example]) {
    if examples.iter().all(|example| example.target.is_none() && example.messages.is_empty()) {
        terminal::note("the loss is over whole texts; for targets that follow them, pass --target-column");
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
