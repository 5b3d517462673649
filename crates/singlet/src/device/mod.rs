//! Where tensors live and ops run.

mod options;
mod survey;

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, LazyLock};

pub use options::{ByteSize, DeviceOptions, Selection};
use singlet_cpu::Cpu;
use singlet_gpu::Gpu;
use singlet_ir::Node;
use singlet_plan::{Backend, Executor, Settings};
pub use survey::KernelChoice;

use crate::{Adapter, Report, Result, Variable};

/// A thread that records this many ops without asking for a value flushes anyway, so that its graph stays bounded.
const MAX_PENDING: usize = 1 << 15;

thread_local! {
    static RECORDED_SINCE_FLUSH: Cell<usize> = const { Cell::new(0) };
}

/// A GPU or the CPU, opened for work. Clones are the same device, and can be used from any thread.
///
/// Each opening is a device of its own, with its own memory and report. Tensors on two of them do not mix, even if both
/// are the same adapter: move one with [`Tensor::to_device`](crate::Tensor::to_device).
#[derive(Clone)]
pub struct Device(Arc<Open>);

struct Open {
    executor: Executor,
    gpu: Option<Gpu>,
    choice: String,
}

impl Device {
    /// The device that the `SINGLET_*` environment variables ask for: by default the best hardware GPU, else the CPU.
    pub fn best() -> Result<Self> {
        DeviceOptions::from_env()?.open()
    }

    /// The CPU. Every call gives the same device.
    pub fn cpu() -> Self {
        static CPU: LazyLock<Device> =
            LazyLock::new(|| Device::new(None, DeviceOptions::new().settings(), options::CPU_WAS_ASKED.into()));
        CPU.clone()
    }

    fn new(gpu: Option<Gpu>, settings: Settings, choice: String) -> Self {
        let backend = gpu.clone().map_or_else(|| Box::new(Cpu::new()) as Box<dyn Backend>, |gpu| Box::new(gpu));
        Self(Arc::new(Open { executor: Executor::new(backend, Box::new(Cpu::new()), settings), gpu, choice }))
    }

    /// The adapter's name, or `"CPU"`.
    pub fn name(&self) -> &str {
        self.0.executor.name()
    }

    /// Whether this is the CPU backend. A software adapter is not.
    pub fn is_cpu(&self) -> bool {
        self.0.gpu.is_none()
    }

    /// Why this device was chosen, as a clause such as "wgpu found no adapter".
    pub fn choice(&self) -> &str {
        &self.0.choice
    }

    /// The adapter, with the features and limits that it was opened with. `None` on the CPU.
    pub fn adapter(&self) -> Option<&Adapter> {
        self.0.gpu.as_ref().map(Gpu::adapter)
    }

    /// What the device has done since it was opened.
    pub fn report(&self) -> Report {
        self.0.executor.report()
    }

    /// Starts this thread's pending assignments, and waits for all the work that has been started.
    pub fn synchronize(&self) -> Result<()> {
        self.flush(Vec::new())?;
        self.0.executor.synchronize()
    }

    pub(crate) fn executor(&self) -> &Executor {
        &self.0.executor
    }

    /// Starts the work that `roots` and this thread's pending assignments need.
    pub(crate) fn flush(&self, mut roots: Vec<Arc<Node>>) -> Result<()> {
        RECORDED_SINCE_FLUSH.set(0);
        roots.extend(Variable::take_assignments(self));
        self.0.executor.flush(&roots)
    }

    pub(crate) fn note_recorded(&self, node: &Arc<Node>) {
        if RECORDED_SINCE_FLUSH.replace(RECORDED_SINCE_FLUSH.get() + 1) >= MAX_PENDING {
            // Whatever goes wrong either changes nothing or stays in the nodes, so the next read reports it.
            _ = self.flush(vec![node.clone()]);
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
