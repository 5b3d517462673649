//! Scores of predictions against their targets.

use serde::{Deserialize, Serialize};

/// How a model does on a set of examples.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean loss over all target tokens or labels, without dropout.
    #[serde(rename = "eval_loss")]
    pub loss: f64,
    /// The share of predictions that equal their target. Whole texts, as a causal model may learn them, have none.
    pub accuracy: Option<f64>,
    /// For generated text, the mean ROUGE-L F-measure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rouge_l: Option<f64>,
}

/// Sums over some examples, which add up with those over others.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub loss: f64,
    /// The tokens or labels that the loss is over.
    pub terms: usize,
    predictions: usize,
    matches: f64,
    /// Only for generated text.
    rouge_l: Option<f64>,
}

impl Tally {
    pub fn score(&mut self, prediction: &str, target: &str, is_generated: bool) {
        self.predictions += 1;
        self.matches += exact_match(prediction, target);
        if is_generated {
            *self.rouge_l.get_or_insert(0.0) += rouge_l(prediction, target);
        }
    }
}

impl Evaluation {
    pub(crate) fn of(tallies: &[Tally]) -> Self {
        let total = |part: fn(&Tally) -> f64| tallies.iter().map(part).sum::<f64>();
        let predictions = total(|tally| tally.predictions as f64);
        Self {
            loss: total(|tally| tally.loss) / total(|tally| tally.terms as f64),
            accuracy: (predictions > 0.0).then(|| total(|tally| tally.matches) / predictions),
            rouge_l: tallies.iter().filter_map(|tally| tally.rouge_l).reduce(|a, b| a + b).map(|sum| sum / predictions),
        }
    }
}

fn exact_match(prediction: &str, target: &str) -> f64 {
    f64::from(prediction.trim() == target.trim())
}

/// The F-measure of the longest common subsequence of words. As in the `rouge-score` package, case and punctuation
/// do not count; unlike there, letters outside ASCII do.
fn rouge_l(prediction: &str, target: &str) -> f64 {
    let words = |text: &str| -> Vec<String> {
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    let (prediction, target) = (words(prediction), words(target));
    // One row of the usual table: `common[j]` is the length for the words so far and the first j of the target.
    let mut common = vec![0_usize; target.len() + 1];
    for word in &prediction {
        let mut diagonal = 0;
        for (j, wanted) in target.iter().enumerate() {
            let length = if word == wanted { diagonal + 1 } else { common[j].max(common[j + 1]) };
            diagonal = std::mem::replace(&mut common[j + 1], length);
        }
    }
    2.0 * common[target.len()] as f64 / (prediction.len() + target.len()).max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rouge_l_counts_words_in_order() {
        assert_eq!(rouge_l("The cat, sat.", "the cat sat"), 1.0);
        assert_eq!(rouge_l("police kill the gunman", "police killed the gunman"), 0.75);
        assert_eq!(rouge_l("the gunman kill police", "police killed the gunman"), 0.5);
        assert_eq!(rouge_l("a a a", "a"), 0.5);
        assert_eq!(rouge_l("", ""), 0.0);
    }

    #[test]
    fn exact_match_minds_case_but_not_outer_spaces() {
        assert_eq!((exact_match(" card", "card"), exact_match("Card", "card")), (1.0, 0.0));
    }
}
