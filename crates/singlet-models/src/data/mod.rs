//! Examples, and the CSV, TSV and JSON Lines files that hold them.
//!
//! Files are read as spreadsheets and scripts save them: in UTF-8, UTF-16 or Windows-1252, with any line ends, and
//! with commas, tabs, semicolons or bars between columns. What is left out or assumed is logged through `tracing`, and
//! what is broken or ambiguous is an [`Error::Data`] with the line. A row can be 16 MiB long and have 65,536 columns.

mod example;
mod fields;
mod findings;
mod header;
mod json_lines;
mod labels;
mod lines;
mod rows;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use self::example::{Column, Columns, Example, Message};
use self::fields::Field;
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
    let path = path.as_ref();
    finish(path, scan_file(path, columns, true))
}

/// Reads texts to predict, one for each row. The file needs no targets, and a `.txt` file is one text a line.
pub fn read_unlabelled(path: impl AsRef<Path>, columns: &Columns) -> Result<Vec<Example>> {
    let path = path.as_ref();
    if extension(path) == "txt" && *columns == Columns::default() {
        return finish(path, open(path).and_then(scan_lines));
    }
    finish(path, scan_file(path, columns, false))
}

/// Reads examples for a causal model: with targets if their column is chosen, and otherwise whole texts.
pub fn read_texts(path: impl AsRef<Path>, columns: &Columns) -> Result<Vec<Example>> {
    if columns.target.is_some() {
        return read(path, columns);
    }
    let mut texts = read_unlabelled(path, columns)?;
    texts.retain(|example| !example.text.trim().is_empty());
    Ok(texts)
}

/// Reads texts to predict from a stream, one a line. Errors call the stream `name`.
pub fn read_lines(stream: impl Read, name: &str) -> Result<Vec<Example>> {
    finish(Path::new(name), scan_lines(stream))
}

/// The embedded sample: 600 questions to a bank to train on and 200 to test on, each with one of eight intents.
///
/// It is drawn from PolyAI's BANKING77 (Casanueva et al., 2020), under CC BY 4.0.
pub fn banking_sample() -> (Vec<Example>, Vec<Example>) {
    let parse = |bytes: &[u8]| {
        scan(bytes, "csv", true, &Columns::default(), true).expect("the embedded files are well formed").examples
    };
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

fn scan_file(path: &Path, columns: &Columns, needs_target: bool) -> Result<Findings, Fault> {
    let scan = |tsv_quotes| scan(open(path)?, &extension(path), tsv_quotes, columns, needs_target);
    match scan(true) {
        // Spreadsheets quote the cells of a TSV file, but most programs write quotes as ordinary characters.
        Err(Fault { is_tsv_quote: true, line: Some(line), .. }) if path.is_file() => {
            let mut findings = scan(false)?;
            findings
                .guesses
                .push(format!("the quote on line {line} encloses no field, so all quotes are read as text"));
            Ok(findings)
        }
        findings => findings,
    }
}

fn scan(
    stream: impl Read,
    extension: &str,
    tsv_quotes: bool,
    columns: &Columns,
    needs_target: bool,
) -> Result<Findings, Fault> {
    let mut lines = Lines::new(stream)?;
    let opening = opening(&mut lines)?;
    let starts_as_json = opening.first().is_some_and(|line| {
        let start = line.text.trim_start();
        start.starts_with("{\"") || (start.starts_with('{') && !matches!(extension, "csv" | "tsv" | "tab"))
    });
    let (fields, mut findings) = (Field::all(columns, needs_target), Findings::new(needs_target));
    if starts_as_json || matches!(extension, "jsonl" | "ndjson" | "json") {
        json_lines::read(opening.into_iter().map(Ok).chain(&mut lines), &fields, &mut findings)?;
    } else {
        let usual = Dialect { delimiter: if extension == "csv" { ',' } else { '\t' }, tsv_quotes };
        table::read(opening, &mut lines, usual, &fields, &mut findings)?;
    }
    findings.first_legacy = lines.first_legacy().cloned();
    match (findings.examples.is_empty(), findings.empty.is_empty()) {
        (true, true) => Err(Fault::whole("the file has no rows of data")),
        (true, false) => Err(Fault::whole("every row has an empty text or target")),
        (false, _) => Ok(findings),
    }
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

fn scan_lines(stream: impl Read) -> Result<Findings, Fault> {
    let (mut lines, mut findings) = (Lines::new(stream)?, Findings::new(false));
    for line in &mut lines {
        let Line { number, text } = line?;
        findings.add(number, [Some(text), None, None, None]);
    }
    findings.first_legacy = lines.first_legacy().cloned();
    Ok(findings)
}
