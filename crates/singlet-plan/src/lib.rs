//! Internal to Singlet: the planner and the executor. Depend on `singlet` instead; nothing here is stable.
//!
//! A flush goes through the modules in this order: `trace` writes an `outline` of the pending work, `expand` turns that
//! into a `graph` of primitives for the target, `fusion` sorts those into groups, `waves` orders the groups, `lower`
//! makes a [`Kernel`] of each, `split` divides those that are too large, `plan` gives them a place and buffer slots,
//! `barriers` lets them overlap, and the [`Executor`] fills the slots from a `pool` and runs the steps on a [`Backend`].
//! A repeated step finds its plan in a cache, and goes straight from the first to the last.

pub mod attention;
mod backend;
mod barriers;
mod claim;
mod dry_run;
mod epilogue;
mod executor;
mod expand;
mod fusion;
mod graph;
mod group;
mod kernel;
mod kernel_time;
pub mod lines;
mod lower;
mod outline;
mod passes;
mod plan;
mod pool;
mod profile;
pub mod replacement;
mod report;
mod siblings;
mod slots;
mod split;
mod timeline;
mod trace;
mod waves;

pub use backend::{Arguments, Backend, Buffer, Counters, Prepared, Stopwatch, Transfer, Unsupported};
pub use executor::{Download, Executor, Settings};
pub use kernel::{Binding, Family, Indexed, Instruction, Kernel, Mask, Operand, Register, Store, Value};
pub use kernel_time::KernelTime;
pub use passes::{Pass, Passes};
pub use pool::size_class;
pub use profile::Profiler;
pub use report::{Fallback, FallbackCount, Report};

/// Where a value is kept, or a kernel runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Place {
    /// The device that the user chose, even if that is the CPU.
    Device,
    /// The CPU, standing in for that device.
    Host,
}
