//! Examples, and the CSV, TSV and JSON Lines files that hold them.

mod encoding;
mod header;
mod json_lines;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::Path;
use std::str::FromStr;

use crate::error::{Error, Result, list};

/// A text and, where it is known, what a model should make of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// The model's input.
    pub text: String,
    /// The label or the text to produce.
    pub target: Option<String>,
}

impl Example {
    /// An example to train or evaluate on.
    pub fn new(text: impl Into<String>, target: impl Into<String>) -> Self {
        Self { text: text.into(), target: Some(target.into()) }
    }

    /// An example to predict.
    pub fn unlabelled(text: impl Into<String>) -> Self {
        Self { text: text.into(), target: None }
    }
}

/// A column of a data file. It parses from a name or a number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    /// By its name in the header, whatever its case and the spaces around it.
    Name(String),
    /// By its position, counted from 1.
    Number(NonZeroUsize),
}

impl FromStr for Column {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().parse::<usize>().map(NonZeroUsize::new) {
            Ok(Some(number)) => Ok(Self::Number(number)),
            Ok(None) => Err(Error::Request("columns are numbered from 1".into())),
            Err(_) if text.trim().is_empty() => Err(Error::Request("a column needs a name or a number".into())),
            Err(_) => Ok(Self::Name(text.into())),
        }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "`{name}`"),
            Self::Number(number) => write!(f, "{number}"),
        }
    }
}

/// Which columns to read. The default is `text` and `target` or, in a file with no header, the first two.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Columns {
    /// The column of inputs.
    pub text: Option<Column>,
    /// The column of targets.
    pub target: Option<Column>,
}

/// Reads examples to train or evaluate on. Rows with an empty text or target are left out, with a warning.
pub fn read(path: impl AsRef<Path>, columns: &Columns) -> Result<Vec<Example>> {
    let path = path.as_ref();
    labelled(path, &contents(path)?, columns)
}

/// Reads texts to predict, one for each row. The file needs no targets, and a `.txt` file is one text a line.
pub fn read_unlabelled(path: impl AsRef<Path>, columns: &Columns) -> Result<Vec<Example>> {
    let path = path.as_ref();
    let contents = contents(path)?;
    if extension(path) == "txt" && columns.text.is_none() && columns.target.is_none() {
        return Ok(contents.lines().map(Example::unlabelled).collect());
    }
    let rows = rows(path, &contents, &Field::all(columns, columns.target.is_some()))?;
    Ok(rows.into_iter().map(|mut row| Example::unlabelled(row.cells.swap_remove(0))).collect())
}

/// Reads texts to predict from a stream, one a line. Errors call the stream `name`.
pub fn read_lines(mut stream: impl Read, name: &str) -> Result<Vec<Example>> {
    let mut bytes = Vec::new();
    let contents = stream.read_to_end(&mut bytes).map_err(Fault::whole).and_then(|_| encoding::decode(bytes));
    Ok(contents.map_err(|fault| fault.in_file(Path::new(name)))?.lines().map(Example::unlabelled).collect())
}

/// The embedded sample: 600 questions to a bank to train on and 200 to test on, each with one of eight intents.
///
/// It is drawn from PolyAI's BANKING77 (Casanueva et al., 2020), under CC BY 4.0.
pub fn banking_sample() -> (Vec<Example>, Vec<Example>) {
    let parse = |contents| {
        labelled(Path::new("banking8.csv"), contents, &Columns::default()).expect("the embedded files are well formed")
    };
    (parse(include_str!("../../data/banking8-train.csv")), parse(include_str!("../../data/banking8-test.csv")))
}

/// One part of an example, and the column that the caller chose for it.
struct Field<'a> {
    /// The part's name, which is also its column's by default.
    role: &'static str,
    chosen: Option<&'a Column>,
}

impl<'a> Field<'a> {
    /// In the order that a file with no header has them.
    fn all(columns: &'a Columns, with_target: bool) -> Vec<Self> {
        let text = Self { role: "text", chosen: columns.text.as_ref() };
        let target = Self { role: "target", chosen: columns.target.as_ref() };
        if with_target { vec![text, target] } else { vec![text] }
    }

    /// The name to look for, unless the column was chosen by number.
    fn name(&self) -> Option<&str> {
        match self.chosen {
            None => Some(self.role),
            Some(Column::Name(name)) => Some(name),
            Some(Column::Number(_)) => None,
        }
    }
}

struct Row {
    line: usize,
    cells: Vec<String>,
}

/// What is wrong with a file, before its name is attached.
struct Fault {
    line: Option<usize>,
    cause: String,
}

impl Fault {
    fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line: Some(line), cause: cause.into() }
    }

    fn whole(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }

    fn in_file(self, path: &Path) -> Error {
        Error::Data { path: path.to_owned(), line: self.line, cause: self.cause }
    }
}

fn contents(path: &Path) -> Result<String> {
    std::fs::read(path).map_err(Fault::whole).and_then(encoding::decode).map_err(|fault| fault.in_file(path))
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The file's rows, each with one cell for each of `fields`.
fn rows(path: &Path, contents: &str, fields: &[Field]) -> Result<Vec<Row>> {
    let rows = match extension(path).as_str() {
        "jsonl" | "ndjson" | "json" => json_lines::read(contents, fields),
        "csv" => table::read(path, contents, b',', fields),
        "tsv" | "tab" => table::read(path, contents, b'\t', fields),
        _ if contents.trim_start().starts_with('{') => json_lines::read(contents, fields),
        _ => table::read(path, contents, b'\t', fields),
    };
    match rows {
        Ok(rows) if rows.is_empty() => Err(Fault::whole("the file has no rows of data").in_file(path)),
        rows => rows.map_err(|fault| fault.in_file(path)),
    }
}

fn labelled(path: &Path, contents: &str, columns: &Columns) -> Result<Vec<Example>> {
    let rows = rows(path, contents, &Field::all(columns, true))?;
    let (whole, gapped): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.cells.iter().all(|cell| !cell.trim().is_empty()));
    if whole.is_empty() {
        return Err(Fault::whole("every row has an empty text or target").in_file(path));
    }
    if !gapped.is_empty() {
        let lines = list(gapped.iter().map(|row| row.line));
        tracing::warn!(
            "{}: left out {} row(s) with an empty text or target: line {lines}",
            path.display(),
            gapped.len()
        );
    }
    // A text stays exactly as written, since its spaces can change its tokens.
    Ok(whole.into_iter().map(|mut row| Example::new(std::mem::take(&mut row.cells[0]), row.cells[1].trim())).collect())
}
