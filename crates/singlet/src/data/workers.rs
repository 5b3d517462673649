//! The threads that load batches ahead.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{self, JoinHandle};
use std::{io, panic};

/// Loads the batch of some number.
pub type Load<T> = Arc<dyn Fn(u64) -> T + Send + Sync>;

/// Of `n` workers, each loads every nth batch, so taking from them in turn gives the batches in order.
pub struct Workers<T> {
    queues: Vec<Receiver<T>>,
    threads: Vec<JoinHandle<()>>,
    turn: usize,
}

impl<T: Send + 'static> Workers<T> {
    /// Starts `count` threads, one or more, on the batches from the number `first` on.
    pub fn start(count: usize, first: u64, load: &Load<T>) -> io::Result<Self> {
        let mut workers = Self { queues: Vec::new(), threads: Vec::new(), turn: 0 };
        for worker in 0..count {
            // One batch waits in the queue, and one in the worker's hands.
            let (sender, queue) = sync_channel(1);
            let load = load.clone();
            let work = move || {
                let mut number = first.wrapping_add(worker as u64);
                while sender.send(load(number)).is_ok() {
                    number = number.wrapping_add(count as u64);
                }
            };
            workers.threads.push(thread::Builder::new().name(format!("singlet-loader-{worker}")).spawn(work)?);
            workers.queues.push(queue);
        }
        Ok(workers)
    }

    /// Waits for the next batch. If loading it panicked, the panic goes on from here, and the workers must be dropped.
    pub fn receive(&mut self) -> T {
        let Ok(batch) = self.queues[self.turn].recv() else {
            let ending = self.threads.remove(self.turn).join();
            panic::resume_unwind(ending.expect_err("only a panic ends a worker whose queue is open"));
        };
        self.turn = (self.turn + 1) % self.queues.len();
        batch
    }
}

impl<T> Drop for Workers<T> {
    fn drop(&mut self) {
        // A worker stops when it finds its queue closed. Waiting for that keeps it from using a device during the exit.
        self.queues.clear();
        for thread in self.threads.drain(..) {
            // A panic in a batch that nobody asked for is of no concern.
            _ = thread.join();
        }
    }
}
