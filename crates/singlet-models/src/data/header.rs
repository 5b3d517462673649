//! Whether a table has a header, and which of its columns are meant.

use std::collections::HashSet;
use std::path::Path;

use super::table::OPENING_ROWS;
use super::{Column, Fault, Field, Row};
use crate::error::{list, quoted};

/// Words that mark a first row as a header, when it lacks the names that were asked for.
const USUAL_NAMES: [&str; 20] = [
    "answer", "category", "class", "content", "id", "input", "intent", "label", "labels", "output", "prompt", "query",
    "question", "response", "sentence", "source", "src", "target", "text", "tgt",
];

pub(super) struct Layout {
    /// The header's index among the rows.
    pub header: Option<usize>,
    /// The index of each field's column.
    pub columns: Vec<usize>,
}

pub(super) fn layout(path: &Path, rows: &[Row], fields: &[Field], delimiter: u8) -> Result<Layout, Fault> {
    let names_given = fields.iter().any(|field| matches!(field.chosen, Some(Column::Name(_))));
    let nothing_given = fields.iter().all(|field| field.chosen.is_none());
    // TSV files of single words and no header are common; a CSV file that starts so is too doubtful to guess at.
    let doubtful = nothing_given && delimiter != b'\t' && rows[0].cells.iter().all(|cell| could_be_name(cell));
    let header =
        find_by_names(rows, fields).or_else(|| (names_given || doubtful || starts_with_header(rows)).then_some(0));

    let first = &rows[header.unwrap_or(0)];
    let mut columns = Vec::new();
    for (position, field) in fields.iter().enumerate() {
        let column = match (field.chosen, header) {
            (None, None) if position < first.cells.len() => Ok(position),
            (None, None) => Err(format!("there is no column {} for the {}", position + 1, field.role)),
            _ => find_column(&first.cells, field),
        };
        columns.push(column.map_err(|cause| Fault::at(first.line, cause))?);
    }
    match header {
        Some(0) if fields.iter().all(|field| field.name().is_none()) => {
            tracing::info!("{}: reading line {} as the header", path.display(), first.line);
        }
        Some(0) => {}
        Some(_) => tracing::warn!("{}: left out the rows above the header on line {}", path.display(), first.line),
        None => {
            let roles =
                list(fields.iter().zip(&columns).map(|(field, at)| format!("{} in column {}", field.role, at + 1)));
            tracing::info!("{} has no header: reading line {} as data, with {roles}", path.display(), first.line);
        }
    }
    Ok(Layout { header, columns })
}

/// The first of the opening rows that has every name that `fields` go by.
pub(super) fn find_by_names(rows: &[Row], fields: &[Field]) -> Option<usize> {
    let names: Vec<&str> = fields.iter().filter_map(Field::name).collect();
    let has_all = |row: &Row| names.iter().all(|name| row.cells.iter().any(|cell| same_name(cell, name)));
    rows.iter().take(OPENING_ROWS).position(has_all).filter(|_| !names.is_empty())
}

/// The index of `field` among the `names` of a header or the keys of an object.
pub(super) fn find_column(names: &[impl AsRef<str>], field: &Field) -> Result<usize, String> {
    let name = match field.chosen {
        Some(Column::Number(number)) if number.get() <= names.len() => return Ok(number.get() - 1),
        Some(Column::Number(number)) => {
            return Err(format!("there is no column {number} for the {}: the row has {}", field.role, names.len()));
        }
        Some(Column::Name(name)) => name,
        None => field.role,
    };
    let help = format!("help: choose one with --{}-column, by name or by number", field.role);
    let matching = |same: fn(&str, &str) -> bool| -> Vec<usize> {
        (0..names.len()).filter(|&at| same(names[at].as_ref(), name)).collect()
    };
    match (matching(|a, b| a == b).as_slice(), matching(same_name).as_slice()) {
        ([column], _) | (_, [column]) => Ok(*column),
        (_, []) => Err(format!("there is no column `{name}`, only {}\n{help}", list(names.iter().map(quoted)))),
        (_, several) => {
            Err(format!("columns {} are all named `{name}`\n{help}", list(several.iter().map(|at| at + 1))))
        }
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a.trim().to_lowercase() == b.trim().to_lowercase()
}

fn could_be_name(cell: &str) -> bool {
    cell.split_whitespace().count() <= 3 && cell.chars().all(|c| c.is_alphanumeric() || " _-.".contains(c))
}

/// Whether the first row is unlike the rest: it has a word that headers use, or a value that a column of recurring
/// labels never has again.
fn starts_with_header(rows: &[Row]) -> bool {
    let (first, rest) = (&rows[0], &rows[1..]);
    let all_names = first.cells.iter().all(|cell| could_be_name(cell));
    first.cells.iter().enumerate().any(|(column, cell)| {
        let below: HashSet<&str> =
            rest.iter().filter_map(|row| row.cells.get(column)).map(|cell| cell.trim()).collect();
        let usual = USUAL_NAMES.iter().any(|name| same_name(cell, name));
        let labels = !below.is_empty() && below.len() * 4 <= rest.len();
        all_names && !below.contains(cell.trim()) && (usual || labels)
    })
}
