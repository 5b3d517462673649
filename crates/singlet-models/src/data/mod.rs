//! Examples, and the CSV, TSV, JSON, JSON Lines and Parquet files that hold them.
//!
//! Text files are read as spreadsheets and scripts save them: in UTF-8, UTF-16 or a code page, with any line ends, and
//! with commas, tabs, semicolons or bars between columns. What is left out or assumed is logged through `tracing`, and
//! what is broken or ambiguous is an [`Error::Data`] with the line. A row can be 16 MiB long and have 65,536 columns.
//!
//! In JSON and Parquet, a row that has `messages` and no text is a conversation, and a target that is a list becomes
//! its JSON text, such as `["a","b"]`.

mod cell;
mod decoder;
mod example;
mod fields;
mod findings;
mod header;
mod json;
mod labels;
mod lines;
mod messages;
mod parquet;
mod record;
mod rows;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{BufRead, Cursor, Read};
use std::path::Path;

use self::decoder::Decoder;
pub use self::example::{Column, Columns, Example, Message};
use self::fields::{Purpose, Request};
use self::findings::Findings;
pub(crate) use self::labels::Labels;
use self::lines::{Line, Lines};
use self::rows::Dialect;
use crate::error::{Error, Result};

const MAX_ROW_BYTES: usize = 16 << 20;
const MAX_COLUMNS: usize = 1 << 16;

/// The format and the header are judged by this much of a file. The rest is read a row at a time.
const OPENING_LINES: usize = 1000;
const OPENING_BYTES: usize = 1 << 18;

/// Reads examples to train or evaluate on. Rows with an empty text or target are left out, with a warning.
pub fn read(path: impl AsRef<Path>, columns: &Columns) -> Result<Vec<Example>> {
    read_file(path.as_ref(), Request { columns, purpose: Purpose::Targets })
}

/// Reads texts to predict, one for each row. The file needs no targets, and a `.txt` file is one text a line.
pub fn read_unlabelled(path: impl AsRef<Path>, columns: &Columns) -> Result<Vec<Example>> {
    read_file(path.as_ref(), Request { columns, purpose: Purpose::Prediction })
}

/// Reads examples to train or evaluate a causal model on.
///
/// They have targets if that column is chosen, or if the columns are `prompt` and `completion`. Otherwise they are whole
/// texts, of which blank ones are left out, and a `.txt` file is one text a line.
pub fn read_texts(path: impl AsRef<Path>, columns: &Columns) -> Result<Vec<Example>> {
    let purpose = if columns.target.is_some() { Purpose::Targets } else { Purpose::Causal };
    read_file(path.as_ref(), Request { columns, purpose })
}

/// Reads texts to predict from a stream, one a line. Errors call the stream `name`.
pub fn read_lines(stream: impl Read, name: &str) -> Result<Vec<Example>> {
    let request = Request { columns: &Columns::default(), purpose: Purpose::Prediction };
    finish(Path::new(name), scan_lines(stream, request))
}

/// The embedded sample: 600 questions to a bank to train on and 200 to test on, each with one of eight intents.
///
/// It is drawn from PolyAI's BANKING77 (Casanueva et al., 2020), under CC BY 4.0.
pub fn banking_sample() -> (Vec<Example>, Vec<Example>) {
    let request = Request { columns: &Columns::default(), purpose: Purpose::Targets };
    let parse = |bytes: &[u8]| scan(bytes, "csv", true, request).expect("the embedded files are well formed").examples;
    (parse(include_bytes!("../../data/banking8-train.csv")), parse(include_bytes!("../../data/banking8-test.csv")))
}

/// What is wrong with a file, before its name is attached.
#[derive(Debug)]
struct Fault {
    line: Option<usize>,
    cause: String,
    /// Whether the file might read well if its quotes were taken as ordinary characters.
    is_tsv_quote: bool,
}

impl Fault {
    fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line: Some(line), cause: cause.into(), is_tsv_quote: false }
    }

    fn whole(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string(), is_tsv_quote: false }
    }
}

