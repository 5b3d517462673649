//! From examples to token ids, with a warning for whatever is lost on the way.

use std::collections::BTreeSet;

use super::{Model, Preprocessing};
use crate::architecture::{Companion, Encoded, Task};
use crate::data::{Example, Labels};
use crate::error::{Error, Result, list, quoted, require};

impl Model {
    /// Encodes examples with their targets, and warns of what is lost. `role` says what they are for.
    pub(crate) fn encode(&self, examples: &[Example], role: &str) -> Result<Vec<Encoded>> {
        require(!examples.is_empty(), format!("there are no {role} examples"))?;
        self.check_companions(examples, role)?;
        if self.task() == Task::Causal && examples.iter().all(|example| example.target.is_none()) {
            let encoded = examples.iter().map(|example| self.encode_whole(example)).collect::<Result<Vec<_>>>()?;
            self.warn_of_truncation(&encoded, role);
            return Ok(encoded);
        }
        let labels = Labels::of(examples);
        if self.task() == Task::Classify || labels.recur() {
            labels.warn_of_twins();
        }
        let mut encoded = Vec::with_capacity(examples.len());
        let mut unknown = Vec::new();
        for (number, example) in (1..).zip(examples) {
            let missing = || Error::Request(format!("{role} example {number} has no target"));
            let text = example.target.as_deref().ok_or_else(missing)?;
            let target = self.architecture.encode_target(text, self.preprocessing.max_target_length)?;
            unknown.extend(target.ids.is_empty().then_some(text));
            encoded.push(Encoded { target, ..self.encode_input(example)? });
        }
        if !unknown.is_empty() {
            let (count, labels) = (unknown.len(), list(BTreeSet::from_iter(unknown).into_iter().map(quoted)));
            require(count < examples.len(), format!("the model knows none of the {role} labels: {labels}"))?;
            tracing::warn!(
                "{count} {role} row(s) have a label that the model does not know: {labels}; \
                 they count as wrong, and are left out of the loss"
            );
        }
        self.warn_of_truncation(&encoded, role);
        Ok(encoded)
    }

    pub(super) fn check_companions(&self, examples: &[Example], role: &str) -> Result<()> {
        let pairs = examples.iter().filter(|example| example.pair.is_some()).count();
        let featured = examples.iter().filter(|example| example.features.is_some()).count();
        let refuse = |cause: &str| Err(Error::Request(format!("the {role} examples {cause}")));
        match self.companion() {
            Companion::Pair if pairs < examples.len() => {
                return refuse("need a second text each, since the model reads pairs\nhelp: pass --pair-column");
            }
            Companion::Features if featured < examples.len() => {
                return refuse("need features, since the model was trained with them\nhelp: pass --features-column");
            }
            Companion::Nothing | Companion::Features if pairs > 0 => {
                return refuse(
                    "are pairs, and the model reads single texts\n\
                     help: leave out --pair-column, or train a BERT, RoBERTa or XLM-R model on the pairs",
                );
            }
            // A file's third column is taken for features unasked, so this is no error.
            Companion::Nothing | Companion::Pair if featured > 0 => {
                tracing::warn!("the model reads no features, so those of the {role} examples are ignored");
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn encode_input(&self, example: &Example) -> Result<Encoded> {
        let Preprocessing { prefix, max_length, .. } = &self.preprocessing;
        let prefixed = Example { text: format!("{prefix}{}", example.text), ..example.clone() };
        self.architecture.encode_input(&prefixed, *max_length)
    }

    /// A text to be learnt whole: its first token, with the others and its end as the target.
    fn encode_whole(&self, example: &Example) -> Result<Encoded> {
        require(self.preprocessing.max_length > 1, "to learn whole texts, the maximum length must be at least 2")?;
        let mut encoded = self.encode_input(example)?;
        encoded.target.ids = encoded.source.ids.split_off(1);
        // A text that was cut short does not end there.
        if !encoded.source.truncated {
            encoded.target.ids.extend(self.architecture.encode_target("", 1)?.ids);
        }
        Ok(encoded)
    }

    pub(super) fn warn_of_truncation(&self, encoded: &[Encoded], role: &str) {
        let warn = |part: &str, limit: usize, truncated: fn(&&Encoded) -> bool| {
            let count = encoded.iter().filter(truncated).count();
            if count > 0 {
                tracing::warn!("{count} of {} {role} {part} were truncated to {limit} tokens", encoded.len());
            }
        };
        warn("texts", self.preprocessing.max_length, |example| example.source.truncated);
        warn("targets", self.preprocessing.max_target_length, |example| example.target.truncated);
    }
}
