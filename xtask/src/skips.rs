//! Counts the tests that skipped themselves. The test harness knows no skips, and reports those as passed.

use std::collections::BTreeSet;

/// Names the file to which `singlet_tests` appends `whole TEST` or `part TEST` for each skip.
pub const VARIABLE: &str = "SINGLET_TEST_SKIPS";

/// What became of the tests of a run in which none failed.
#[derive(Debug, PartialEq)]
pub struct Tally {
    pub passed: usize,
    /// They left something out, and passed the rest.
    pub partly_skipped: usize,
    pub skipped: usize,
}

impl Tally {
    /// For a run of `total` tests that wrote these `notes`.
    pub fn of(total: usize, notes: &str) -> Self {
        let tests = |extent: &str| notes.lines().filter_map(|line| line.strip_prefix(extent)).collect::<BTreeSet<_>>();
        let (whole, part) = (tests("whole "), tests("part "));
        let (skipped, partly_skipped) = (whole.len(), part.difference(&whole).count());
        Self { passed: total - skipped - partly_skipped, partly_skipped, skipped }
    }

    pub fn describe(&self) -> String {
        let mut counts = vec![format!("{} passed", self.passed)];
        if self.partly_skipped > 0 {
            counts.push(format!("{} partly skipped", self.partly_skipped));
        }
        if self.skipped > 0 {
            counts.push(format!("{} skipped", self.skipped));
        }
        counts.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_is_counted_once() {
        let notes = "whole a\npart b\nwhole a\npart b\npart c\nwhole c\n";
        assert_eq!(Tally::of(5, notes).describe(), "2 passed, 1 partly skipped, 2 skipped");
        assert_eq!(Tally::of(5, "").describe(), "5 passed");
    }
}
