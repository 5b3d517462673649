//! Sharing work among threads, when there is enough of it.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use singlet_ir::Result;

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

/// Calls `work` on each item, and returns the first error. All of them together take about `cycles`.
pub fn for_each<I>(items: I, cycles: f32, work: impl Fn(I::Item) -> Result<()> + Sync) -> Result<()>
where
    I: ExactSizeIterator + Send,
{
    /// Enough items to hide the cost of the lock, and few enough to take no memory worth counting.
    const MOST_AT_ONCE: usize = 256;
    let (count, items, failure) = (items.len(), Mutex::new(items), OnceLock::new());
    share(count, cycles, |tasks| {
        let mut taken = Vec::new();
        for batch in tasks.take() {
            for first in batch.clone().step_by(MOST_AT_ONCE) {
                taken.extend(items.lock().by_ref().take(MOST_AT_ONCE.min(batch.end - first)));
                taken.drain(..).try_for_each(&work).unwrap_or_else(|error| _ = failure.set(error));
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Maps `items` on every thread, for work that takes milliseconds an item. The results are in their order.
pub fn map_in_parallel<T: Sync, U: Send + Sync>(items: &[T], work: impl Fn(&T) -> U + Sync) -> impl Iterator<Item = U> {
    let results: Vec<OnceLock<U>> = items.iter().map(|_| OnceLock::new()).collect();
    let tasks = Tasks { next: AtomicUsize::new(0), count: items.len(), batch: 1 };
    let workers = rayon::current_num_threads().min(items.len()).saturating_sub(1);
    thread_pool::run(workers, &|| tasks.take().flatten().for_each(|at| _ = results[at].set(work(&items[at]))));
    results.into_iter().map(|result| result.into_inner().expect("every item was taken"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parallel_map_keeps_its_order_and_its_work_can_share_work_too() {
        let sum_below = |&end: &usize| {
            let sum = AtomicUsize::new(0);
            share(end, 1e9, |tasks| tasks.take().flatten().for_each(|term| _ = sum.fetch_add(term, Ordering::Relaxed)));
            sum.into_inner()
        };
        assert_eq!(map_in_parallel(&[5, 1, 100, 3], sum_below).collect::<Vec<_>>(), [10, 0, 4950, 3]);
    }
}
