//! `singlet predict`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use singlet::DeviceOptions;
use singlet_models::data::{self, Example};
use singlet_models::{Companion, Decoding, Model};

use crate::options::{self, ColumnFlags, PrecisionFlag, positive};
use crate::terminal::{self, BadInput};

#[derive(Args)]
pub struct Flags {
    /// A folder, or a name on the Hugging Face Hub
    #[arg(long, value_name = "NAME|DIR")]
    model: PathBuf,
    /// The texts. With neither these nor --data, each line of stdin is one. A second text or features follow a tab
    #[arg(value_name = "TEXT", conflicts_with = "data")]
    texts: Vec<String>,
    /// A CSV, TSV or JSON Lines file, or a .txt file with one text a line
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    #[command(flatten)]
    decoding: DecodingFlags,
    #[command(flatten)]
    precision: PrecisionFlag,
    /// Follow each prediction with a tab and its probability (for generated text, per token)
    #[arg(long)]
    scores: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct DecodingFlags {
    /// Texts in one forward pass
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = Decoding::default().batch_size)]
    batch_size: usize,
    /// The most tokens to generate [default: the model's --max-target-length]
    #[arg(long, value_name = "N", value_parser = positive)]
    max_new_tokens: Option<usize>,
    /// The width of the beam search; 1 is greedy
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = 1)]
    beams: usize,
}

impl DecodingFlags {
    pub fn decoding(&self) -> Decoding {
        let mut decoding = Decoding::default();
        (decoding.batch_size, decoding.max_new_tokens, decoding.beams) =
            (self.batch_size, self.max_new_tokens, self.beams);
        decoding
    }
}

pub fn run(flags: Flags, device: DeviceOptions) -> Result<()> {
    ensure!(flags.data.is_some() || !flags.columns.any(), BadInput("the column flags need a file: pass --data".into()));
    let from_file = flags.data.map(|path| data::read_unlabelled(path, &flags.columns.columns())).transpose()?;
    let device = options::open(device)?;
    let mut model = Model::load(&flags.model, &device)?;
    flags.precision.apply(&mut model, &device)?;
    flags.columns.check(&model)?;
    let examples = match from_file {
        Some(examples) => examples,
        None if flags.texts.is_empty() => split_at_tabs(read_stdin()?, model.companion())?,
        None => split_at_tabs(flags.texts.into_iter().map(Example::unlabelled).collect(), model.companion())?,
    };

    let predict = || model.predict(&examples, &flags.decoding.decoding());
    let predictions = terminal::while_showing(format!("predicting {} texts", examples.len()), predict)?;
    if flags.json {
        let predictions: Vec<_> = predictions
            .iter()
            .map(|one| json!({"text": one.text, "score": one.score, "cut_off": one.cut_off}))
            .collect();
        return terminal::print_json(&json!({"predictions": predictions, "report": device.report()}));
    }
    predictions.iter().try_for_each(|prediction| {
        let text = prediction.text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ");
        terminal::print(if flags.scores { format!("{text}\t{:.6}", prediction.score) } else { text })
    })
}

/// Outside a table, a tab separates each text from what the model reads beside it.
fn split_at_tabs(lines: Vec<Example>, companion: Companion) -> Result<Vec<Example>> {
    let (name, add): (_, fn(Example, String) -> Example) = match companion {
        Companion::Pair => ("a second text", Example::with_pair),
        Companion::Features => ("features", Example::with_features),
        _ => return Ok(lines),
    };
    let split = |(line, number): (&Example, usize)| {
        let missing = || format!("text {number} lacks {name}, which the model needs\nhelp: add a tab and {name}");
        let (text, rest) = line.text.split_once('\t').ok_or_else(|| BadInput(missing()))?;
        Ok(add(Example::unlabelled(text), rest.into()))
    };
    lines.iter().zip(1..).map(split).collect()
}

fn read_stdin() -> Result<Vec<Example>> {
    if io::stdin().is_terminal() {
        terminal::note("type one text a line, and then end the input");
    }
    Ok(data::read_lines(io::stdin().lock(), "stdin")?)
}
