//! CSV and TSV: the delimiter, the columns, and the rows that do not fit them.

use super::fields::{self, Field, Parts, Request};
use super::findings::Findings;
use super::lines::Line;
use super::rows::{Dialect, Row};
use super::{Fault, header};
use crate::error::list;

const DELIMITERS: [char; 4] = [',', '\t', ';', '|'];

/// Reads the `opening` lines and then the `rest`. The `usual` dialect is the one that the file's name suggests.
pub(super) fn read(
    opening: Vec<Line>,
    rest: impl Iterator<Item = Result<Line, Fault>>,
    usual: Dialect,
    request: Request,
    findings: &mut Findings,
) -> Result<(), Fault> {
    let dialect = find_dialect(&opening, usual, request);
    let header = header::find(&sample(&opening, dialect), request, dialect.delimiter);
    let mut rows = dialect.rows(opening.into_iter().map(Ok).chain(rest));
    let mut empty_texts = Vec::new();
    let first = loop {
        let Some(row) = rows.next().transpose()? else { return Ok(()) };
        if row.is_blank() {
            empty_texts.extend((row.is_empty_text && header.is_none()).then_some(row.line));
        } else if findings.titles.len() < header.unwrap_or(0) {
            findings.titles.push(row.line);
        } else {
            break row;
        }
    };

    let fields = if header.is_some() { request.fields_among(&first.cells) } else { request.fields() };
    let columns = match header {
        Some(_) => fields::by_name(&fields, &first.cells),
        None => fields::by_position(&fields, first.cells.len()),
    };
    let columns = columns.map_err(|cause| Fault::at(first.line, cause))?;
    findings.note_names(&fields);
    let mut table = Table { delimiter: dialect.delimiter, columns, has_header: header.is_some(), first, findings };
    for line in empty_texts {
        table.add_empty_text(line);
    }
    table.start(&fields);
    rows.try_for_each(|row| table.add(row?))
}

struct Table<'a> {
    delimiter: char,
    columns: Parts<Option<usize>>,
    has_header: bool,
    /// The header, or else the first row of data.
    first: Row,
    findings: &'a mut Findings,
}

impl Table<'_> {
    fn start(&mut self, fields: &[Field]) {
        let line = self.first.line;
        if !self.has_header {
            let place = |(field, at): (&Field, Option<usize>)| Some(format!("{} in column {}", field.role, at? + 1));
            let places = list(fields.iter().zip(self.columns).filter_map(place));
            self.findings.guesses.push(format!("there is no header, so line {line} is data, with {places}"));
            self.findings.add(line, select(&self.first, self.columns));
        } else if fields.iter().all(|field| field.required_name().is_none()) {
            self.findings.guesses.push(format!("reading line {line} as the header"));
        }
    }

    fn add_empty_text(&mut self, line: usize) {
        self.findings.add(line, self.columns.map(|column| column.map(|_| String::new())));
    }

    fn add(&mut self, row: Row) -> Result<(), Fault> {
        if row.is_empty_text {
            self.add_empty_text(row.line);
            return Ok(());
        }
        if row.is_blank() {
            self.findings.skip_blank(row.line);
            return Ok(());
        }
        if self.has_header && row.cells == self.first.cells {
            self.findings.repeated_headers.push(row.line);
            return Ok(());
        }
        // A row of another width has most likely lost or gained a delimiter, which shifts its cells. But some programs
        // leave out a row's last cells when they are empty, and others add empty ones.
        let (width, filled) = (self.first.cells.len(), self.first.filled_width());
        let lacks_a_part = self.columns.iter().flatten().any(|&column| column >= row.cells.len());
        if lacks_a_part || (row.cells.len() > width && row.filled_width() > filled) {
            let cause = format!(
                "the row has {} field(s), and line {} has {width}\n\
                 help: put a field that contains {:?} or a line break in double quotes",
                row.cells.len(),
                self.first.line,
                self.delimiter,
            );
            return Err(Fault::at(row.line, cause));
        }
        if row.cells.len() < filled {
            self.findings.short_rows.push(row.line);
        }
        self.findings.add(row.line, select(&row, self.columns));
        Ok(())
    }
}

fn select(row: &Row, columns: Parts<Option<usize>>) -> Parts<Option<String>> {
    columns.map(|column| column.map(|column| row.cells[column].clone()))
}

/// The rows of `opening` that are not blank, up to its first fault.
fn sample(opening: &[Line], dialect: Dialect) -> Vec<Row> {
    dialect.rows(opening.iter().cloned().map(Ok)).map_while(Result::ok).filter(|row| !row.is_blank()).collect()
}

/// The delimiter under which the wanted names appear, or else the one that splits the opening rows evenly.
fn find_dialect(opening: &[Line], usual: Dialect, request: Request) -> Dialect {
    let candidates = || std::iter::once(usual).chain(DELIMITERS.map(|delimiter| Dialect { delimiter, ..usual }));
    let has_names = |dialect: &Dialect| header::find_by_names(&sample(opening, *dialect), request).is_some();
    let splits_evenly = |dialect: &Dialect| {
        let rows = sample(opening, *dialect);
        let table = &rows[header::count_titles(&rows)..];
        let width = table.first().map_or(0, |first| first.cells.len());
        width > 1 && table.iter().all(|row| row.cells.len() == width)
    };
    let splits_the_first_row = || sample(opening, usual).first().is_some_and(|first| first.cells.len() > 1);
    // Texts have commas and features have semicolons, but a tab on every line is no accident.
    let tabs = Dialect { delimiter: '\t', ..usual };
    (candidates().find(has_names))
        .or_else(|| Some(tabs).filter(splits_evenly))
        .or_else(|| splits_the_first_row().then_some(usual))
        .or_else(|| candidates().find(splits_evenly))
        .unwrap_or(usual)
}
