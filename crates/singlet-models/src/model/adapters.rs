//! Fine-tuning a model through low-rank adapters.

use singlet::nn::{Lora, Module};

use super::Model;
use crate::architecture::HEAD;
use crate::error::{Result, require};
use crate::files::{Destination, Staging};

/// The largest rank. It is above the width of any layer that is worth adapting, and keeps a typing slip from taking all
/// the memory.
const MAX_RANK: usize = 4096;

impl Model {
    /// Freezes the model and gives each linear layer an adapter of `rank`, with an alpha of twice that. The output
    /// layer gets none: a classifier's is trained whole, and a vocabulary's stays frozen.
    pub fn add_lora(&mut self, rank: usize) -> Result<()> {
        require((1..=MAX_RANK).contains(&rank), format!("LoRA's rank must be from 1 to {MAX_RANK}, not {rank}"))?;
        require(
            self.origin.is_some(),
            "LoRA adapts a trained model, and this one starts from scratch\nhelp: pass --model, or leave out --lora",
        )?;
        // An encoder's pooler is never run.
        let is_target = |name: &str| name != HEAD && !name.starts_with("pooler.");
        self.lora = Some(Lora::attach(self, rank, 2.0 * rank as f64, is_target)?);
        for (name, parameter) in self.named_parameters() {
            if name.split('.').next() == Some(HEAD) {
                parameter.set_trainable(true);
            }
        }
        Ok(())
    }

    pub(crate) fn lora_rank(&self) -> Option<usize> {
        self.lora.as_ref().map(Lora::rank)
    }

    /// An adapter is of no use without the weights that it was trained beside.
    pub(crate) fn require_base_kept(&self, destination: &Destination) -> Result<()> {
        require(
            self.lora.is_none() || !self.came_from(destination),
            "saving there would replace the model that the adapters belong to\nhelp: choose another folder",
        )
    }

    pub(super) fn write_weights(&self, folder: &mut Staging, destination: &Destination) -> Result<()> {
        let Some((lora, origin)) = self.lora.as_ref().zip(self.origin.as_ref()) else {
            return folder.write_weights(self.state());
        };
        self.require_base_kept(destination)?;
        // A name on the Hub stays as it is.
        let base = origin.canonicalize().unwrap_or_else(|_| origin.clone());
        folder.write_adapter(lora, &base.to_string_lossy())?;
        folder.write_weights(lora.merged_state(self)?)
    }
}
