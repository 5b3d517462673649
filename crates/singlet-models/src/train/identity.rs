//! What must be the same for a run to go on from a checkpoint, and on all the ranks of one run.

use std::collections::{BTreeMap, BTreeSet};

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};
use singlet::nn::Module;
use singlet::optim::Schedule;

use super::Trainer;
use crate::data::Example;
use crate::encoded::Encoded;
use crate::error::Result;
use crate::files::Destination;
use crate::model::{LoraOptions, Model};
use crate::preprocessing::Preprocessing;
use crate::recipe::Recipe;

/// These follow from the other facts and from Singlet's own code, so they are named only when nothing else differs.
const TOKENS: &str = "tokenised data";
pub(super) const LEARNING_RATE: &str = "learning rate";
pub(super) const DROPOUT: &str = "dropout";

/// Facts by name, as text that can go in a message. The names and the texts are part of the checkpoint's format. A
/// setting that is off is left out, so a new one does not set old checkpoints apart.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Identity(BTreeMap<String, String>);

impl Identity {
    pub fn of(trainer: &Trainer, training: &[Example]) -> Self {
        let (mut this, model) = (Self::default(), trainer.model);
        let state = model.state();
        let shapes = checksum(state.iter().map(|(name, tensor)| format!("{name}{:?}", tensor.shape())));
        let weights: usize = state.values().map(|tensor| tensor.len()).sum();
        this.note("model", Some(format!("{} with {weights} weights (checksum {shapes})", model.task())));
        if let Some(lora) = model.lora_options() {
            this.note("rank of the adapters", Some(lora.rank));
            this.note(
                "alpha of the adapters",
                Some(lora.alpha()).filter(|&alpha| alpha != LoraOptions::new(lora.rank).alpha()),
            );
        }
        this.note("precision", Some(model.precision()));
        let Preprocessing { prefix, max_length, max_target_length } = model.preprocessing();
        this.note("prefix", (!prefix.is_empty()).then(|| format!("`{prefix}`")));
        this.note("maximum length", Some(max_length));
        this.note("maximum target length", Some(max_target_length));

        this.note("training data", Some(describe_rows(training)));
        this.note("evaluation data", trainer.held_out.as_ref().map(|(examples, _)| describe_rows(examples)));
        let ids = trainer.training.iter().flat_map(|Encoded { source, tags, target }| [&source.ids, tags, &target.ids]);
        let bytes = ids.map(|ids| ids.iter().flat_map(|id| id.to_le_bytes()).collect::<Vec<u8>>());
        this.note(TOKENS, Some(format!("checksum {}", checksum(bytes))));
        this.note_recipe(&trainer.recipe);
        this
    }

    /// The same with the files that the model came from, unless saving in `destination` replaces them.
    pub fn with_files(mut self, model: &Model, destination: &Destination) -> Result<Self> {
        self.note("model's files", model.checksum_of_files(destination)?.map(|sum| format!("checksum {sum:08x}")));
        Ok(self)
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.parse().ok()
    }

    /// Takes the tokens of `other` for its own, and says whether they differed.
    pub fn adopt_tokens(&mut self, other: &Self) -> bool {
        let tokens = other.0.get(TOKENS).cloned().unwrap_or_default();
        self.0.insert(TOKENS.into(), tokens.clone()) != Some(tokens)
    }

    /// A line for each fact on which two runs differ. The `places` say where each of them is.
    pub fn differences(&self, other: &Self, places: [&str; 2]) -> Vec<String> {
        let mut names: BTreeSet<&str> = self.0.keys().chain(other.0.keys()).map(String::as_str).collect();
        names.retain(|&name| self.0.get(name) != other.0.get(name));
        if names.len() > 1 {
            names.remove(TOKENS);
        }
        let line = |name: &str| {
            let [ours, theirs] = [self, other].map(|identity| identity.0.get(name).map_or("none", String::as_str));
            format!("the {name}: {ours} {}, {theirs} {}", places[0], places[1])
        };
        names.into_iter().map(line).collect()
    }

    fn note_recipe(&mut self, recipe: &Recipe) {
        let &Recipe {
            length,
            batch_size,
            accumulate,
            shuffle,
            seed,
            optimizer,
            learning_rate,
            weight_decay: _,
            schedule,
            warmup,
            clip,
            dropout,
            eval_every,
            keep_best,
            patience,
            is_resumed: _,
        } = recipe;
        // Otherwise no step depends on how many follow, and so a run can be made longer.
        let length_matters = schedule != Schedule::Constant || keep_best.is_some() || patience.is_some();
        let named = |choice: &dyn std::fmt::Debug| format!("{choice:?}").to_lowercase();
        self.note("length", length_matters.then_some(length));
        self.note("batch size", Some(batch_size));
        self.note("batches accumulated", Some(accumulate));
        self.note("order of the rows", Some(if shuffle { "shuffled" } else { "as in the file" }));
        self.note("seed", Some(seed));
        self.note("optimizer", Some(named(&optimizer)));
        self.note(LEARNING_RATE, Some(learning_rate));
        self.note("weight decay", Some(recipe.decay()));
        self.note("schedule", Some(named(&schedule)));
        self.note("warm-up", Some(warmup));
        self.note("norm to clip at", clip);
        self.note(DROPOUT, Some(dropout));
        self.note("interval between evaluations", eval_every);
        self.note("metric of the best model", keep_best.map(|metric| named(&metric)));
        self.note("patience", patience);
    }

    fn note(&mut self, name: &str, fact: Option<impl ToString>) {
        self.0.extend(fact.map(|fact| (name.to_owned(), fact.to_string())));
    }
}

/// By what they say, so that a file may be moved or saved in another encoding.
fn describe_rows(examples: &[Example]) -> String {
    let fields = examples.iter().flat_map(|Example { text, pair, features, target, messages, .. }| {
        let parts = [Some(text.as_str()), pair.as_deref(), features.as_deref(), target.as_deref()];
        let turns = messages.iter().flat_map(|message| [message.role.as_str(), message.content.as_str()]);
        parts.map(Option::unwrap_or_default).into_iter().chain(turns)
    });
    format!("{} rows (checksum {})", examples.len(), checksum(fields))
}

fn checksum(parts: impl Iterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Hasher::new();
    for part in parts {
        hasher.update(&(part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part.as_ref());
    }
    format!("{:08x}", hasher.finalize())
}
