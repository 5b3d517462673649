//! Beam search for one input, by the rules of `transformers`: finished sequences are ranked by their log-probability
//! over a power of their length, and the search ends when no open one is ahead of the worst that is kept.

use super::{Choice, Generated, GenerationConfig};

pub(super) struct Beams<'a> {
    width: usize,
    /// The most tokens in a sequence.
    limit: usize,
    config: &'a GenerationConfig,
    /// The sequences still growing, likeliest first. There are none once the search is done.
    open: Vec<Generated>,
    /// The best `width` sequences that have ended, best first.
    finished: Vec<Generated>,
}

impl<'a> Beams<'a> {
    pub fn new(width: usize, limit: usize, config: &'a GenerationConfig) -> Self {
        Self { width, limit, config, open: vec![Generated::default()], finished: Vec::new() }
    }

    /// The sequence in each of the decoder's `width` rows. Rows that are not needed repeat another.
    pub fn rows(&self) -> impl Iterator<Item = &Generated> {
        self.open.iter().chain(&self.finished).cycle().take(self.width)
    }

    /// Extends the search by the `choices` of each row, and gives the row that each new row continues.
    pub fn advance(&mut self, choices: &[Vec<Choice>]) -> Vec<usize> {
        let ends = self.config.ends();
        let previous = std::mem::take(&mut self.open);
        let mut candidates: Vec<(usize, Choice)> =
            (0..previous.len()).flat_map(|beam| choices[beam].iter().map(move |&choice| (beam, choice))).collect();
        let total = |&(beam, choice): &(usize, Choice)| previous[beam].log_probability + choice.log_probability;
        candidates.sort_by(|a, b| total(b).total_cmp(&total(a)));

        let mut parents = Vec::with_capacity(self.width);
        for (rank, (beam, choice)) in candidates.into_iter().take((1 + ends.len()) * self.width).enumerate() {
            let mut sequence = previous[beam].clone();
            sequence.push(choice);
            if sequence.tokens.len() == self.limit || ends.contains(&choice.token) {
                self.finished.extend((rank < self.width).then_some(sequence));
            } else if self.open.len() < self.width {
                self.open.push(sequence);
                parents.push(beam);
            }
        }
        let penalty = self.config.length_penalty.unwrap_or(1.0);
        let score_at = |sequence: &Generated, length: usize| sequence.log_probability / (length as f32).powf(penalty);
        let score = |sequence: &Generated| score_at(sequence, sequence.tokens.len());
        self.finished.sort_by(|a, b| score(b).total_cmp(&score(a)));
        self.finished.truncate(self.width);

        if let (Some(best_open), Some(worst_kept)) = (self.open.first(), self.finished.get(self.width - 1)) {
            let waits_for_limit = self.config.early_stopping == "never" && penalty > 0.0;
            let hope = if waits_for_limit { score_at(best_open, self.limit) } else { score(best_open) };
            if self.config.early_stopping == true || hope <= score(worst_kept) {
                self.open.clear();
            }
        }
        parents.resize(self.width, 0);
        parents
    }

    pub fn is_done(&self) -> bool {
        self.open.is_empty()
    }

    pub fn into_best(self) -> Generated {
        self.finished.into_iter().next().expect("the last step finishes every sequence")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choices(probabilities: [f32; 3]) -> Vec<Choice> {
        (0..).zip(probabilities).map(|(token, p)| Choice { token, log_probability: p.ln() }).collect()
    }

    #[test]
    fn a_less_likely_start_can_win() {
        let config = GenerationConfig::ending_at(&[0]);
        let mut beams = Beams::new(2, 9, &config);
        assert_eq!(beams.advance(&[choices([0.1, 0.5, 0.4]), choices([0.1, 0.5, 0.4])]), [0, 0]);
        beams.advance(&[choices([0.4, 0.3, 0.3]), choices([0.9, 0.05, 0.05])]);
        assert!(beams.is_done());
        let best = beams.into_best();
        assert_eq!(best.tokens, [2, 0]);
        assert!((best.log_probability - 0.36_f32.ln()).abs() < 1e-6);
    }
}
