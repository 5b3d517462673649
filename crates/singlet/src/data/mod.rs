//! Batches for a training loop: shuffled from a seed, loaded ahead on other threads, and resumable from a checkpoint.
//!
//! ```
//! use singlet::data::{DataLoader, LoaderOptions};
//! use singlet::{Device, Tensor};
//!
//! let (values, device) = (vec![0.5_f32; 100], Device::cpu());
//! let options = LoaderOptions::new(32).shuffle(true).seed(7);
//! let mut loader = DataLoader::new(values.len(), options, move |rows, _seed| {
//!     let batch: Vec<f32> = rows.iter().map(|&row| values[row]).collect();
//!     Tensor::from_slice(&batch, &[rows.len()], &device)
//! })?;
//! while loader.epoch() < 3 {
//!     for batch in loader.iter() {
//!         assert!(batch?.len() <= 32);
//!     }
//! }
//! # Ok::<(), singlet::Error>(())
//! ```

mod order;
mod workers;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::order::Order;
use self::workers::{Load, Workers};
use crate::{DType, Error, Result, Tensor, autocast, no_grad, random};

const MAX_WORKERS: usize = 1024;

/// The settings of a [`DataLoader`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LoaderOptions {
    batch_size: usize,
    shuffle: bool,
    seed: u64,
    drop_last: bool,
    workers: usize,
}

impl LoaderOptions {
    /// Batches of `batch_size` rows, in order, with the seed 0 and one worker.
    pub fn new(batch_size: usize) -> Self {
        Self { batch_size, shuffle: false, seed: 0, drop_last: false, workers: 1 }
    }

    /// Whether each epoch has the rows in a new random order.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// What the order and the batches' random numbers follow from. [`manual_seed`](crate::manual_seed) affects neither.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether an epoch's last batch is left out if it is short.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { drop_last, ..self }
    }

    /// How many threads load batches, each up to two ahead. With 0, the caller loads each when it asks for it. The
    /// batches are the same whatever the number.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }
}

/// How far a [`DataLoader`] has got, and the settings that its batches follow from. Save it with
/// [`Writer::value`](crate::checkpoint::Writer::value).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoaderState {
    #[serde(flatten)]
    order: Order,
    batches: u64,
}

/// Gives batches of any type `B`, epoch after epoch. See the [module](self) for an example.
///
/// Dropping it waits for the batches that its workers have begun.
pub struct DataLoader<B, E = Error> {
    state: LoaderState,
    load: Load<Result<B, E>>,
    worker_count: usize,
    /// `None` until a batch is asked for, and after whatever makes their work useless.
    workers: Option<Workers<Result<B, E>>>,
}

impl<B: Send + 'static, E: From<Error> + Send + 'static> DataLoader<B, E> {
    /// A loader over the rows `0..rows`. `load` makes a batch from the numbers of its rows and a seed of its own.
    ///
    /// Random tensors that `load` draws follow from that seed, and leave the caller's random numbers alone. Start any
    /// other generator from it too, and augmentation repeats after a resume. `load` runs without gradients or autocast.
    pub fn new(
        rows: usize,
        options: LoaderOptions,
        load: impl Fn(&[usize], u64) -> Result<B, E> + Send + Sync + 'static,
    ) -> Result<Self> {
        let LoaderOptions { batch_size, shuffle, seed, drop_last, workers } = options;
        let order = Order { rows, batch_size, shuffle, seed, drop_last };
        if batch_size == 0 {
            return Err(refuse("the batch size must be 1 or more".into()));
        }
        if order.batches_per_epoch() == 0 {
            let cause = if rows == 0 { "" } else { ", and `drop_last` is on" };
            return Err(refuse(format!("there is no batch: {rows} rows do not fill one of {batch_size}{cause}")));
        }
        if workers > MAX_WORKERS {
            return Err(refuse(format!("it takes at most {MAX_WORKERS} workers, not {workers}")));
        }
        // The thread's own settings are set aside, so that a batch is the same on any thread.
        let load = Arc::new(move |number| {
            let (rows, seed) = (order.rows_of(number)?, order.seed_of(number));
            random::with_seed(seed, || no_grad(|| autocast(DType::F32, || load(&rows, seed))))
        });
        Ok(Self { state: LoaderState { order, batches: 0 }, load, worker_count: workers, workers: None })
    }

    /// The next batch. After an epoch's last one comes the next epoch's first.
    ///
    /// If `load` fails or panics, so does the call that asks for that batch. The loader then stays where it is, and the
    /// next call loads the batch again. To pass over bad batches, have `load` return an `Option`.
    pub fn next_batch(&mut self) -> Result<B, E> {
        let number = self.state.batches;
        let batch = if self.worker_count == 0 {
            (self.load)(number)?
        } else {
            // An error or a panic drops the workers, so that the next call starts new ones at this batch.
            let mut workers = match self.workers.take() {
                Some(workers) => workers,
                None => Workers::start(self.worker_count, number, &self.load)
                    .map_err(|error| refuse(format!("a worker cannot be started: {error}")))?,
            };
            let batch = workers.receive()?;
            self.workers = Some(workers);
            batch
        };
        self.state.batches = number.wrapping_add(1);
        Ok(batch)
    }

    /// The batches that are left of this epoch. It ends early after an error.
    pub fn iter(&mut self) -> impl Iterator<Item = Result<B, E>> {
        let (epoch, mut has_failed) = (self.epoch(), false);
        std::iter::from_fn(move || {
            if has_failed || self.epoch() != epoch {
                return None;
            }
            let batch = self.next_batch();
            has_failed = batch.is_err();
            Some(batch)
        })
    }
}

impl<B, E> DataLoader<B, E> {
    /// How many epochs are over.
    pub fn epoch(&self) -> usize {
        (self.state.batches / self.batches_per_epoch() as u64) as usize
    }

    /// How many batches an epoch has.
    pub fn batches_per_epoch(&self) -> usize {
        self.state.order.batches_per_epoch()
    }

    /// The position after the last batch that was given out. Batches that were only loaded ahead do not count.
    pub fn state(&self) -> LoaderState {
        self.state.clone()
    }

    /// Goes on from `state`, with the batches that would have followed it.
    ///
    /// Another number of rows, or any other option but the workers, is an error, and then nothing has changed.
    pub fn load_state(&mut self, state: &LoaderState) -> Result<()> {
        for ((name, saved), (_, own)) in state.order.settings().into_iter().zip(self.state.order.settings()) {
            if saved != own {
                return Err(refuse(format!("the state is of another loader: {name} was {saved}, and is {own} now")));
            }
        }
        self.workers = None;
        self.state.batches = state.batches;
        Ok(())
    }
}

impl<B, E> fmt::Debug for DataLoader<B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DataLoader").field("state", &self.state).field("workers", &self.worker_count).finish()
    }
}

fn refuse(reason: String) -> Error {
    Tensor::refuse("DataLoader", &[], reason)
}
