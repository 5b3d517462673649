use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use singlet_ir::composite::Operands;
use singlet_ir::{Composite, DType, Result, Target};

use crate::Kernel;

/// A backend's memory. Only that backend knows its type.
pub type Buffer = Arc<dyn Any + Send + Sync>;

/// A kernel that a backend has made ready to launch. Only that backend knows its type.
pub type Prepared = Arc<dyn Any + Send + Sync>;

/// Is told when a kernel started, and how long it took.
pub type Stopwatch = Box<dyn FnOnce(Instant, Duration) + Send>;

/// Bytes on their way to the host. Later work on their buffer does not change them.
pub trait Transfer: Send + Sync {
    /// Waits for them, and for no work that was submitted later.
    fn wait(&self) -> Result<&[u8]>;
}

/// Something that runs kernels. Launches, copies, reads and writes take effect in the order of their calls.
pub trait Backend: Send + Sync {
    /// The name in reports and errors.
    fn name(&self) -> &str;

    /// What the planner is to know of it.
    fn target(&self) -> &Target;

    /// Whether buffers of `dtype` are of any use here. Those that are not stay on the host.
    fn holds(&self, dtype: DType) -> bool;

    /// A kernel of its own for a composite, which is then not expanded. Only the inputs' dtypes and strides mean anything.
    ///
    /// Its launches get the buffers of the inputs that were given and then of all the outputs, those inputs' offsets, and
    /// the scalars that were given. It must compute what the composite's definition does.
    fn claim(&self, _composite: &Composite, _inputs: Operands<'_>) -> Option<Prepared> {
        None
    }

    /// Picks and compiles what runs `kernel`. The inner error says why nothing can.
    fn prepare(&self, kernel: &Kernel) -> Result<Result<Prepared, Unsupported>>;

    /// [`prepare`](Self::prepare) for all the kernels of a plan, which a backend may compile side by side.
    fn prepare_all(&self, kernels: &[&Kernel]) -> Result<Vec<Result<Prepared, Unsupported>>> {
        kernels.iter().map(|kernel| self.prepare(kernel)).collect()
    }

    /// The name of what runs a prepared kernel.
    fn variant(&self, _kernel: &Prepared) -> &'static str {
        "cpu"
    }

    /// A buffer of `bytes`, a multiple of 8, holding anything. `None` when memory has run out.
    fn allocate(&self, bytes: usize) -> Result<Option<Buffer>>;

    /// Allocates what a launch of `kernel` needs besides its buffers, so that it does not run out halfway through a plan.
    fn reserve_workspace(&self, _kernel: &Prepared) -> Result<()> {
        Ok(())
    }

    /// Says that the launches for which workspace was reserved are over.
    fn trim_workspace(&self) {}

    /// Fills the start of `buffer`.
    fn write(&self, buffer: &Buffer, data: &[u8]) -> Result<()>;

    /// Waits for the work before it, and returns these bytes of `buffer`.
    fn read(&self, buffer: &Buffer, bytes: Range<usize>) -> Result<Vec<u8>>;

    /// Has the next [`submit`](Self::submit) bring these bytes back. `None` if a later `read` is no worse.
    fn start_read(&self, _buffer: &Buffer, _bytes: Range<usize>) -> Result<Option<Arc<dyn Transfer>>> {
        Ok(None)
    }

    /// Copies the first `bytes` of one buffer to another.
    fn copy(&self, from: &Buffer, to: &Buffer, bytes: usize) -> Result<()>;

    /// Runs a kernel, now or by the next [`submit`](Self::submit).
    fn launch(&self, kernel: &Prepared, arguments: &Arguments<'_>) -> Result<()>;

    /// As [`launch`](Self::launch), and tells `stopwatch` by the next [`synchronize`](Self::synchronize).
    fn launch_timed(&self, kernel: &Prepared, arguments: &Arguments<'_>, stopwatch: Stopwatch) -> Result<()> {
        let start = Instant::now();
        self.launch(kernel, arguments)?;
        stopwatch(start, start.elapsed());
        Ok(())
    }

    /// Makes these buffers ready to be read, so that the launches which read them need no barrier of their own.
    fn transition(&self, _buffers: &[&Buffer]) -> Result<()> {
        Ok(())
    }

    /// Starts all that has been launched.
    fn submit(&self) -> Result<()> {
        Ok(())
    }

    /// Waits until all that has been launched is done.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// What the backend has counted since it was opened.
    fn counters(&self) -> Counters {
        Counters::default()
    }
}

/// What changes from one launch of a kernel to the next.
pub struct Arguments<'a> {
    /// One for each of [`Kernel::bindings`]. A writable buffer appears once; a read-only one may be repeated.
    pub buffers: &'a [&'a Buffer],
    /// For each of [`Kernel::operands`], the address of its first element.
    pub offsets: &'a [isize],
    /// What [`Instruction::Scalar`](crate::Instruction::Scalar) reads, exact in the instruction's arithmetic type.
    pub scalars: &'a [f64],
}

/// Why a backend has no kernel for some work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unsupported {
    /// The op that stands in the way.
    pub op: &'static str,
    /// The dtype in which it does.
    pub dtype: DType,
    /// A clause, such as "the adapter has no FP64".
    pub reason: String,
}

/// What only a backend can count.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Pipelines compiled.
    pub pipelines: u64,
    /// Those of them that use f64.
    pub fp64_pipelines: u64,
    /// Command buffers submitted.
    pub submissions: u64,
    /// Bind groups made.
    pub bind_groups: u64,
    /// Buffers made.
    pub buffers: u64,
    /// How often the host waited for the device.
    pub waits: u64,
    /// Time spent waiting for the device.
    pub wait_seconds: f64,
}
