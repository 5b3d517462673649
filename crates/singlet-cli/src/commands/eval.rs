//! `singlet eval`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use singlet::{DeviceOptions, Report};
use singlet_models::{Evaluation, Model};

use super::predict::DecodingFlags;
use crate::options::{self, ColumnFlags, PrecisionFlag};
use crate::terminal::{self, print_field};

#[derive(Args)]
pub struct Flags {
    /// A folder, or a name on the Hugging Face Hub
    #[arg(long, value_name = "NAME|DIR")]
    model: PathBuf,
    /// A CSV, TSV or JSON Lines file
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
    evaluation: Evaluation,
    report: Report,
}

pub fn run(flags: Flags, device: DeviceOptions) -> Result<()> {
    let examples = flags.columns.read(&flags.data, flags.columns.are_whole_texts(&flags.model)?)?;
    let device = options::open(device)?;
    let mut model = Model::load(&flags.model, &device)?;
    flags.precision.apply(&mut model, &device)?;
    flags.columns.check(&model)?;
    let evaluate = || model.evaluate(&examples, &flags.decoding.decoding());
    let evaluation = terminal::while_showing(format!("evaluating {} examples", examples.len()), evaluate)?;
    if flags.json {
        return terminal::print_json(&Output { examples: examples.len(), evaluation, report: device.report() });
    }
    print_field("examples", examples.len())?;
    print(&evaluation)
}

pub fn print(evaluation: &Evaluation) -> Result<()> {
    print_field("eval_loss", format_args!("{:.4}", evaluation.loss))?;
    if let Some(accuracy) = evaluation.accuracy {
        print_field("accuracy", format_args!("{:.1}%", 100.0 * accuracy))?;
    }
    evaluation.rouge_l.map_or(Ok(()), |rouge_l| print_field("rouge_l", format_args!("{rouge_l:.4}")))
}
