//! What reading a file found: its examples, and what the user should hear about.

use std::path::Path;

use super::Example;
use super::fields::Parts;
use super::lines::Line;
use crate::error::{list, quoted};

/// The lists hold line numbers.
#[derive(Default)]
pub(super) struct Findings {
    /// Whether rows that lack a text or a target are left out.
    pub needs_target: bool,
    pub examples: Vec<Example>,
    /// What was assumed about the file's layout.
    pub guesses: Vec<String>,
    pub first_legacy: Option<Line>,
    pub titles: Vec<usize>,
    pub repeated_headers: Vec<usize>,
    pub short_rows: Vec<usize>,
    pub empty: Vec<usize>,
    padded_targets: Vec<usize>,
}

impl Findings {
    pub fn new(needs_target: bool) -> Self {
        Self { needs_target, ..Self::default() }
    }

    pub fn add(&mut self, line: usize, [text, target, features, pair]: Parts<Option<String>>) {
        // A text stays exactly as written, since its spaces can change its tokens.
        let (text, target) = (text.unwrap_or_default(), target.unwrap_or_default());
        let is_empty = |cell: &String| cell.trim().is_empty();
        let has_gap =
            is_empty(&text) || pair.as_ref().is_some_and(is_empty) || (self.needs_target && is_empty(&target));
        self.empty.extend(has_gap.then_some(line));
        let example = match self.needs_target {
            false => Example::unlabelled(text),
            true if has_gap => return,
            true => {
                self.padded_targets.extend((target.trim() != target).then_some(line));
                Example::new(text, target.trim())
            }
        };
        let example = Example { line: Some(line), ..example };
        let example = features.iter().fold(example, |example, features| example.with_features(features.trim()));
        self.examples.push(pair.into_iter().fold(example, Example::with_pair));
    }

    pub fn warnings(&self) -> Vec<String> {
        let empty = match self.needs_target {
            true => "left out # row(s) with an empty text or target",
            false => "# row(s) have an empty text",
        };
        let lists = [
            ("left out # row(s) above the header", &self.titles),
            ("left out # repeat(s) of the header", &self.repeated_headers),
            ("# row(s) have fewer fields than the first", &self.short_rows),
            (empty, &self.empty),
            ("# target(s) have spaces around them, and count as the same label without", &self.padded_targets),
        ];
        let rows = lists.into_iter().filter(|(_, lines)| !lines.is_empty()).map(|(message, lines)| {
            format!("{}: line {}", message.replace('#', &lines.len().to_string()), list(lines))
        });
        self.first_legacy.iter().map(legacy_warning).chain(rows).collect()
    }

    pub fn log(&self, path: &Path) {
        self.guesses.iter().for_each(|guess| tracing::info!("{}: {guess}", path.display()));
        self.warnings().iter().for_each(|warning| tracing::warn!("{}: {warning}", path.display()));
    }
}

/// Other code pages cannot be told from Windows-1252, so the user is shown a word to judge by.
fn legacy_warning(line: &Line) -> String {
    let mut words = line.text.split(|c: char| c.is_ascii() && !c.is_alphanumeric());
    let word = quoted(words.find(|word| !word.is_ascii()).unwrap_or_default());
    format!(
        "it is not UTF-8, and was read as Windows-1252; if {word} on line {} is wrong, save it as UTF-8",
        line.number
    )
}
