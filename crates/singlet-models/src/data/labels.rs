//! Warnings about targets that are probably mistyped.

use std::collections::{BTreeSet, HashMap};

use super::Example;
use crate::error::{list, quoted};

/// Whole numbers with gaps between them look like scores once there are this many.
const MANY_NUMBERS: usize = 10;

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
        self.warn_of_same("differ only in case or spaces", |label| {
            Some(label.to_lowercase().replace(char::is_whitespace, ""))
        });
        self.warn_of_same("are the same number", |label| Some((label.parse::<f64>().ok()? + 0.0).to_string()));
    }

    fn warn_of_same(&self, relation: &str, key: impl Fn(&str) -> Option<String>) {
        let mut spellings = HashMap::new();
        let twins = self.distinct.iter().filter_map(|label| {
            let twin = spellings.insert(key(label)?, label)?;
            Some(format!("{} and {}", quoted(twin), quoted(label)))
        });
        let twins = list(twins);
        if !twins.is_empty() {
            tracing::warn!("{twins} {relation}, and count as different labels");
        }
    }

    /// For targets that become classes because no task was asked for.
    pub fn warn_of_scores_and_lists(&self) {
        let count = self.distinct.len();
        let is_number = |label: &&str| label.replacen(',', ".", 1).parse::<f64>().is_ok_and(f64::is_finite);
        if self.distinct.iter().all(is_number) {
            let whole: Option<BTreeSet<i64>> = self.distinct.iter().map(|label| label.parse().ok()).collect();
            let has_gaps = |whole: BTreeSet<i64>| {
                whole.first().zip(whole.last()).is_some_and(|(low, high)| high.abs_diff(*low) >= count as u64)
            };
            if whole.is_none_or(|whole| count >= MANY_NUMBERS && has_gaps(whole)) {
                tracing::warn!(
                    "the targets look like scores, and each of the {count} becomes a class; to predict a number, pass --task regression"
                );
            }
        }
        let parts = |label: &'a str| label.trim_matches(['[', ']']).split([',', ';', '|']).map(str::trim);
        let mut uses = HashMap::<&str, usize>::new();
        self.distinct.iter().flat_map(|label| parts(label)).for_each(|part| *uses.entry(part).or_default() += 1);
        let is_list = |label: &&&'a str| parts(label).count() > 1 && parts(label).any(|part| uses[part] > 1);
        if let Some(label) = self.distinct.iter().find(is_list) {
            tracing::warn!(
                "targets such as {} look like lists, and each becomes one class; for several labels a row, pass --task multi-label",
                quoted(label)
            );
        }
    }

    /// The share of the rows that have the commonest target.
    pub fn commonest_share(examples: &[Example]) -> f64 {
        Self::counts(examples).max().unwrap_or(0) as f64 / examples.len() as f64
    }

    /// The cross-entropy of a model that knows only how common each target is.
    pub fn entropy(examples: &[Example]) -> f64 {
        Self::counts(examples).map(|count| count as f64 / examples.len() as f64).map(|share| -share * share.ln()).sum()
    }

    fn counts(examples: &[Example]) -> impl Iterator<Item = usize> {
        let mut counts = HashMap::<&str, usize>::new();
        targets(examples).for_each(|target| *counts.entry(target).or_default() += 1);
        counts.into_values()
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
