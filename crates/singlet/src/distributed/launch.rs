//! How this process was started, and which adapter that gives it.

use std::sync::OnceLock;

use super::collectives::Transport;
use crate::{Adapter, AdapterKind, Result, adapters};

/// Where Open MPI, MPICH and its kin, MVAPICH and Slurm say how many processes they started.
const SIZE_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

/// This process's place among those on its machine, once it has joined them. Like MPI itself, it is global.
pub(super) static LOCAL_RANK: OnceLock<usize> = OnceLock::new();

/// How many processes the launcher says that it started.
pub(super) fn processes() -> usize {
    SIZE_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok()).unwrap_or(1)
}

/// Joins the other `processes`.
#[cfg(feature = "mpi")]
pub(super) fn connect(processes: usize) -> Result<Box<dyn Transport>> {
    Ok(Box::new(super::mpi::Mpi::start(processes)?))
}

/// Refuses, since each of the `processes` would otherwise do the whole job, and write over the others' files.
#[cfg(not(feature = "mpi"))]
pub(super) fn connect(processes: usize) -> Result<Box<dyn Transport>> {
    Err(crate::Error::Setting {
        name: "number of ranks",
        value: processes.to_string(),
        expected: "1, since this program was built without MPI\nhelp: build it with `--features mpi`".into(),
    })
}

/// The adapter that takes the place of the best one in a world of several, and why.
pub fn adapter_of_this_rank() -> Option<(Option<usize>, String)> {
    let (&local_rank, adapters) = (LOCAL_RANK.get()?, adapters());
    // One card can appear under several backends, and a software driver would hold up every card.
    let class = |adapter: &Adapter| (adapter.backend.clone(), adapter.kind == AdapterKind::Software);
    let peers = adapters.iter().filter(|adapter| class(adapter) == class(&adapters[0]));
    let index = peers.cycle().nth(local_rank)?.index;
    Some((Some(index), format!("adapter {index} falls to local rank {local_rank}")))
}
