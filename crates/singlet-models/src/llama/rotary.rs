//! Rotary positions (Su et al., 2021): channels `i` and `i + width / 2` of a head turn together, by an angle that grows
//! with the position. The angles are worked out in f32, as they were when the checkpoints were trained.

use std::f32::consts::TAU;

use serde::Deserialize;
use singlet::{Device, Tensor};

use crate::error::{Result, quoted};

/// How a model was stretched to longer texts than it first learnt on.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Scaling {
    rope_type: Option<String>,
    /// The older name of that.
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    pub original_max_position_embeddings: Option<f32>,
}

/// The turns at some positions. Each tensor is `[rows or 1, positions, 1, 2, width / 2]`.
pub(super) struct Rotation {
    pub cosines: Tensor,
    /// Negated for the first half of the channels.
    pub sines: Tensor,
}

impl Scaling {
    pub fn frequencies(&self, base: f32, width: usize) -> Vec<f32> {
        let plain = |pair: usize| self.rope_theta.unwrap_or(base).powf((2 * pair) as f32 / width as f32).recip();
        let stretched = |frequency: f32| match self.kind() {
            "linear" => frequency / self.factor,
            // Slow waves are stretched, fast ones are not, and those between are mixed.
            "llama3" => {
                let turns = self.original_max_position_embeddings.unwrap_or_default() * frequency / TAU;
                let kept =
                    ((turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)).clamp(0.0, 1.0);
                (1.0 - kept) * frequency / self.factor + kept * frequency
            }
            _ => frequency,
        };
        (0..width / 2).map(plain).map(stretched).collect()
    }

    pub fn fault(&self, base: f32) -> Option<String> {
        let is_whole = match self.kind() {
            "default" => true,
            "linear" => self.factor > 0.0,
            "llama3" => {
                let band = self.high_freq_factor - self.low_freq_factor;
                self.factor > 0.0 && band > 0.0 && self.original_max_position_embeddings > Some(0.0)
            }
            other => {
                return Some(format!("rotary positions are scaled by {}, and not `linear` or `llama3`", quoted(other)));
            }
        };
        let is_sound = is_whole && self.rope_theta.unwrap_or(base) > 0.0;
        (!is_sound).then(|| "a setting of the rotary positions is missing or out of range".into())
    }

    fn kind(&self) -> &str {
        self.rope_type.as_deref().or(self.r#type.as_deref()).unwrap_or("default")
    }
}

impl Rotation {
    /// `positions` has as many for each of `rows`.
    pub fn at(positions: &[usize], rows: usize, frequencies: &[f32], device: &Device) -> Result<Self> {
        let table = |halves: [fn(f32) -> f32; 2]| {
            let half = |at: usize, wave: fn(f32) -> f32| frequencies.iter().map(move |step| wave(at as f32 * step));
            let values: Vec<f32> =
                positions.iter().flat_map(|&at| halves.map(|wave| half(at, wave))).flatten().collect();
            Tensor::from_slice(&values, &[rows, positions.len() / rows, 1, 2, frequencies.len()], device)
        };
        Ok(Self { cosines: table([f32::cos; 2])?, sines: table([|angle| -angle.sin(), f32::sin])? })
    }

    /// Turns `x`, which is `[rows, positions, heads, width]`.
    pub fn apply(&self, x: &Tensor) -> singlet::Result<Tensor> {
        // As an axis of their own, the halves change places in a view, and the whole turn is one kernel.
        let halves = x.reshape([x.size(0)?, x.size(1)?, x.size(2)?, 2, x.size(3)? / 2])?;
        halves.mul(&self.cosines)?.add(halves.flip(3)?.mul(&self.sines)?)?.cast(x.dtype()).reshape(x.shape())
    }
}
