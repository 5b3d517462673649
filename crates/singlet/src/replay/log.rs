//! What a step does besides recording ops, noted on its thread while it is being captured.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::{Tensor, Variable};

thread_local! {
    static LOG: RefCell<Option<Log>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub struct Log {
    /// By id, each variable that was read, with the value that it had the first time.
    pub reads: FxHashMap<u64, (Variable, Tensor)>,
    pub assigned: Vec<Variable>,
    /// The ids of nodes whose integers the host found to be indices below a size.
    pub bounds: Vec<(u64, usize)>,
    /// How many keys were drawn for composites.
    pub draws: u32,
    /// It did something that a replay could not repeat.
    pub is_spoilt: bool,
}

/// Stops the logging even if the step panics.
struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        LOG.take();
    }
}

/// Runs `step`, and returns with its result what it did.
pub fn during<T>(step: impl FnOnce() -> T) -> (T, Log) {
    LOG.set(Some(Log::default()));
    let _guard = Guard;
    let outcome = step();
    (outcome, LOG.take().unwrap_or_default())
}

/// Lets `note` write to the log, if a step is being captured.
pub fn note<T>(note: impl FnOnce(&mut Log) -> T) -> Option<T> {
    LOG.with_borrow_mut(|log| log.as_mut().map(note))
}

pub fn spoil() {
    note(|log| log.is_spoilt = true);
}
