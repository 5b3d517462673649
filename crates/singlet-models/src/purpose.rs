//! What a model is being loaded to learn, and what that asks of its head.

use crate::data::{Example, Labels};
use crate::error::{Result, list, quoted, require};
use crate::outputs::{Outputs, numbers_in};
use crate::task::Task;

/// The layers between an encoder and its outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Head {
    /// One linear layer, which starts at zero. It is saved in a form that `transformers` runs, but would train badly.
    Linear,
    /// The dense layer, tanh and output layer of `transformers`, for a model that will be trained further there.
    Standard,
}

/// What a model's head is to be. By default it stays what it is, and a new one is linear and picks one class.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct HeadOptions {
    /// The task. Only an encoder and the small transformer have a choice: classes, several labels or a number.
    pub task: Option<Task>,
    /// The layers. Only an encoder has a choice.
    pub head: Option<Head>,
}

pub(crate) struct Purpose<'a> {
    pub examples: &'a [Example],
    pub options: HeadOptions,
    /// Whether it is to go on with a run of the first release, and so must get the head that it got then.
    pub is_first_release: bool,
}

impl Purpose<'_> {
    /// The task to train for, on a checkpoint whose head has the `stored` outputs.
    pub fn task(&self, stored: Option<&Outputs>) -> Task {
        let mut targets = self.examples.iter().filter_map(|example| example.target.as_deref());
        let suits = |stored: &&Outputs| {
            stored.task() != Task::Regression || targets.any(|target| numbers_in(target, stored.len()).is_ok())
        };
        self.options.task.or(stored.filter(suits).map(Outputs::task)).unwrap_or(Task::Classify)
    }

    /// The outputs of a new head.
    pub fn learn(&self, task: Task) -> Result<Outputs> {
        let has_conversations = self.examples.iter().any(|example| !example.messages.is_empty());
        require(
            !has_conversations,
            "the rows are conversations, which only a causal model with a chat template reads",
        )?;
        let outputs = Outputs::learn(task, self.examples)?;
        if self.is_first_release {
            return Ok(outputs.in_text_order());
        }
        self.warn_of_other_task(task);
        Ok(outputs)
    }

    /// The `stored` outputs with any new labels after them, unless a new head is needed.
    pub fn extend(&self, stored: &Outputs, task: Task) -> Option<Outputs> {
        let extended = stored.extended(task, self.examples)?;
        let new = &extended.names()[stored.len()..];
        if !new.is_empty() {
            if self.is_first_release {
                return None;
            }
            self.warn_of_other_task(task);
            tracing::info!("the model keeps its {} labels, and gains {}", stored.len(), list(new.iter().map(quoted)));
        }
        Some(extended)
    }

    fn warn_of_other_task(&self, task: Task) {
        if task == Task::Classify && self.options.task.is_none() {
            Labels::of(self.examples).warn_of_scores_and_lists();
        }
    }
}
