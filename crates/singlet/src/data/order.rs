//! Which rows are in which batch. That follows from the batch's number alone, so any thread can work it out, and
//! resuming replays nothing.

use serde::{Deserialize, Serialize};
use singlet_ir::host_vec;

use crate::Result;
use crate::random::key;

/// Small Feistel networks mix poorly, so even a handful of rows get many rounds over at least 256 numbers.
const ROUNDS: u64 = 8;
const MIN_HALF_BITS: u32 = 4;

/// Checkpoints hold this, so neither its fields nor the batches that follow from them may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub rows: usize,
    pub batch_size: usize,
    pub shuffle: bool,
    pub seed: u64,
    pub drop_last: bool,
}

impl Order {
    pub fn batches_per_epoch(&self) -> usize {
        if self.drop_last { self.rows / self.batch_size } else { self.rows.div_ceil(self.batch_size) }
    }

    /// The rows of the batch that follows `number` others, counted over all epochs.
    pub fn rows_of(&self, number: u64) -> Result<Vec<usize>> {
        let per_epoch = self.batches_per_epoch() as u64;
        let start = (number % per_epoch) as usize * self.batch_size;
        let end = start + self.batch_size.min(self.rows - start);
        let epoch_key = key(key(self.seed, 0), number / per_epoch);
        let mut rows = host_vec(end - start)?;
        rows.extend((start..end).map(|place| if self.shuffle { shuffled(place, self.rows, epoch_key) } else { place }));
        Ok(rows)
    }

    /// The seed of that batch's random numbers.
    pub fn seed_of(&self, number: u64) -> u64 {
        key(key(self.seed, 1), number)
    }

    /// Each setting's name and value, for an error that says what differs.
    pub fn settings(&self) -> [(&'static str, String); 5] {
        [
            ("the number of rows", self.rows.to_string()),
            ("the batch size", self.batch_size.to_string()),
            ("`shuffle`", self.shuffle.to_string()),
            ("the seed", self.seed.to_string()),
            ("`drop_last`", self.drop_last.to_string()),
        ]
    }
}

/// Element `place` of a random permutation of `0..len`.
///
/// A Feistel network permutes the numbers of some even count of bits. Applying it until the number is below `len` again
/// permutes just those.
fn shuffled(place: usize, len: usize, epoch_key: u64) -> usize {
    let half_bits = (len.ilog2() + 1).div_ceil(2).max(MIN_HALF_BITS);
    let mask = (1 << half_bits) - 1;
    let mut number = place as u64;
    loop {
        let (mut high, mut low) = (number >> half_bits, number & mask);
        for round in 0..ROUNDS {
            (high, low) = (low, high ^ (key(epoch_key, low * ROUNDS + round) & mask));
        }
        number = (high << half_bits) | low;
        if number < len as u64 {
            return number as usize;
        }
    }
}
