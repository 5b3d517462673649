//! Lines to rows of cells. Unlike the usual CSV parsers this one is strict, since a stray quote that is passed over
//! swallows whole rows.

use super::lines::Line;
use super::{Fault, MAX_COLUMNS, MAX_ROW_BYTES};

pub(super) struct Row {
    /// The line on which it starts.
    pub line: usize,
    pub cells: Vec<String>,
}

impl Row {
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
    /// The rows that are not blank.
    pub fn rows(
        self,
        mut lines: impl Iterator<Item = Result<Line, Fault>>,
    ) -> impl Iterator<Item = Result<Row, Fault>> {
        std::iter::from_fn(move || Some(lines.next()?.and_then(|line| self.row(line, &mut lines))))
            .filter(|row| !row.as_ref().is_ok_and(|row| row.filled_width() == 0))
    }

    fn row(self, mut line: Line, more: &mut impl Iterator<Item = Result<Line, Fault>>) -> Result<Row, Fault> {
        let mut row = Row { line: line.number, cells: Vec::new() };
        let (mut start, mut bytes) = (0, line.text.len());
        while row.cells.len() < MAX_COLUMNS {
            let rest = &line.text[start..];
            let (cell, end) = match self.after_opening_quote(rest) {
                Some(inside) => {
                    let inside = line.text.len() - inside.len();
                    self.quoted_cell(&mut line, inside, &mut bytes, more)?
                }
                None => {
                    let length = rest.find(self.delimiter).unwrap_or(rest.len());
                    (rest[..length].to_owned(), start + length)
                }
            };
            row.cells.push(cell);
            if end == line.text.len() {
                return Ok(row);
            }
            start = end + 1;
        }
        Err(Fault::at(row.line, format!("the row has more than {MAX_COLUMNS} columns")))
    }

    fn after_opening_quote(self, text: &str) -> Option<&str> {
        match self.delimiter {
            '\t' => text.strip_prefix('"').filter(|_| self.tsv_quotes),
            _ => text.trim_start_matches(' ').strip_prefix('"'),
        }
    }

    /// Reads from `start` to the closing quote, moving `line` on as need be and adding to the row's `bytes`. Gives the
    /// cell, and where in `line` it ends.
    fn quoted_cell(
        self,
        line: &mut Line,
        mut start: usize,
        bytes: &mut usize,
        more: &mut impl Iterator<Item = Result<Line, Fault>>,
    ) -> Result<(String, usize), Fault> {
        let opened = line.number;
        let fault = |cause: &str| {
            let help = "help: enclose the whole field in double quotes, and double each quote inside it";
            Fault { is_tsv_quote: self.delimiter == '\t', ..Fault::at(opened, format!("{cause}\n{help}")) }
        };
        let mut cell = String::new();
        let after = loop {
            let Some((inside, after)) = line.text[start..].split_once('"') else {
                cell.extend([&line.text[start..], "\n"]);
                (*line, start) = (more.next().ok_or_else(|| fault("a quote is opened and never closed"))??, 0);
                *bytes += line.text.len() + 1;
                if *bytes > MAX_ROW_BYTES {
                    return Err(fault(&format!("a quote is still open after {} MiB", MAX_ROW_BYTES >> 20)));
                }
                continue;
            };
            cell.push_str(inside);
            if !after.starts_with('"') {
                break after.trim_start_matches(' ');
            }
            cell.push('"');
            start += inside.len() + 2;
        };
        let swallows_rows = self.delimiter == '\t' && cell.contains('\t') && cell.contains('\n');
        if swallows_rows || !(after.is_empty() || after.starts_with(self.delimiter)) {
            return Err(fault("a field opens with a quote and does not end with it"));
        }
        cell.shrink_to_fit();
        Ok((cell, line.text.len() - after.len()))
    }
}
