//! Scores of predictions against their targets.

use serde::{Deserialize, Serialize};

use crate::encoded::Target;
use crate::error::{Error, Result};
use crate::outputs::Outputs;
use crate::task::{Prediction, Task};

/// How a model does on a set of examples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean loss over all target tokens or labels, without dropout. For a regression it is the mean squared error.
    #[serde(rename = "eval_loss")]
    pub loss: f64,
    /// The share of predictions that equal their target. Numbers, whole texts and conversations have none.
    pub accuracy: Option<f64>,
    /// For generated text, the mean ROUGE-L F-measure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rouge_l: Option<f64>,
    /// For a classifier, the mean F1 of the labels that are among the targets or the predictions: the macro average.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub f1: Option<f64>,
    /// For a multi-label classifier, the F1 of all labels counted together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_f1: Option<f64>,
    /// For a regression, the mean absolute error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mae: Option<f64>,
    /// For a regression, the correlation of predictions and targets, unless either are all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pearson: Option<f64>,
}

/// An evaluation, with how a classifier does on each of its labels.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// Over all the examples.
    #[serde(flatten)]
    pub evaluation: Evaluation,
    /// In the order of the model's labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<ClassScores>,
}

/// How a classifier does on one label. A share of nothing is 0.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClassScores {
    /// The label.
    pub label: String,
    /// The share of its predictions that were right.
    pub precision: f64,
    /// The share of its examples that were found.
    pub recall: f64,
    /// The harmonic mean of those two.
    pub f1: f64,
    /// The number of its examples.
    pub support: usize,
}

/// How often a class was predicted rightly, was predicted, and was a target.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Counts(usize, usize, usize);

/// Sums over some examples, which add up with those over others.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    loss: f64,
    /// The tokens or labels that the loss is over.
    terms: usize,
    predictions: usize,
    matches: f64,
    rouge_l: f64,
    classes: Vec<Counts>,
    /// A regression's predictions, each with its target.
    numbers: Vec<[f64; 2]>,
}

/// [`Scores`] without the labels, as a checkpoint keeps them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub evaluation: Evaluation,
    classes: Vec<Counts>,
}

impl Tally {
    /// Adds a loss that is a mean over so many `terms`.
    pub fn add_loss(&mut self, mean: f64, terms: usize) {
        self.loss += mean * terms as f64;
        self.terms += terms;
    }

    pub fn score_text(&mut self, prediction: &str, target: &str) {
        self.predictions += 1;
        self.matches += exact_match(prediction, target);
        self.rouge_l += rouge_l(prediction, target);
    }

    pub fn score_outputs(&mut self, outputs: &Outputs, prediction: &Prediction, target: &Target) {
        if outputs.task() == Task::Regression {
            let numbers = prediction.text.split(',').map(|number| number.parse().unwrap_or(f32::NAN));
            let pairs =
                numbers.zip(target.values.iter().flatten()).map(|(found, &wanted)| [found, wanted].map(f64::from));
            return self.numbers.extend(pairs);
        }
        let chosen = outputs.chosen(&prediction.probabilities);
        let wanted: Vec<usize> = target.ids.iter().map(|&class| class as usize).collect();
        self.predictions += 1;
        self.matches += f64::from(chosen == wanted && !target.is_unreachable);
        self.classes.resize(outputs.len(), Counts::default());
        for &class in &chosen {
            self.classes[class].add(Counts(usize::from(wanted.contains(&class)), 1, 0));
        }
        wanted.into_iter().for_each(|class| self.classes[class].add(Counts(0, 0, 1)));
    }

    pub fn require_finite(self) -> Result<Self> {
        match self.loss.is_finite() {
            true => Ok(self),
            false => Err(Error::NonFinite(format!("the evaluation loss is {}", self.loss))),
        }
    }
}

impl Counts {
    fn add(&mut self, Self(right, predicted, support): Self) {
        *self = Self(self.0 + right, self.1 + predicted, self.2 + support);
    }

    fn f1(self) -> f64 {
        let Self(right, predicted, support) = self;
        share(2 * right, predicted + support)
    }
}

