//! How this process was started, and which adapter that gives it.

use std::sync::OnceLock;

use super::collectives::Transport;
use crate::{Adapter, Result, adapters};

/// Where Open MPI, MPICH and its kin, MVAPICH and Slurm say how many processes they started.
const SIZE_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
/// Where a launcher may name a process's rank without saying how many there are.
const RANK_VARIABLES: [&str; 2] = ["PMIX_RANK", "PMI_RANK"];
/// Slurm sets these under `srun --pty`.
const TERMINAL_VARIABLES: [&str; 3] = ["SLURM_PTY_PORT", "SLURM_PTY_WIN_COL", "SLURM_PTY_WIN_ROW"];

/// This process's place among those on its machine, once it has joined them. Like MPI itself, it is global.
pub(super) static LOCAL_RANK: OnceLock<usize> = OnceLock::new();

/// What the environment says of the processes that were started together with this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    /// There are so many, and more than one.
    Sized(usize),
    /// This variable gives this process a rank. Only MPI can tell how many there are.
    Ranked(&'static str, usize),
}

impl Job {
    /// `None` if the process with this id is on its own. `variable` reads the environment.
    pub fn detect(variable: impl Fn(&str) -> Option<String>, process_id: u32) -> Option<Self> {
        let number = |name: &str| variable(name)?.trim().parse::<usize>().ok();
        // The shell of `srun --pty bash` is task 0 of a step, and what is typed in it inherits that task's variables.
        let is_typed_in_shell = TERMINAL_VARIABLES.iter().any(|name| variable(name).is_some())
            && number("SLURM_PROCID").unwrap_or(0) == 0
            && number("SLURM_TASK_PID") != Some(process_id as usize);
        // There, only a launcher that was itself typed in the shell counts. MPICH's also sets `MPI_LOCALNRANKS`.
        let counts = |name: &str| match name {
            "SLURM_STEP_NUM_TASKS" => !is_typed_in_shell,
            "PMI_SIZE" => !is_typed_in_shell || variable("MPI_LOCALNRANKS").is_some(),
            _ => true,
        };
        let size = SIZE_VARIABLES.into_iter().filter(|name| counts(name)).find_map(number);
        let rank = RANK_VARIABLES.into_iter().find_map(|name| Some((name, number(name)?)));
        match (size, rank) {
            (Some(size @ 2..), _) => Some(Self::Sized(size)),
            (_, Some((name, rank))) if rank > 0 || (size.is_none() && !is_typed_in_shell) => {
                Some(Self::Ranked(name, rank))
            }
            _ => None,
        }
    }
}

/// Joins the other processes of `job`.
#[cfg(feature = "mpi")]
pub(super) fn connect(job: Job) -> Result<Box<dyn Transport>> {
    Ok(Box::new(super::mpi::Mpi::start(job)?))
}

/// Refuses, since each process would otherwise do the whole job, and write over the others' files.
#[cfg(not(feature = "mpi"))]
pub(super) fn connect(job: Job) -> Result<Box<dyn Transport>> {
    let cause = "since this program was built without MPI\nhelp: build it with `--features mpi`";
    let (name, value, expected) = match job {
        Job::Sized(size) => ("number of ranks", size, format!("1, {cause}")),
        Job::Ranked(variable, rank) => (variable, rank, format!("no rank, {cause}, or unset {variable} to run alone")),
    };
    Err(crate::Error::Setting { name, value: value.to_string(), expected })
}

/// The adapter that takes the place of the best one in a world of several, and why.
pub fn adapter_of_this_rank() -> Option<(Option<usize>, String)> {
    let (&local_rank, adapters) = (LOCAL_RANK.get()?, adapters());
    // One card can appear under several backends, and an integrated GPU or a software driver would hold up every card.
    let class = |adapter: &Adapter| (adapter.backend.clone(), adapter.kind);
    let peers = adapters.iter().filter(|adapter| class(adapter) == class(&adapters[0]));
    let index = peers.cycle().nth(local_rank)?.index;
    Some((Some(index), format!("adapter {index} falls to local rank {local_rank}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the process with the id 77 makes of these variables.
    fn detect(variables: &str) -> Option<Job> {
        let pairs: Vec<_> = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        Job::detect(|name| pairs.iter().rfind(|pair| pair.0 == name).map(|pair| pair.1.into()), 77)
    }

    #[test]
    fn a_command_typed_in_a_slurm_shell_is_alone_unless_a_launcher_starts_it() {
        let shell = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_TASK_PID=50 SLURM_PTY_PORT=4000";
        for (more, expected) in [
            ("", None),
            ("PMI_SIZE=4 PMI_RANK=0", None),
            ("PMIX_RANK=0", None),
            ("OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0", Some(Job::Sized(2))),
            ("PMI_SIZE=3 MPI_LOCALNRANKS=3", Some(Job::Sized(3))),
            ("SLURM_TASK_PID=77", Some(Job::Sized(4))),
            ("SLURM_PROCID=1", Some(Job::Sized(4))),
        ] {
            assert_eq!(detect(&format!("{shell} {more}")), expected, "{more}");
        }
        assert_eq!(detect("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_TASK_PID=50"), Some(Job::Sized(4)));
    }

    #[test]
    fn a_rank_is_not_alone_unless_its_launcher_says_so() {
        assert_eq!(detect("SLURM_NTASKS=4"), None);
        assert_eq!(detect("PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=1"), None);
        assert_eq!(detect("PMIX_RANK=0"), Some(Job::Ranked("PMIX_RANK", 0)));
        assert_eq!(detect("PMI_RANK=1"), Some(Job::Ranked("PMI_RANK", 1)));
        assert_eq!(detect("PMIX_RANK=2 SLURM_STEP_NUM_TASKS=1"), Some(Job::Ranked("PMIX_RANK", 2)));
    }
}
