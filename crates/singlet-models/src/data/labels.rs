//! Warnings about targets that are probably mistyped.

use std::collections::{BTreeSet, HashMap};

use super::Example;
use crate::error::{list, quoted};

/// The distinct targets of some examples.
pub(crate) struct Labels<'a> {
    distinct: BTreeSet<&'a str>,
    rows: usize,
}

impl<'a> Labels<'a> {
    pub fn of(examples: &'a [Example]) -> Self {
        Self { distinct: targets(examples).collect(), rows: examples.len() }
    }

    /// Whether most targets come again, as labels do and free text does not.
    pub fn recur(&self) -> bool {
        self.distinct.len() * 2 <= self.rows
    }

    pub fn warn_of_twins(&self) {
        let mut spellings = HashMap::new();
        let twins = self.distinct.iter().filter_map(|label| {
            let twin = spellings.insert(label.to_lowercase().replace(char::is_whitespace, ""), label)?;
            Some(format!("{} and {}", quoted(twin), quoted(label)))
        });
        let twins = list(twins);
        if !twins.is_empty() {
            tracing::warn!("{twins} differ only in case or spaces, and count as different labels");
        }
    }

    /// For a model that generates its labels, and so would accept any.
    pub fn warn_of_unseen(&self, held_out: &[Example]) {
        let unseen: Vec<&str> = targets(held_out).filter(|target| !self.distinct.contains(target)).collect();
        if !unseen.is_empty() && self.recur() {
            let (count, labels) = (unseen.len(), list(BTreeSet::from_iter(unseen).into_iter().map(quoted)));
            tracing::warn!("{count} evaluation row(s) have a label that no training row has: {labels}");
        }
    }
}

fn targets(examples: &[Example]) -> impl Iterator<Item = &str> {
    examples.iter().filter_map(|example| example.target.as_deref())
}
