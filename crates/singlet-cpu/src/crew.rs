//! Threads that stay awake from one kernel to the next.
//!
//! A step is hundreds of kernels, many of them shorter than it takes to wake a sleeping thread. So a helper spins for a
//! while after each job, as OpenMP's do, and the caller spins until its helpers are done. rayon's would sleep at both.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

/// How long a helper waits for another job before it sleeps. That covers the recording of a small step.
const PATIENCE: Duration = Duration::from_millis(2);

type Job<'a> = &'a (dyn Fn() + Sync);

/// Locked by the caller that they work for.
static HELPERS: Mutex<Vec<Helper>> = Mutex::new(Vec::new());
/// A helper holds the read lock for as long as it runs the job.
static BOARD: RwLock<Option<Job<'static>>> = RwLock::new(None);
static PANIC: Mutex<Option<Box<dyn Any + Send>>> = Mutex::new(None);

struct Helper {
    thread: Thread,
    is_called: Arc<AtomicBool>,
}

/// Takes the job off the board when it is dropped.
struct Posting;

/// Runs `job` on this thread, and meanwhile on up to `helpers` others: none may come, as when they serve another caller.
pub fn run(helpers: usize, job: Job<'_>) {
    let Some(mut crew) = HELPERS.try_lock() else { return job() };
    let missing = helpers.saturating_sub(crew.len());
    crew.extend((0..missing).map_while(|_| Helper::hire()));

    let posting = Posting;
    // SAFETY: a helper reaches the job only under the board's read lock. `posting` clears the board under the write lock
    // before this function returns or unwinds, so no use outlives the borrow.
    *BOARD.write() = Some(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) });
    for helper in crew.iter().take(helpers) {
        helper.is_called.store(true, Ordering::Release);
        helper.thread.unpark();
    }
    let own = panic::catch_unwind(AssertUnwindSafe(job));
    drop(posting);
    if let Some(payload) = PANIC.lock().take().or(own.err()) {
        panic::resume_unwind(payload);
    }
}

impl Drop for Posting {
    fn drop(&mut self) {
        while BOARD.try_write().map(|mut board| *board = None).is_none() {
            thread::yield_now();
        }
    }
}

impl Helper {
    /// `None` if the system has no thread to give.
    fn hire() -> Option<Self> {
        let is_called = Arc::new(AtomicBool::new(false));
        let call = is_called.clone();
        let handle = thread::Builder::new().name("singlet-cpu".into()).spawn(move || serve(&call)).ok()?;
        Some(Self { thread: handle.thread().clone(), is_called })
    }
}

fn serve(is_called: &AtomicBool) {
    loop {
        let idle_since = Instant::now();
        while !is_called.swap(false, Ordering::Acquire) {
            // Yielding, so that a machine with more threads than cores loses little.
            if idle_since.elapsed() < PATIENCE { thread::yield_now() } else { thread::park() }
        }
        if let Some(board) = BOARD.try_read()
            && let Some(job) = *board
            && let Err(payload) = panic::catch_unwind(AssertUnwindSafe(job))
        {
            *PANIC.lock() = Some(payload);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    /// Repeats a job until a helper has come to it, which one does unless other tests have them all.
    fn with_a_helper(as_helper: impl Fn() + Sync) {
        let (caller, has_come) = (thread::current().id(), AtomicBool::new(false));
        while !has_come.load(Ordering::SeqCst) {
            run(1, &|| {
                if thread::current().id() == caller {
                    return thread::sleep(Duration::from_millis(1));
                }
                has_come.store(true, Ordering::SeqCst);
                as_helper();
            });
        }
    }

    #[test]
    fn the_caller_waits_for_a_helper_that_is_at_work() {
        let finished = AtomicUsize::new(0);
        with_a_helper(|| {
            thread::sleep(Duration::from_millis(20));
            finished.fetch_add(1, Ordering::SeqCst);
        });
        assert!(finished.into_inner() > 0);
    }

    #[test]
    fn a_helpers_panic_reaches_the_caller_and_the_helper_serves_on() {
        assert!(panic::catch_unwind(|| with_a_helper(|| panic::resume_unwind(Box::new(())))).is_err());
        with_a_helper(|| {});
    }
}
