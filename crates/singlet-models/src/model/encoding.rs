//! From examples to token ids, with a warning for whatever is lost on the way.

use std::collections::BTreeSet;

use super::Model;
use crate::data::{Example, Labels};
use crate::encoded::Encoded;
use crate::error::{Error, Result, list, quoted, require};
use crate::outputs::{are_flags, labels_in};
use crate::preprocessing::Preprocessing;
use crate::task::{Companion, Task};

impl Model {
    /// Encodes examples with their targets, and warns of what is lost. `role` says what they are for.
    pub(crate) fn encode(&self, examples: &[Example], role: &str) -> Result<Vec<Encoded>> {
        require(!examples.is_empty(), format!("there are no {role} examples"))?;
        self.check_companions(examples, role)?;
        let targets = examples.iter().map(|example| example.target.as_deref().unwrap_or_default());
        require(
            self.task() != Task::MultiLabel || !are_flags(targets),
            format!(
                "the {role} targets are rows of zeros and ones\nhelp: list the labels that apply instead, such as `a,b`"
            ),
        )?;
        let are_whole = self.task() == Task::Causal && examples.iter().all(|example| example.target.is_none());
        let encoded = each(examples, role, |example| match &example.target {
            _ if !example.messages.is_empty() => self.encode_conversation(example, true),
            Some(target) => {
                let target = self.architecture.encode_target(target, self.preprocessing.max_target_length)?;
                Ok(Encoded { target, ..self.encode_input(example)? })
            }
            None if are_whole => self.encode_whole(example),
            None => Err(Error::Request("it has no target".into())),
        })?;

        let labels = Labels::of(examples);
        if self.task() == Task::Classify || (self.task().generates() && labels.recur()) {
            labels.warn_of_twins();
        }
        self.warn_of_unreachable_targets(examples, &encoded, role)?;
        let idle = places(examples, &encoded, |row| are_whole && row.target.terms() == 0);
        if !idle.is_empty() {
            let cause = "nothing to learn, such as a turn of the assistant's within the maximum length";
            require(idle.len() < examples.len(), format!("the {role} rows have {cause}"))?;
            tracing::warn!("{} {role} row(s) are left out for having {cause}: {}", idle.len(), list(idle));
        }
        self.warn_of_truncation(&encoded, role);
        Ok(encoded)
    }

    /// Encodes examples that are to be answered.
    pub(super) fn encode_inputs(&self, examples: &[Example]) -> Result<Vec<Encoded>> {
        self.check_companions(examples, "input")?;
        let encoded = each(examples, "input", |example| match example.messages.is_empty() {
            true => self.encode_input(example),
            false => self.encode_conversation(example, false),
        })?;
        self.warn_of_truncation(&encoded, "input");
        Ok(encoded)
    }

    fn warn_of_unreachable_targets(&self, examples: &[Example], encoded: &[Encoded], role: &str) -> Result<()> {
        let unreachable = examples.iter().zip(encoded).filter(|(_, row)| row.target.is_unreachable);
        let targets: Vec<&str> = unreachable.filter_map(|(example, _)| example.target.as_deref()).collect();
        let (Some(first), count) = (targets.first(), targets.len()) else { return Ok(()) };
        let Some(outputs) = self.architecture.outputs() else {
            let (first, places) = (quoted(first), list(places(examples, encoded, |row| row.target.is_unreachable)));
            tracing::warn!(
                "the tokenizer cannot spell {count} {role} target(s), such as {first}, so the model can never give them: {places}"
            );
            return Ok(());
        };
        let labels = targets.iter().flat_map(|target| labels_in(self.task(), target));
        let unknown: BTreeSet<String> = labels.filter(|label| outputs.class_of(label).is_none()).collect();
        let unknown = list(unknown.into_iter().map(quoted));
        let knows_some = encoded.iter().any(|row| !row.target.ids.is_empty());
        require(knows_some, format!("the model knows none of the {role} labels: {unknown}"))?;
        tracing::warn!(
            "{count} {role} row(s) have a label that the model does not know: {unknown}; \
             they count as wrong, and such labels are left out of the loss"
        );
        Ok(())
    }

    fn check_companions(&self, examples: &[Example], role: &str) -> Result<()> {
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
            Companion::Nothing | Companion::Pair | Companion::OptionalPair if featured > 0 => {
                tracing::warn!("the model reads no features, so those of the {role} examples are ignored");
            }
            _ => {}
        }
        Ok(())
    }

    fn encode_input(&self, example: &Example) -> Result<Encoded> {
        let Preprocessing { prefix, max_length, .. } = &self.preprocessing;
        let prefixed = Example { text: format!("{prefix}{}", example.text), ..example.clone() };
        self.architecture.encode_input(&prefixed, *max_length)
    }

    fn encode_conversation(&self, example: &Example, is_answered: bool) -> Result<Encoded> {
        let Preprocessing { prefix, max_length, .. } = &self.preprocessing;
        let mut messages = example.messages.clone();
        if let Some(first) = messages.iter_mut().find(|message| message.role == "user") {
            first.content.insert_str(0, prefix);
        }
        self.architecture.encode_conversation(&messages, is_answered, *max_length)
    }

    /// A text to be learnt whole: its first token, with the others and its end as the target.
    fn encode_whole(&self, example: &Example) -> Result<Encoded> {
        require(self.preprocessing.max_length > 1, "to learn whole texts, the maximum length must be at least 2")?;
        let mut encoded = self.encode_input(example)?;
        encoded.target.ids = encoded.source.ids.split_off(1);
        // A text that was cut short does not end there, and one may spell its end out.
        let end = self.architecture.encode_target("", 1)?.ids;
        if !encoded.source.truncated && !encoded.target.ids.ends_with(&end) {
            encoded.target.ids.extend(end);
        }
        Ok(encoded)
    }

    fn warn_of_truncation(&self, encoded: &[Encoded], role: &str) {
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

/// Encodes every example, and says which one a refusal is about.
fn each(examples: &[Example], role: &str, encode: impl Fn(&Example) -> Result<Encoded>) -> Result<Vec<Encoded>> {
    let locate = |(index, example)| match encode(example) {
        Err(Error::Request(cause)) => Err(Error::Request(format!("{role} data, {}: {cause}", place(example, index)))),
        outcome => outcome,
    };
    examples.iter().enumerate().map(locate).collect()
}

/// Where the examples are whose encodings are `wanted`.
fn places(examples: &[Example], encoded: &[Encoded], wanted: impl Fn(&Encoded) -> bool) -> Vec<String> {
    let indices = (0..examples.len()).filter(|&index| wanted(&encoded[index]));
    indices.map(|index| place(&examples[index], index)).collect()
}

fn place(example: &Example, index: usize) -> String {
    example.line().map_or_else(|| format!("example {}", index + 1), |line| format!("line {line}"))
}
