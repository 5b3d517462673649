//! CSV and TSV: the delimiter, quotes, and the cells of each row.

use std::path::Path;

use super::encoding::line_after;
use super::header::{self, Layout};
use super::{Fault, Field, Row};

const DELIMITERS: [u8; 4] = [b',', b'\t', b';', b'|'];

/// How many rows are searched for the header, which a title may stand above.
pub(super) const OPENING_ROWS: usize = 20;

/// Reads a delimited file. `usual` is the delimiter that its name suggests.
pub(super) fn read(path: &Path, contents: &str, usual: u8, fields: &[Field]) -> Result<Vec<Row>, Fault> {
    let delimiter = find_delimiter(contents, usual, fields);
    let quoting = match check_quotes(contents, delimiter) {
        Ok(()) => true,
        // Spreadsheets quote the cells of a TSV file, but most programs write quotes as ordinary characters.
        Err(_) if delimiter == b'\t' => false,
        Err(fault) => return Err(fault),
    };
    let mut rows: Vec<Row> = split(contents, delimiter, quoting).collect();
    if rows.is_empty() {
        return Ok(rows);
    }
    let Layout { header, columns } = header::layout(path, &rows, fields, delimiter)?;
    let data = rows.split_off(header.map_or(0, |header| header + 1));
    let header = rows.pop();
    let first = header.as_ref().or(data.first()).expect("there is at least one row");
    let (first_line, width) = (first.line, first.cells.len());
    let named_width = header.as_ref().map_or(width, filled_width);

    let mut selected = Vec::with_capacity(data.len());
    for row in data {
        if header.as_ref().is_some_and(|header| header.cells == row.cells) {
            tracing::warn!("{}, line {}: left out a repeat of the header", path.display(), row.line);
            continue;
        }
        // A row of another width has most likely lost or gained a delimiter, which shifts its cells.
        if row.cells.len() < named_width || filled_width(&row) > width {
            let cause = format!(
                "the row has {} field(s), and line {first_line} has {width}\n\
                 help: put a field that contains {:?} or a line break in double quotes",
                row.cells.len(),
                char::from(delimiter),
            );
            return Err(Fault::at(row.line, cause));
        }
        let cells = columns.iter().map(|&column| row.cells.get(column).cloned().unwrap_or_default()).collect();
        selected.push(Row { line: row.line, cells });
    }
    Ok(selected)
}

/// The number of cells up to the last that is not blank.
fn filled_width(row: &Row) -> usize {
    row.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}

/// The rows that are not blank.
fn split(contents: &str, delimiter: u8, quoting: bool) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).quoting(quoting);
    builder
        .from_reader(contents.as_bytes())
        .into_records()
        .map(move |record| {
            let record = record.expect("valid UTF-8 in memory, with rows of any length, cannot fail to parse");
            let position = record.position().expect("a record that was read has a position");
            // The position is that of any empty lines before the record.
            let empty_lines = contents.as_bytes()[position.byte() as usize..].iter().take_while(|&&byte| byte == b'\n');
            Row { line: position.line() as usize + empty_lines.count(), cells: record.iter().map(Into::into).collect() }
        })
        .filter(|row| filled_width(row) > 0)
}

/// The delimiter under which the wanted names appear, or else the one that splits the opening rows evenly.
fn find_delimiter(contents: &str, usual: u8, fields: &[Field]) -> u8 {
    let candidates = || std::iter::once(usual).chain(DELIMITERS);
    let opening = |delimiter| split(contents, delimiter, true).take(OPENING_ROWS).collect::<Vec<_>>();
    let splits_evenly = |rows: Vec<Row>| {
        rows.first()
            .is_some_and(|first| first.cells.len() > 1 && rows.iter().all(|row| row.cells.len() == first.cells.len()))
    };
    candidates()
        .find(|&delimiter| header::find_by_names(&opening(delimiter), fields).is_some())
        .or_else(|| opening(usual).first().filter(|first| first.cells.len() > 1).map(|_| usual))
        .or_else(|| candidates().find(|&delimiter| splits_evenly(opening(delimiter))))
        .unwrap_or(usual)
}

/// Finds the faults of quoting that a CSV parser passes over by swallowing quotes or whole rows.
fn check_quotes(contents: &str, delimiter: u8) -> Result<(), Fault> {
    let bytes = contents.as_bytes();
    let ends_field = |byte: &u8| *byte == delimiter || *byte == b'\n';
    let fault = |at: usize, cause: &str| {
        let help = "help: enclose the whole field in double quotes, and double each quote inside it";
        Err(Fault::at(line_after(&contents[..at]), format!("{cause}\n{help}")))
    };
    let mut start = 0;
    while start < bytes.len() {
        let mut end = start + bytes[start..].iter().take_while(|&&byte| byte == b' ').count();
        if bytes.get(end) == Some(&b'"') {
            if end > start {
                return fault(start, "a space stands before a field's opening quote");
            }
            // Each turn passes one quoted run; a doubled quote ends one and starts the next.
            while bytes.get(end) == Some(&b'"') {
                match bytes[end + 1..].iter().position(|&byte| byte == b'"') {
                    Some(length) => end += length + 2,
                    None => return fault(start, "a quote is opened and never closed"),
                }
            }
            let swallows_rows =
                delimiter == b'\t' && bytes[start..end].contains(&b'\t') && bytes[start..end].contains(&b'\n');
            if swallows_rows || !bytes.get(end).is_none_or(ends_field) {
                return fault(start, "a field opens with a quote and does not end with it");
            }
        }
        start = end + bytes[end..].iter().take_while(|byte| !ends_field(byte)).count() + 1;
    }
    Ok(())
}
