//! The only calls to MPI. Its own errors end the whole job, which is its default and what a launcher expects.

use std::mem::ManuallyDrop;

use mpi::Threading;
use mpi::environment::Universe;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use super::collectives::{Seat, Transport, failure};
use super::launch::Job;
use crate::Result;

/// Finalising waits for every rank, so one that did it on its way out of a failure would hang the job.
pub struct Mpi(ManuallyDrop<Universe>);

impl Mpi {
    /// Starts MPI, for use on this thread alone.
    pub fn start(job: Job) -> Result<Self> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Funneled)
            .ok_or_else(|| failure("MPI has been started before, and a process can start it only once"))?;
        let this = Self(ManuallyDrop::new(universe));
        let found = this.0.world().size() as usize;
        if threading < Threading::Funneled {
            return Err(failure("this MPI library does not allow a program to have threads"));
        }
        let launched = match job {
            Job::Sized(size) if found != size => format!("started {size} processes"),
            Job::Ranked(variable, rank) if found <= rank => format!("set {variable} to {rank}"),
            _ => return Ok(this),
        };
        Err(failure(format!(
            "the launcher {launched}, but MPI sees {found}\n\
             help: use the `mpirun` of the MPI library that this program was built with"
        )))
    }
}

impl Transport for Mpi {
    fn seat(&self) -> Seat {
        let world = self.0.world();
        let local_rank = world.split_shared(world.rank()).rank();
        Seat { rank: world.rank() as usize, size: world.size() as usize, local_rank: local_rank as usize }
    }

    fn broadcast(&self, bytes: &mut [u8]) {
        self.0.world().process_at_rank(0).broadcast_into(bytes);
    }

    fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        self.0.world().all_gather_into(own, all);
    }

    fn all_to_all(&self, sent: &[u8], received: &mut [u8]) {
        self.0.world().all_to_all_into(sent, received);
    }

    fn leave(self: Box<Self>) {
        drop(ManuallyDrop::into_inner(self.0));
    }
}