impl Outcome {
    pub fn of(task: Task, tallies: &[Tally]) -> Self {
        let total = |part: fn(&Tally) -> f64| tallies.iter().map(part).sum::<f64>();
        let predictions = total(|tally| tally.predictions as f64);
        let mean = |part: fn(&Tally) -> f64| (predictions > 0.0).then(|| total(part) / predictions);

        let mut classes = vec![Counts::default(); tallies.iter().map(|tally| tally.classes.len()).max().unwrap_or(0)];
        let mut together = Counts::default();
        for (class, &counts) in tallies.iter().flat_map(|tally| tally.classes.iter().enumerate()) {
            classes[class].add(counts);
            together.add(counts);
        }
        let occurring = classes.iter().filter(|Counts(_, predicted, support)| predicted + support > 0);
        let numbers: Vec<[f64; 2]> = tallies.iter().flat_map(|tally| tally.numbers.iter().copied()).collect();
        let evaluation = Evaluation {
            loss: total(|tally| tally.loss) / total(|tally| tally.terms as f64),
            accuracy: mean(|tally| tally.matches),
            rouge_l: mean(|tally| tally.rouge_l).filter(|_| task.generates()),
            f1: (!classes.is_empty()).then(|| average(occurring.map(|counts| counts.f1()))),
            micro_f1: (task == Task::MultiLabel).then(|| together.f1()),
            mae: (task == Task::Regression)
                .then(|| average(numbers.iter().map(|[found, wanted]| (found - wanted).abs()))),
            pearson: correlation(&numbers),
        };
        Self { evaluation, classes }
    }

    pub fn scores(&self, labels: &[String]) -> Scores {
        let row = |(label, &counts @ Counts(right, predicted, support)): (&String, &Counts)| ClassScores {
            label: label.clone(),
            precision: share(right, predicted),
            recall: share(right, support),
            f1: counts.f1(),
            support,
        };
        Scores { evaluation: self.evaluation, classes: labels.iter().zip(&self.classes).map(row).collect() }
    }
}

impl From<Evaluation> for Outcome {
    fn from(evaluation: Evaluation) -> Self {
        Self { evaluation, classes: Vec::new() }
    }
}

fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn average(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().sum::<f64>() / values.count().max(1) as f64
}

fn correlation(pairs: &[[f64; 2]]) -> Option<f64> {
    let means = [0, 1].map(|side| average(pairs.iter().map(|pair| pair[side])));
    let covariance = |a: usize, b: usize| average(pairs.iter().map(|pair| (pair[a] - means[a]) * (pair[b] - means[b])));
    Some(covariance(0, 1) / (covariance(0, 0) * covariance(1, 1)).sqrt()).filter(|correlation| correlation.is_finite())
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
    fn f1_is_averaged_over_the_labels_that_occur() {
        let outputs = Outputs::new(Task::MultiLabel, ["a", "b", "c"].map(String::from).into()).unwrap();
        let mut tally = Tally::default();
        for (probabilities, target) in [([0.9, 0.9, 0.1], "a"), ([0.9, 0.1, 0.1], "a,b"), ([0.9, 0.9, 0.1], "b,a")] {
            let prediction =
                Prediction { probabilities: probabilities.into(), ..Prediction::generated("".into(), 0.0, false) };
            tally.score_outputs(&outputs, &prediction, &outputs.encode(target).unwrap());
        }
        let Scores { evaluation, classes } = Outcome::of(Task::MultiLabel, &[tally]).scores(outputs.names());
        assert_eq!((evaluation.accuracy, evaluation.f1, evaluation.micro_f1), (Some(1.0 / 3.0), Some(0.75), Some(0.8)));
        assert_eq!((classes[1].precision, classes[1].recall, classes[1].support, classes[2].f1), (0.5, 0.5, 2, 0.0));
    }

    #[test]
    fn a_constant_has_no_correlation() {
        assert_eq!(correlation(&[[1.0, 1.0], [2.0, 3.0], [3.0, 2.0]]), Some(0.5));
        assert_eq!(correlation(&[[1.0, 1.0], [1.0, 3.0]]), None);
    }

    #[test]
    fn exact_match_minds_case_but_not_outer_spaces() {
        assert_eq!((exact_match(" card", "card"), exact_match("Card", "card")), (1.0, 0.0));
    }
}
