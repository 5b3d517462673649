//! The processes of a job. Each talks to the others on a thread of its own, so that its device is kept busy meanwhile.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::collectives::{Peers, Seat, Transport, failure};
use super::launch;
use crate::{Error, Result};

/// The processes that train together, as one of them sees it. The default is this process alone.
///
/// What is called *collective* must be called by every rank, in the same order.
#[derive(Clone, Debug, Default)]
pub struct World(Option<Arc<Link>>);

#[derive(Debug)]
struct Link {
    seat: Seat,
    orders: Sender<Order>,
    waited: Mutex<Duration>,
}

enum Order {
    Exchange(Box<dyn FnOnce(&Peers) + Send>),
    Leave,
}

/// The result of an exchange that has been started.
#[must_use]
pub(super) struct Awaited<'a, T> {
    link: &'a Link,
    result: Receiver<Result<T>>,
}

impl World {
    /// Joins the processes that were started together with this one, runs `work`, and waits for them to finish theirs.
    ///
    /// Inside `work`, a device that is not named by its index is the adapter that falls to this rank: those of a
    /// machine take its GPUs in turn. If `work` fails, end the process, and the launcher will end the others.
    ///
    /// Being one of several is an error without the `mpi` feature, and so is joining them a second time.
    pub fn run<T, E: From<Error>>(work: impl FnOnce(&World) -> Result<T, E>) -> Result<T, E> {
        let Some(job) = launch::Job::detect(|name| std::env::var(name).ok(), std::process::id()) else {
            return work(&Self::default());
        };
        Self::run_connected(
            move || launch::connect(job),
            |world| {
                world.0.iter().for_each(|link| _ = launch::LOCAL_RANK.set(link.seat.local_rank));
                work(world)
            },
        )
    }

    /// Runs `work` among the ranks that `connect` reaches.
    pub(super) fn run_connected<T, E: From<Error>>(
        connect: impl FnOnce() -> Result<Box<dyn Transport>> + Send + 'static,
        work: impl FnOnce(&World) -> Result<T, E>,
    ) -> Result<T, E> {
        let (link, thread) = Link::open(connect)?;
        let link = Arc::new(link);
        let result = work(&Self(Some(link.clone())))?;
        _ = link.orders.send(Order::Leave);
        thread.join().map_err(|_| disconnected())?;
        Ok(result)
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, |link| link.seat.rank)
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(1, |link| link.seat.size)
    }

    /// Every rank's `value`, in the order of the ranks. It is collective. Values travel as JSON, so they should be
    /// small, and their floats finite.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<Vec<T>> {
        if self.size() == 1 {
            return Ok(vec![value]);
        }
        let misfit = |error| failure(format!("a value could not be passed between the ranks: {error}"));
        let json = serde_json::to_vec(&value).map_err(misfit)?;
        let all = self.start(move |peers| peers.collect(json))?.wait()?;
        all.iter().map(|json| serde_json::from_slice(json).map_err(misfit)).collect()
    }

    /// How long this process has waited for the network, or for slower ranks. Exchanges that were over before their
    /// results were needed add nothing.
    pub fn waited(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |link| *link.waited.lock())
    }

    /// Queues an exchange, and returns at once.
    pub(super) fn start<T: Send + 'static>(
        &self,
        exchange: impl FnOnce(&Peers) -> Result<T> + Send + 'static,
    ) -> Result<Awaited<'_, T>> {
        let link = self.0.as_ref().ok_or_else(disconnected)?;
        let (reply, result) = mpsc::channel();
        let order = Order::Exchange(Box::new(move |peers| _ = reply.send(exchange(peers))));
        link.orders.send(order).map_err(|_| disconnected())?;
        Ok(Awaited { link, result })
    }
}

impl Link {
    fn open(connect: impl FnOnce() -> Result<Box<dyn Transport>> + Send + 'static) -> Result<(Self, JoinHandle<()>)> {
        let ((orders, queue), (reply, seat)) = (mpsc::channel(), mpsc::channel());
        let serve = move || {
            let transport = match connect() {
                Ok(transport) => transport,
                Err(error) => return reply.send(Err(error)).unwrap_or_default(),
            };
            let peers = Peers::new(transport);
            _ = reply.send(Ok(peers.seat));
            for order in queue {
                match order {
                    Order::Exchange(exchange) => exchange(&peers),
                    Order::Leave => return peers.transport.leave(),
                }
            }
        };
        let thread = thread::Builder::new().name("singlet-mpi".into()).spawn(serve);
        let thread = thread.map_err(|error| failure(format!("no thread could be started for MPI: {error}")))?;
        let seat = seat.recv().map_err(|_| disconnected())??;
        Ok((Self { seat, orders, waited: Mutex::default() }, thread))
    }
}

impl<T> Awaited<'_, T> {
    /// The result, if it has come. It is given only once.
    pub fn poll(&self) -> Option<Result<T>> {
        self.result.try_recv().ok()
    }

    pub fn wait(self) -> Result<T> {
        let start = Instant::now();
        let result = self.result.recv();
        *self.link.waited.lock() += start.elapsed();
        result.map_err(|_| disconnected())?
    }
}

fn disconnected() -> Error {
    failure("this process is no longer connected to the others")
}