fn read_file(path: &Path, request: Request) -> Result<Vec<Example>> {
    let chooses_nothing = request.fields().iter().all(|field| field.chosen.is_none());
    let is_text = extension(path) == "txt" && chooses_nothing;
    let findings = match request.purpose {
        Purpose::Prediction if is_text => open(path).and_then(|file| scan_lines(file, request)),
        Purpose::Causal if is_text => open(path).and_then(|file| scan_lines(file, request)?.require_examples()),
        _ => scan_file(path, request).and_then(Findings::require_examples),
    };
    finish(path, findings)
}

fn finish(path: &Path, findings: Result<Findings, Fault>) -> Result<Vec<Example>> {
    let mut findings =
        findings.map_err(|Fault { line, cause, .. }| Error::Data { path: path.into(), line, reason: cause })?;
    findings.log(path);
    findings.examples.shrink_to_fit();
    Ok(findings.examples)
}

fn open(path: &Path) -> Result<File, Fault> {
    File::open(path).map_err(Fault::whole)
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Reads as many bytes as tell a file's kind.
fn read_start(stream: &mut impl Read) -> Result<Vec<u8>, Fault> {
    let mut start = Vec::new();
    stream.take(parquet::SIGNATURE.len() as u64).read_to_end(&mut start).map_err(Fault::whole)?;
    Ok(start)
}

fn scan_file(path: &Path, request: Request) -> Result<Findings, Fault> {
    let (mut file, extension) = (open(path)?, extension(path));
    let start = read_start(&mut file)?;
    if start == parquet::SIGNATURE || extension == "parquet" {
        return parquet::read(file, start, request);
    }
    match scan(Cursor::new(start).chain(file), &extension, true, request) {
        // Spreadsheets quote the cells of a TSV file, but most programs write quotes as ordinary characters.
        Err(Fault { is_tsv_quote: true, line: Some(line), .. }) if path.is_file() => {
            let mut findings = scan(open(path)?, &extension, false, request)?;
            findings
                .guesses
                .push(format!("the quote on line {line} encloses no field, so all quotes are read as text"));
            Ok(findings)
        }
        findings => findings,
    }
}

fn scan(stream: impl Read, extension: &str, tsv_quotes: bool, request: Request) -> Result<Findings, Fault> {
    let (mut text, mut findings) = (Decoder::open(stream)?, Findings::new(request));
    let (is_json, is_table) =
        (matches!(extension, "jsonl" | "ndjson" | "json"), matches!(extension, "csv" | "tsv" | "tab"));
    let start = text.fill_buf().map_err(|error| Fault::at(1, error.to_string()))?;
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
    let marks: Vec<u8> = start.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(3).collect();
    if (is_json && marks.starts_with(b"[")) || (!is_table && marks == b"[{\"") {
        json::read_array(&mut text, request, &mut findings)?;
    } else {
        let mut lines = Lines::new(&mut text);
        let opening = opening(&mut lines)?;
        let start = opening.first().map_or("", |line| line.text.trim_start());
        if is_json || start.starts_with("{\"") || (start.starts_with('{') && !is_table) {
            json::read_lines(opening.into_iter().map(Ok).chain(lines), request, &mut findings)?;
        } else {
            let usual = Dialect { delimiter: if extension == "csv" { ',' } else { '\t' }, tsv_quotes };
            table::read(opening, lines, usual, request, &mut findings)?;
        }
    }
    findings.encoding_warning = text.get_ref().warning();
    Ok(findings)
}

/// The first lines, from the first that is not blank.
fn opening(lines: &mut Lines) -> Result<Vec<Line>, Fault> {
    let (mut opening, mut bytes) = (Vec::new(), 0);
    while opening.len() < OPENING_LINES && bytes < OPENING_BYTES {
        let Some(line) = lines.next().transpose()? else { break };
        if !(opening.is_empty() && line.text.trim().is_empty()) {
            bytes += line.text.len();
            opening.push(line);
        }
    }
    Ok(opening)
}

fn scan_lines(stream: impl Read, request: Request) -> Result<Findings, Fault> {
    let (mut text, mut findings) = (Decoder::open(stream)?, Findings::new(request));
    for line in Lines::new(&mut text) {
        let Line { number, text } = line?;
        findings.add(number, [Some(text), None, None, None]);
    }
    findings.encoding_warning = text.get_ref().warning();
    Ok(findings)
}
