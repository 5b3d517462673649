//! `singlet eval`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use singlet::Report;
use singlet_models::{ClassScores, Evaluation, Model, Scores};

use super::predict::DecodingFlags;
use crate::meter::Meter;
use crate::options::{ColumnFlags, DeviceRequest, PrecisionFlag, note_whole_texts};
use crate::terminal::{self, print, print_field};

/// The widest that a label is shown in the table.
const LABEL_WIDTH: usize = 50;

#[derive(Args)]
pub struct Flags {
    /// A model's or an adapter's folder, or a name on the Hugging Face Hub
    #[arg(long, value_name = "NAME|DIR")]
    model: PathBuf,
    /// A CSV, TSV, JSON, JSON Lines or Parquet file
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    #[command(flatten)]
    columns: ColumnFlags,
    #[command(flatten)]
    decoding: DecodingFlags,
    #[command(flatten)]
    precision: PrecisionFlag,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Output {
    examples: usize,
    #[serde(flatten)]
    scores: Scores,
    report: Report,
}

pub fn run(flags: Flags, device: DeviceRequest) -> Result<()> {
    device.files().reads("the data", [&flags.data]).reads_model(Some(&flags.model))?.check()?;
    let examples = flags.columns.read(&flags.data, Model::task_of(&flags.model)?)?;
    note_whole_texts(&examples);
    if flags.decoding.shapes_text() && examples.iter().all(|example| example.target.is_none()) {
        terminal::warning("--beams and --max-new-tokens have no effect: without targets, nothing is generated");
    }
    let device = device.open()?;
    let mut model = Model::load(&flags.model, &device)?;
    flags.precision.apply(&mut model, &device)?;
    flags.columns.check(&model)?;

    let mut meter = Meter::new(examples.len());
    let scores = model
        .evaluate_with(&examples, &flags.decoding.apply(model.decoding()), |done| meter.count("evaluated", done))?;
    drop(meter);
    if flags.json {
        return terminal::print_json(&Output { examples: examples.len(), scores, report: device.report() });
    }
    print_field("examples", examples.len())?;
    print_metrics(&scores.evaluation)?;
    print_classes(&scores.classes)
}

/// The name and the value of each metric that was measured.
pub fn metrics(evaluation: &Evaluation) -> impl Iterator<Item = (&'static str, String)> {
    let plain = |value: f64| format!("{value:.4}");
    let metrics = [
        ("eval_loss", Some(plain(evaluation.loss))),
        ("accuracy", evaluation.accuracy.map(|share| format!("{:.1}%", 100.0 * share))),
        ("rouge_l", evaluation.rouge_l.map(plain)),
        ("f1", evaluation.f1.map(plain)),
        ("micro_f1", evaluation.micro_f1.map(plain)),
        ("mae", evaluation.mae.map(plain)),
        ("pearson", evaluation.pearson.map(plain)),
    ];
    metrics.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

pub fn print_metrics(evaluation: &Evaluation) -> Result<()> {
    metrics(evaluation).try_for_each(|(name, value)| print_field(name, value))
}

/// Prints a table with a row for each class, if there are any.
pub fn print_classes(classes: &[ClassScores]) -> Result<()> {
    if !classes.is_empty() {
        print("\nprecision  recall      f1  support  label")?;
    }
    classes.iter().try_for_each(|ClassScores { label, precision, recall, f1, support, .. }| {
        let label = terminal::shortened(label, LABEL_WIDTH);
        print(format_args!("{precision:9.3}  {recall:6.3}  {f1:6.3}  {support:7}  {label}"))
    })
}
