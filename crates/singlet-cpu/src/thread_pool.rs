//! Singlet's one pool of threads, which stay awake from one kernel to the next. They also compile shaders.
//!
//! A step is hundreds of kernels, many of them shorter than it takes to wake a sleeping thread. So a worker spins for a
//! while after each job, as OpenMP's do, and the caller spins until its workers are done. rayon's would sleep at both.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

/// How long a worker waits for another job before it sleeps. That covers the recording of a small step.
const SPIN_TIME: Duration = Duration::from_millis(2);

/// Shader compilers recurse, and expect as much stack as a main thread has.
const STACK_BYTES: usize = 8 << 20;

type Job<'a> = &'a (dyn Fn() + Sync);

/// Locked by the caller that they work for.
static WORKERS: Mutex<Vec<Worker>> = Mutex::new(Vec::new());
/// A worker holds the read lock for as long as it runs the job.
static JOB: RwLock<Option<Job<'static>>> = RwLock::new(None);
static PANIC: Mutex<Option<Box<dyn Any + Send>>> = Mutex::new(None);

struct Worker {
    thread: Thread,
    has_job: Arc<AtomicBool>,
}

/// When it is dropped, it waits until no worker is running the job, and clears [`JOB`].
struct JobGuard;

/// Runs `job` on this thread, and on up to `workers` others at the same time. If the pool is busy, it runs only here.
pub fn run(workers: usize, job: Job<'_>) {
    let Some(mut pool) = WORKERS.try_lock() else { return job() };
    let missing = workers.saturating_sub(pool.len());
    pool.extend((0..missing).map_while(|_| Worker::spawn()));

    let guard = JobGuard;
    // SAFETY: a worker reaches the job only under `JOB`'s read lock. `guard` clears `JOB` under the write lock
    // before this function returns or unwinds, so no use outlives the borrow.
    *JOB.write() = Some(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) });
    for worker in pool.iter().take(workers) {
        worker.has_job.store(true, Ordering::Release);
        worker.thread.unpark();
    }
    let own = panic::catch_unwind(AssertUnwindSafe(job));
    drop(guard);
    if let Some(payload) = PANIC.lock().take().or(own.err()) {
        panic::resume_unwind(payload);
    }
}

impl Drop for JobGuard {
    fn drop(&mut self) {
        let since = Instant::now();
        while JOB.try_write().map(|mut current| *current = None).is_none() {
            if since.elapsed() > SPIN_TIME {
                *JOB.write() = None;
                return;
            }
            thread::yield_now();
        }
    }
}

impl Worker {
    /// `None` if the system has no thread to give.
    fn spawn() -> Option<Self> {
        let has_job = Arc::new(AtomicBool::new(false));
        let flag = has_job.clone();
        let handle = thread::Builder::new()
            .name("singlet".into())
            .stack_size(STACK_BYTES)
            .spawn(move || run_jobs(&flag))
            .ok()?;
        Some(Self { thread: handle.thread().clone(), has_job })
    }
}

fn run_jobs(has_job: &AtomicBool) {
    loop {
        let idle_since = Instant::now();
        while !has_job.swap(false, Ordering::Acquire) {
            // Yielding, so that a machine with more threads than cores loses little.
            if idle_since.elapsed() < SPIN_TIME { thread::yield_now() } else { thread::park() }
        }
        if let Some(current) = JOB.try_read()
            && let Some(job) = *current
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

    /// Repeats a job until a worker has come to it, which one does unless other tests have them all.
    fn with_a_worker(as_worker: impl Fn() + Sync) {
        let (caller, has_come) = (thread::current().id(), AtomicBool::new(false));
        while !has_come.load(Ordering::SeqCst) {
            run(1, &|| {
                if thread::current().id() == caller {
                    return thread::sleep(Duration::from_millis(1));
                }
                has_come.store(true, Ordering::SeqCst);
                as_worker();
            });
        }
    }

    #[test]
    fn the_caller_waits_for_a_worker_that_is_at_work() {
        let finished = AtomicUsize::new(0);
        with_a_worker(|| {
            thread::sleep(Duration::from_millis(20));
            finished.fetch_add(1, Ordering::SeqCst);
        });
        assert!(finished.into_inner() > 0);
    }

    #[test]
    fn a_workers_panic_reaches_the_caller_and_the_worker_serves_on() {
        assert!(panic::catch_unwind(|| with_a_worker(|| panic::resume_unwind(Box::new(())))).is_err());
        with_a_worker(|| {});
    }
}
