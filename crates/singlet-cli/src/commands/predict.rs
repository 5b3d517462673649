//! `singlet predict`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use singlet_models::data::{self, Example, Message};
use singlet_models::{Companion, Decoding, Model, Prediction};

use crate::meter::Meter;
use crate::options::{ColumnFlags, DeviceRequest, PrecisionFlag, positive};
use crate::terminal::{self, BadInput};

#[derive(Args)]
pub struct Flags {
    /// A model's or an adapter's folder, or a name on the Hugging Face Hub
    #[arg(long, value_name = "NAME|DIR")]
    model: PathBuf,
    /// The texts. With neither these nor --data, each line of stdin is one. A second text or features follow a tab
    #[arg(value_name = "TEXT", conflicts_with = "data")]
    texts: Vec<String>,
    /// A CSV, TSV, JSON, JSON Lines or Parquet file, or a .txt file with one text a line
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    #[command(flatten)]
    decoding: DecodingFlags,
    /// Give each text to the model as a user's message, through its chat template
    #[arg(long)]
    chat: bool,
    /// Sample each token at this temperature; 0 is greedy [default: no sampling]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Sample each token from the likeliest ones that together have this probability
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f64>,
    /// Seeds the sampling [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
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
    /// The most tokens to generate [default: the model's own limit, or its --max-target-length]
    #[arg(long, value_name = "N", value_parser = positive)]
    max_new_tokens: Option<usize>,
    /// The width of the beam search; 1 is greedy [default: the model's own, or else 1]
    #[arg(long, value_name = "N", value_parser = positive)]
    beams: Option<usize>,
}

impl DecodingFlags {
    /// The model's `decoding`, overruled by the flags.
    pub fn apply(&self, mut decoding: Decoding) -> Decoding {
        (decoding.batch_size, decoding.max_new_tokens) = (self.batch_size, self.max_new_tokens);
        decoding.beams = self.beams.unwrap_or(decoding.beams);
        decoding
    }

    /// Whether a flag was given that matters only to generated text.
    pub fn shapes_text(&self) -> bool {
        self.beams.or(self.max_new_tokens).is_some()
    }
}

impl Flags {
    fn decoding(&self, model: &Model) -> Decoding {
        let mut decoding = model.decoding();
        (decoding.temperature, decoding.top_p, decoding.seed) = (self.temperature, self.top_p, self.seed.unwrap_or(0));
        if self.samples() {
            decoding.beams = 1;
        }
        self.decoding.apply(decoding)
    }

    fn samples(&self) -> bool {
        self.temperature.or(self.top_p).is_some() && self.temperature != Some(0.0)
    }

    fn warn_of_idle_flags(&self) {
        let idle = [
            (self.seed.is_some() && !self.samples(), "--seed has no effect without sampling; pass --temperature"),
            (self.top_p.is_some() && !self.samples(), "--top-p has no effect at --temperature 0"),
            (self.scores && self.json, "--scores has no effect with --json, which always has them"),
            (self.columns.target_column.is_some(), "--target-column has no effect on predictions"),
        ];
        idle.iter().filter(|(is_idle, _)| *is_idle).for_each(|(_, message)| terminal::warning(message));
    }
}

pub fn run(flags: Flags, device: DeviceRequest) -> Result<()> {
    ensure!(flags.data.is_some() || !flags.columns.any(), BadInput("the column flags need a file: pass --data".into()));
    let stdin = (flags.data.is_none() && flags.texts.is_empty()).then(|| PathBuf::from("/dev/stdin"));
    device.files().reads("the data", flags.data.iter().chain(&stdin)).reads_model(Some(&flags.model))?.check()?;
    flags.warn_of_idle_flags();
    let from_file =
        flags.data.as_ref().map(|path| data::read_unlabelled(path, &flags.columns.columns())).transpose()?;
    let device = device.open()?;
    let mut model = Model::load(&flags.model, &device)?;
    flags.precision.apply(&mut model, &device)?;
    flags.columns.check(&model)?;
    ensure!(
        !flags.chat || model.has_chat_template(),
        BadInput("the model has no chat template, so --chat does not apply".into())
    );

    let mut examples = match from_file {
        Some(examples) => examples,
        None if flags.texts.is_empty() => split_at_tabs(read_stdin()?, model.companion())?,
        None => split_at_tabs(flags.texts.iter().map(Example::unlabelled).collect(), model.companion())?,
    };
    let mut plain = examples.iter_mut().filter(|example| example.messages.is_empty()).peekable();
    if flags.chat {
        plain.for_each(|example| example.messages = vec![Message::new("user", std::mem::take(&mut example.text))]);
    } else if model.has_chat_template() && plain.peek().is_some() {
        terminal::note(
            "the model continues each text as it stands, perhaps with nothing; for an answer to it, pass --chat",
        );
    }

    let mut meter = Meter::new(examples.len());
    // One batch is over before its progress could be of use.
    let is_long = examples.len() > flags.decoding.batch_size;
    let predictions = model.predict_with(&examples, &flags.decoding(&model), |done| {
        if is_long {
            meter.count("predicted", done);
        }
    })?;
    drop(meter);
    if flags.json {
        let predictions: Vec<Value> =
            predictions.iter().map(|prediction| as_json(prediction, model.labels())).collect();
        return terminal::print_json(&json!({"predictions": predictions, "report": device.report()}));
    }
    predictions.iter().try_for_each(|prediction| {
        let text = prediction.text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ");
        terminal::print(if flags.scores { format!("{text}\t{:.6}", prediction.score) } else { text })
    })
}

fn as_json(prediction: &Prediction, labels: &[String]) -> Value {
    let mut json = json!({"text": prediction.text, "score": prediction.score, "cut_off": prediction.cut_off});
    if !labels.is_empty() {
        json["probabilities"] = labels.iter().cloned().zip(prediction.probabilities.iter().copied()).collect();
    }
    json
}

/// Outside a table, a tab separates each text from what the model reads beside it.
fn split_at_tabs(lines: Vec<Example>, companion: Companion) -> Result<Vec<Example>> {
    let (name, add): (_, fn(Example, String) -> Example) = match companion {
        Companion::Pair | Companion::OptionalPair => ("a second text", Example::with_pair),
        Companion::Features => ("features", Example::with_features),
        _ => return Ok(lines),
    };
    let split = |(line, number): (&Example, usize)| {
        let missing = || format!("text {number} lacks {name}, which the model needs\nhelp: add a tab and {name}");
        match line.text.split_once('\t') {
            Some((text, rest)) => Ok(add(Example::unlabelled(text), rest.into())),
            None if companion == Companion::OptionalPair => Ok(line.clone()),
            None => Err(BadInput(missing()).into()),
        }
    };
    lines.iter().zip(1..).map(split).collect()
}

fn read_stdin() -> Result<Vec<Example>> {
    if io::stdin().is_terminal() {
        terminal::note("type one text a line, and then end the input");
    }
    Ok(data::read_lines(io::stdin().lock(), "stdin")?)
}
