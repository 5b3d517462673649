//! Sharing work among threads, when there is enough of it.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::thread_pool;

/// The cycles of work that pay for calling another thread, and for moving the operands to its cache.
const CYCLES_PER_THREAD: f32 = 25_000.0;

/// Each thread takes about this many batches of tasks, so that one which is late or interrupted holds up no other.
const BATCHES_PER_THREAD: usize = 8;

/// Numbered tasks, of which each is handed out once.
pub struct Tasks {
    next: AtomicUsize,
    count: usize,
    batch: usize,
}

impl Tasks {
    /// Takes runs of tasks until none is left.
    pub fn take(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(|| {
            let start = self.next.fetch_add(self.batch, Ordering::Relaxed);
            (start < self.count).then(|| start..self.count.min(start + self.batch))
        })
    }
}

/// How many threads work of about so many cycles deserves.
pub fn deserved(cycles: f32) -> usize {
    match (cycles / CYCLES_PER_THREAD) as usize {
        0 | 1 => 1,
        threads => threads.min(rayon::current_num_threads()),
    }
}

/// Has `count` tasks done, which take about `cycles` in all. The caller works too, so a slow wake-up costs little.
pub fn share(count: usize, cycles: f32, worker: impl Fn(&Tasks) + Sync) {
    let threads = deserved(cycles).min(count);
    if threads <= 1 {
        return worker(&Tasks { next: AtomicUsize::new(0), count, batch: count.max(1) });
    }
    let tasks = Tasks { next: AtomicUsize::new(0), count, batch: count.div_ceil(threads * BATCHES_PER_THREAD) };
    thread_pool::run(threads - 1, &|| worker(&tasks));
}
