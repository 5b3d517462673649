//! Lines to rows of cells, by the parser of the `csv` crate.
//!
//! That parser never fails: it passes over a stray quote, which then swallows whole rows. So it is driven a cell at a
//! time, and each quoted cell is checked against the text that it came from.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Terminator};

use super::lines::Line;
use super::{Fault, MAX_COLUMNS, MAX_ROW_BYTES};

pub(super) struct Row {
    /// The line on which it starts.
    pub line: usize,
    pub cells: Vec<String>,
    /// Whether it is just `""`, which is how programs write the empty text of a table with one column.
    pub is_empty_text: bool,
}

impl Row {
    pub fn is_blank(&self) -> bool {
        self.filled_width() == 0
    }

    /// The number of cells up to the last that is not blank.
    pub fn filled_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: char,
    /// Whether quotes can enclose a cell of a TSV file. In the other formats they always can.
    pub tsv_quotes: bool,
}

impl Dialect {
    pub fn rows<L: Iterator<Item = Result<Line, Fault>>>(self, lines: L) -> Rows<L> {
        let parser = ReaderBuilder::new()
            .delimiter(self.delimiter as u8)
            .quoting(self.delimiter != '\t' || self.tsv_quotes)
            .terminator(Terminator::Any(b'\n'))
            .build();
        Rows { dialect: self, parser, lines, line: Line { number: 0, text: String::new() }, position: 0, row_bytes: 0 }
    }
}

/// The rows of some lines, blank ones included. What follows a fault has no meaning.
pub(super) struct Rows<L> {
    dialect: Dialect,
    parser: Reader,
    lines: L,
    /// The line that is being read, with a `\n` at its end.
    line: Line,
    /// How much of it has been read.
    position: usize,
    row_bytes: usize,
}

impl<L: Iterator<Item = Result<Line, Fault>>> Iterator for Rows<L> {
    type Item = Result<Row, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.lines.next()?.and_then(|line| self.row(line)))
    }
}

impl<L: Iterator<Item = Result<Line, Fault>>> Rows<L> {
    fn row(&mut self, line: Line) -> Result<Row, Fault> {
        let mut row = Row { line: line.number, cells: Vec::new(), is_empty_text: false };
        // The parser would pass over this line and wait for the next.
        if line.text.is_empty() {
            return Ok(row);
        }
        let has_quote = line.text.trim_start().starts_with('"');
        self.row_bytes = 0;
        self.start_line(line);
        while self.position < self.line.text.len() {
            if row.cells.len() == MAX_COLUMNS {
                return Err(Fault::at(row.line, format!("the row has more than {MAX_COLUMNS} columns")));
            }
            row.cells.push(self.cell()?);
        }
        row.is_empty_text = has_quote && row.cells.len() == 1 && row.is_blank();
        Ok(row)
    }

    fn start_line(&mut self, mut line: Line) {
        line.text.reserve_exact(1);
        line.text.push('\n');
        self.row_bytes += line.text.len();
        (self.line, self.position) = (line, 0);
    }

    /// Reads a cell and the delimiter or line end after it.
    fn cell(&mut self) -> Result<String, Fault> {
        let (opened, is_tsv) = (self.line.number, self.dialect.delimiter == '\t');
        let fault = |cause: &str| {
            let help = "help: enclose the whole field in double quotes, and double each quote inside it";
            Fault { is_tsv_quote: is_tsv, ..Fault::at(opened, format!("{cause}\n{help}")) }
        };
        // People type a space between a comma and a quote.
        let rest = &self.line.text[self.position..];
        let start = if is_tsv { rest } else { rest.trim_start_matches(' ') };
        let is_quoted = start.starts_with('"') && (!is_tsv || self.dialect.tsv_quotes);
        if is_quoted {
            self.position += rest.len() - start.len();
        }

        let (mut cell, mut length, mut buffer) = (Vec::new(), 0, [0; 1024]);
        loop {
            let (result, read, written) =
                self.parser.read_field(&self.line.text.as_bytes()[self.position..], &mut buffer);
            cell.extend_from_slice(&buffer[..written]);
            (self.position, length) = (self.position + read, length + read);
            if matches!(result, ReadFieldResult::Field { .. }) {
                break;
            }
            if self.position == self.line.text.len() {
                let line = self.lines.next().ok_or_else(|| fault("a quote is opened and never closed"))??;
                if self.row_bytes + line.text.len() > MAX_ROW_BYTES {
                    return Err(fault(&format!("a quote is still open after {} MiB", MAX_ROW_BYTES >> 20)));
                }
                self.start_line(line);
            }
        }

        if is_quoted {
            // Written out again, a sound cell is as long as its text was, and that ends in a quote and perhaps spaces.
            let text = &self.line.text[..self.position - 1];
            let unpadded = text.trim_end_matches(' ');
            let quotes = 2 + cell.iter().filter(|&&byte| byte == b'"').count();
            let is_closed = unpadded.ends_with('"') && cell.len() + quotes == length - 1;
            let swallows_rows = is_tsv && cell.contains(&b'\t') && cell.contains(&b'\n');
            if !is_closed || swallows_rows {
                return Err(fault("a field opens with a quote and does not end with it"));
            }
            cell.truncate(cell.len() - (text.len() - unpadded.len()));
        }
        cell.shrink_to_fit();
        String::from_utf8(cell).map_err(|error| Fault::at(opened, error.to_string()))
    }
}
