//! What the outputs of a head stand for: one class among several, any number of labels, or numbers.

mod parse;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use serde_json::{Value, json};
use singlet::{Device, Reduction, Tensor};

pub(crate) use self::parse::{are_flags, labels_in, number, numbers_in};
use crate::data::Example;
use crate::encoded::{Encoded, Target};
use crate::error::{Result, require};
use crate::generate::read_scores;
use crate::task::{Prediction, Task};

/// The values of `problem_type` in a config.
const PROBLEM_TYPES: [(Task, &str); 3] = [
    (Task::Classify, "single_label_classification"),
    (Task::MultiLabel, "multi_label_classification"),
    (Task::Regression, "regression"),
];

#[derive(Clone)]
pub(crate) struct Outputs {
    task: Task,
    /// A name for each output, all different.
    names: Vec<String>,
    classes: HashMap<String, usize>,
    /// Whether a label that is no name may be the number of a class, as in the data sets made for `transformers`.
    pub takes_indices: bool,
    /// A regression's numbers are its head's times this power of two, so that its weights need not grow to their size.
    pub scale: f64,
}

impl Outputs {
    /// The outputs of a trained head, or what is wrong with their names.
    pub fn new(task: Task, names: Vec<String>) -> Result<Self, &'static str> {
        let outputs = Self::named(task, names);
        let is_sound = outputs.len() >= least_labels(task) && outputs.classes.len() == outputs.len();
        is_sound.then_some(outputs).ok_or("there must be at least 2 labels, all different")
    }

    /// The outputs of a new head for `examples`. Labels are sorted, by value if all are numbers.
    pub fn learn(task: Task, examples: &[Example]) -> Result<Self> {
        if task == Task::Regression {
            let (_, deviation) = mean_and_deviation(examples);
            let scale = if deviation > 0.0 { deviation.log2().round().exp2() } else { 1.0 };
            return Ok(Self { scale, ..Self::named(task, Self::default_names(1)) });
        }
        let labels = sorted_labels(task, examples);
        let (count, least, rows) = (labels.len(), least_labels(task), examples.len());
        require(count >= least, format!("a classifier needs at least {least} labels, and the data has {count}"))?;
        if count >= 20 && count * 2 > rows {
            tracing::warn!(
                "{rows} rows have {count} different targets, and each is taken as a label; to generate text, use a T5 model"
            );
        }
        Ok(Self::named(task, labels))
    }

    fn named(task: Task, names: Vec<String>) -> Self {
        Self { task, classes: names.iter().cloned().zip(0..).collect(), names, takes_indices: false, scale: 1.0 }
    }

    /// What `transformers` calls labels that have no names.
    pub fn default_names(count: usize) -> Vec<String> {
        (0..count).map(|class| format!("LABEL_{class}")).collect()
    }

    /// The task of a head with `count` outputs, by the rule of `transformers`.
    pub fn task_of(problem_type: &Value, count: usize) -> Task {
        let named = PROBLEM_TYPES.iter().find(|(_, name)| problem_type == name).map(|&(task, _)| task);
        named.unwrap_or(if count == 1 { Task::Regression } else { Task::Classify })
    }

    pub fn problem_type(&self) -> Value {
        json!(PROBLEM_TYPES.iter().find(|(task, _)| *task == self.task).map(|(_, name)| name))
    }

    /// The same labels in the order of their spelling, which is the order that the first release gave them.
    pub fn in_text_order(mut self) -> Self {
        self.names.sort();
        Self::named(self.task, self.names)
    }

    /// These outputs for a `task`, followed by any labels of `examples` that they lack. Nothing, if a head of labels
    /// would have to give numbers, or the reverse.
    pub fn extended(&self, task: Task, examples: &[Example]) -> Option<Self> {
        if task == Task::Regression || self.task == Task::Regression {
            return (task == self.task).then(|| self.clone());
        }
        let labels = sorted_labels(task, examples);
        // Numbers that run past the classes, such as ratings from 1 to 5, are labels of their own.
        let is_past = |label: &String| {
            !self.classes.contains_key(label) && label.parse().is_ok_and(|class: usize| class >= self.len())
        };
        let is_unnamed = self.names == Self::default_names(self.len());
        let takes_indices = self.takes_indices && (is_unnamed || !labels.iter().any(is_past));
        let old = Self { takes_indices, ..self.clone() };

        let new = labels.into_iter().filter(|label| old.class_of(label).is_none());
        let names = self.names.iter().cloned().chain(new).collect();
        Self::new(task, names).ok().map(|outputs| Self { takes_indices, ..outputs })
    }

    /// The bias that a new head starts with: for a regression, it gives the mean of the `examples`.
    pub fn initial_bias(&self, examples: &[Example]) -> f64 {
        if self.task == Task::Regression { mean_and_deviation(examples).0 / self.scale } else { 0.0 }
    }

    pub fn task(&self) -> Task {
        self.task
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn class_of(&self, label: &str) -> Option<usize> {
        let is_free = |&class: &usize| self.names.get(class).is_some_and(|name| number(name).is_none());
        let by_index = || label.parse().ok().filter(|_| self.takes_indices).filter(is_free);
        self.classes.get(label).copied().or_else(by_index)
    }

    /// A class that is unknown has no id, and so no loss. An unknown one among several labels is passed over.
    pub fn encode(&self, target: &str) -> Result<Target> {
        if self.task == Task::Regression {
            return Ok(Target { values: Some(numbers_in(target, self.len())?), ..Target::default() });
        }
        let labels = labels_in(self.task, target);
        let known: Vec<i32> =
            labels.iter().filter_map(|label| self.class_of(label)).map(|class| class as i32).collect();
        let (is_unreachable, ids) = (known.len() < labels.len(), BTreeSet::from_iter(known));
        let values = (self.task == Task::MultiLabel).then(Vec::new);
        Ok(Target { ids: ids.into_iter().collect(), values, is_unreachable, ..Target::default() })
    }

    /// The loss that `transformers` has for the task, over a row of `logits` for each example.
    pub fn loss(&self, logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
        Ok(match self.task {
            Task::Regression => self.numbers(logits)?.mse_loss(&targets.reshape(logits.shape())?, Reduction::Mean)?,
            Task::MultiLabel => {
                logits.binary_cross_entropy_with_logits(&targets.reshape(logits.shape())?, Reduction::Mean)?
            }
            _ => logits.cross_entropy(targets)?,
        })
    }

    /// The batch's targets as [`loss`](Self::loss) takes them, end to end.
    pub fn targets(&self, batch: &[&Encoded], device: &Device) -> Result<Tensor> {
        let targets = batch.iter().map(|row| &row.target);
        let values: Vec<f32> = match self.task {
            Task::Regression => targets.flat_map(|target| target.values.iter().flatten().copied()).collect(),
            Task::MultiLabel => {
                targets.flat_map(|target| self.ids().map(|class| f32::from(target.ids.contains(&class)))).collect()
            }
            _ => {
                let classes: Vec<i32> = targets.map(|target| target.ids[0]).collect();
                return Ok(Tensor::from_slice(&classes, &[batch.len()], device)?);
            }
        };
        Ok(Tensor::from_slice(&values, &[values.len()], device)?)
    }

    /// The answer in each row of `logits`.
    pub fn predict(&self, logits: &Tensor) -> Result<Vec<Prediction>> {
        let scores = match self.task {
            Task::Regression => self.numbers(logits)?,
            Task::MultiLabel => widened(logits).sigmoid()?,
            _ => logits.softmax(-1)?,
        };
        Ok(read_scores(&scores)?.chunks(self.len()).map(|row| self.answer(row)).collect())
    }

    fn answer(&self, row: &[f32]) -> Prediction {
        if self.task == Task::Regression {
            let text = row.iter().map(f32::to_string).collect::<Vec<_>>().join(",");
            return Prediction { text, score: row[0].into(), cut_off: false, probabilities: Vec::new() };
        }
        let probabilities: Vec<f64> = row.iter().copied().map(f64::from).collect();
        let chosen = self.chosen(&probabilities);
        let score = match self.task {
            Task::MultiLabel => probabilities.iter().map(|&p| p.max(1.0 - p)).product(),
            _ => probabilities[chosen[0]],
        };
        let text = chosen.iter().map(|&class| self.names[class].as_str()).collect::<Vec<_>>().join(",");
        Prediction { text, score, cut_off: false, probabilities }
    }

    /// The likeliest class or, where there may be several, each that is likelier than not.
    pub fn chosen(&self, probabilities: &[f64]) -> Vec<usize> {
        let classes = 0..probabilities.len();
        match self.task {
            Task::MultiLabel => classes.filter(|&class| probabilities[class] > 0.5).collect(),
            _ => vec![
                classes.fold(0, |best, class| if probabilities[class] > probabilities[best] { class } else { best }),
            ],
        }
    }

    fn ids(&self) -> Range<i32> {
        0..self.len() as i32
    }

    fn numbers(&self, logits: &Tensor) -> singlet::Result<Tensor> {
        widened(logits).mul(self.scale)
    }
}

/// Half types have too few digits for an answer, and f16 too small a range.
fn widened(logits: &Tensor) -> Tensor {
    if logits.dtype().is_half() { logits.cast(singlet::DType::F32) } else { logits.clone() }
}

fn least_labels(task: Task) -> usize {
    if task == Task::Classify { 2 } else { 1 }
}

fn targets(examples: &[Example]) -> impl Iterator<Item = &str> + Clone {
    examples.iter().filter_map(|example| example.target.as_deref())
}

fn sorted_labels(task: Task, examples: &[Example]) -> Vec<String> {
    let labels: BTreeSet<String> = targets(examples).flat_map(|target| labels_in(task, target)).collect();
    let mut labels = Vec::from_iter(labels);
    if labels.iter().all(|label| number(label).is_some()) {
        labels.sort_by(|a, b| number(a).partial_cmp(&number(b)).expect("both are finite"));
    }
    labels
}

/// Of the targets that are numbers.
pub(crate) fn mean_and_deviation(examples: &[Example]) -> (f64, f64) {
    let values = targets(examples).filter_map(number);
    let count = values.clone().count().max(1) as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, (values.map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt())
}
