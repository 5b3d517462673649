//! Which of a table's opening rows is its header, if any is.

use std::collections::HashSet;

use super::Column;
use super::fields::{Request, same_name};
use super::rows::Row;

/// How many rows are searched for the header, which a title may stand above.
const SEARCHED_ROWS: usize = 20;

/// Words that mark a row as a header, when it lacks the names that were asked for.
const USUAL_NAMES: [&str; 22] = [
    "answer", "category", "class", "content", "features", "id", "input", "intent", "label", "labels", "lemma",
    "output", "prompt", "query", "question", "response", "sentence", "source", "src", "target", "text", "tgt",
];

/// The header's index among `rows`.
pub(super) fn find(rows: &[Row], request: Request, delimiter: char) -> Option<usize> {
    let fields = request.fields();
    find_by_names(rows, request).or_else(|| {
        let titles = count_titles(rows);
        let (first, rest) = rows[titles..].split_first()?;
        let all_names = first.cells.iter().all(|cell| could_be_name(cell));
        let columns = || first.cells.iter().enumerate().map(|(column, cell)| (cell.trim(), values(rest, column)));

        // A word that headers use, or a value that a column of recurring labels never has again.
        let unlike_the_rest = columns().any(|(cell, below)| {
            let are_labels = !below.is_empty() && below.len() * 4 <= rest.len();
            !cell.is_empty() && !below.contains(cell) && (is_usual_name(cell) || are_labels)
        });
        // TSV files of single words and no header are common; a CSV file that starts so is too doubtful to guess at.
        let doubtful = delimiter != '\t'
            && fields.iter().all(|field| field.chosen.is_none())
            && columns().all(|(cell, below)| !below.contains(cell));
        let names_given = fields.iter().any(|field| matches!(field.chosen, Some(Column::Name(_))));
        (names_given || (all_names && (unlike_the_rest || doubtful))).then_some(titles)
    })
}

/// The first row that has the default names of the columns or, failing that, names that can stand in for them.
pub(super) fn find_by_names(rows: &[Row], request: Request) -> Option<usize> {
    request.header_names().iter().find_map(|names| find_row_with(rows, names))
}

fn find_row_with(rows: &[Row], names: &[&str]) -> Option<usize> {
    let has_all = |row: &Row| names.iter().all(|name| row.cells.iter().any(|cell| same_name(cell, name)));
    let at = rows.iter().take(SEARCHED_ROWS).position(has_all).filter(|_| !names.is_empty())?;
    // One name alone may be a word in the data of a file with no header. The rows above it are then as wide as it.
    let (row, width) = (&rows[at], rows[at].filled_width());
    let is_known = |cell: &&String| is_usual_name(cell) || names.iter().any(|name| same_name(cell, name));
    let is_amid_data = width > 1 && rows[..at].iter().any(|above| above.filled_width() == width);
    (!is_amid_data || row.cells.iter().filter(is_known).count() > 1).then_some(at)
}

/// The number of rows with one cell that stand above a wider table.
pub(super) fn count_titles(rows: &[Row]) -> usize {
    let is_table = rows.iter().filter(|row| row.filled_width() > 1).count() * 2 >= rows.len();
    rows.iter().take(SEARCHED_ROWS).position(|row| row.filled_width() > 1).filter(|_| is_table).unwrap_or(0)
}

fn values(rows: &[Row], column: usize) -> HashSet<&str> {
    rows.iter().filter_map(|row| row.cells.get(column)).map(|cell| cell.trim()).collect()
}

fn is_usual_name(cell: &str) -> bool {
    USUAL_NAMES.iter().any(|name| same_name(cell, name))
}

fn could_be_name(cell: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || c.is_whitespace() || "_-.".contains(c);
    cell.split_whitespace().count() <= 3 && super::example::composed(cell).chars().all(is_allowed)
}
