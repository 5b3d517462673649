//! What reading a file found: its examples, and what the user should hear about.

use std::path::Path;

use super::fields::{Field, Parts, Purpose, Request};
use super::{Example, Fault, Message};
use crate::error::list;

/// The lists hold line numbers.
#[derive(Default)]
pub(super) struct Findings {
    purpose: Purpose,
    keeps_empty_targets: bool,
    /// Whether the numbers count rows, since the file has no lines to speak of.
    pub counts_rows: bool,
    pub examples: Vec<Example>,
    /// What was assumed about the file's layout.
    pub guesses: Vec<String>,
    pub encoding_warning: Option<String>,
    pub titles: Vec<usize>,
    pub repeated_headers: Vec<usize>,
    pub short_rows: Vec<usize>,
    empty: Vec<usize>,
    blank: Vec<usize>,
    padded_targets: Vec<usize>,
}

impl Findings {
    pub fn new(request: Request) -> Self {
        Self { purpose: request.purpose, keeps_empty_targets: request.columns.keep_empty_targets, ..Self::default() }
    }

    pub fn add(&mut self, line: usize, [text, target, features, pair]: Parts<Option<String>>) {
        // A text stays exactly as written, since its spaces can change its tokens.
        let text = text.unwrap_or_default();
        let target = target.filter(|_| self.purpose != Purpose::Prediction);
        let is_blank = |cell: &String| cell.trim().is_empty();
        let lacks_target = target.as_ref().is_some_and(is_blank) && !self.keeps_empty_targets;
        if (is_blank(&text) || pair.as_ref().is_some_and(is_blank) || lacks_target) && !self.keeps_empty(line) {
            return;
        }
        let mut example = match target {
            None => Example::unlabelled(text),
            Some(target) => {
                if target.trim() != target && !is_blank(&target) {
                    self.padded_targets.push(line);
                }
                Example::new(text, target.trim())
            }
        };
        if let Some(features) = features {
            example = example.with_features(features.trim());
        }
        if let Some(pair) = pair {
            example = example.with_pair(pair);
        }
        self.examples.push(Example { line: Some(line), ..example });
    }

    pub fn add_conversation(&mut self, line: usize, messages: Vec<Message>) {
        if !messages.is_empty() || self.keeps_empty(line) {
            self.examples.push(Example { line: Some(line), ..Example::conversation(messages) });
        }
    }

    /// Notes a row that lacks a part. Only prediction keeps it, so that each answer stays on its row.
    fn keeps_empty(&mut self, line: usize) -> bool {
        self.empty.push(line);
        self.purpose == Purpose::Prediction
    }

    /// Notes a line that holds no row. That matters only where answers are matched to rows.
    pub fn skip_blank(&mut self, line: usize) {
        if self.purpose == Purpose::Prediction {
            self.blank.push(line);
        }
    }

    /// Says which columns stand in for those with the default names, going by the first row.
    pub fn note_names(&mut self, fields: &[Field]) {
        if self.examples.is_empty() && self.empty.is_empty() {
            for field in fields {
                self.guesses.extend(field.stand_in().map(|name| format!("reading `{name}` as the {}", field.role)));
            }
        }
    }

    pub fn fault(&self, line: usize, cause: String) -> Fault {
        if self.counts_rows { Fault::whole(format!("row {line}: {cause}")) } else { Fault::at(line, cause) }
    }

    pub fn require_examples(self) -> Result<Self, Fault> {
        match (self.examples.is_empty(), self.empty.is_empty()) {
            (true, true) => Err(Fault::whole("the file has no rows of data")),
            (true, false) => Err(Fault::whole("every row has an empty text or target")),
            (false, _) => Ok(self),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let has_targets = self.examples.iter().any(|example| example.target.is_some());
        let empty = match self.purpose {
            Purpose::Prediction => "# row(s) have an empty text",
            _ if has_targets && !self.keeps_empty_targets => "left out # row(s) with an empty text or target",
            _ => "left out # row(s) with an empty text",
        };
        // Blank lines at the end shift no answer.
        let last = self.examples.last().and_then(Example::line).unwrap_or(0);
        let blank = &self.blank[..self.blank.partition_point(|&line| line < last)];
        let lists = [
            ("left out # row(s) above the header", &self.titles[..]),
            ("left out # repeat(s) of the header", &self.repeated_headers),
            ("left out # wholly empty row(s), which get no answer", blank),
            ("# row(s) have fewer fields than the first", &self.short_rows),
            (empty, &self.empty),
            ("# target(s) have spaces around them, and count as the same label without", &self.padded_targets),
        ];
        let unit = if self.counts_rows { "row" } else { "line" };
        let mut warnings = Vec::from_iter(self.encoding_warning.clone());
        for (message, lines) in lists {
            if !lines.is_empty() {
                warnings.push(format!("{}: {unit} {}", message.replace('#', &lines.len().to_string()), list(lines)));
            }
        }
        warnings
    }

    pub fn log(&self, path: &Path) {
        self.guesses.iter().for_each(|guess| tracing::info!("{}: {guess}", path.display()));
        self.warnings().iter().for_each(|warning| tracing::warn!("{}: {warning}", path.display()));
    }
}
