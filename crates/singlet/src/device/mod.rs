//! Where tensors live and ops run.

mod backlog;
mod flush;
pub(crate) mod nan_tracer;
mod options;
mod samples;
mod survey;

use std::fmt;
use std::sync::{Arc, LazyLock};

pub(crate) use backlog::without_automatic_flushes;
pub use options::{ByteSize, DeviceOptions, Selection};
use singlet_cpu::Cpu;
use singlet_gpu::Gpu;
use singlet_plan::{Backend, Executor, Profiler};
pub use survey::KernelChoice;

use crate::device::nan_tracer::NanTracer;
use crate::{Adapter, KernelTime, Report, Result};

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
    nan_tracer: Option<NanTracer>,
}

impl Device {
    /// The device that the `SINGLET_*` environment variables ask for: by default the best hardware GPU, else the CPU.
    pub fn best() -> Result<Self> {
        DeviceOptions::from_env()?.open()
    }

    /// The CPU. Every call gives the same device.
    pub fn cpu() -> Self {
        static CPU: LazyLock<Device> =
            LazyLock::new(|| Device::new(None, &DeviceOptions::new(), Arc::default(), options::CPU_WAS_ASKED.into()));
        CPU.clone()
    }

    fn new(gpu: Option<Gpu>, options: &DeviceOptions, profiler: Arc<Profiler>, choice: String) -> Self {
        let backend = gpu.clone().map_or_else(|| Box::new(options.cpu()) as Box<dyn Backend>, |gpu| Box::new(gpu));
        let executor = Executor::new(backend, Box::new(Cpu::new()), options.settings(), profiler);
        Self(Arc::new(Open { executor, gpu, choice, nan_tracer: options.traces_non_finite.then(NanTracer::default) }))
    }

    /// The adapter's name, or `"CPU"`.
    pub fn name(&self) -> &str {
        self.0.executor.name()
    }

    /// Whether this is the CPU backend. A software adapter is not.
    pub fn is_cpu(&self) -> bool {
        self.0.gpu.is_none()
    }

    /// Whether it was opened for a [dry run](DeviceOptions::dry_run), so that its values mean nothing.
    pub fn is_dry_run(&self) -> bool {
        self.0.executor.is_dry_run()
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

    /// Runs `work`, waits for what it started, and returns with its result the time of each kernel, the costliest first.
    ///
    /// Times come from the adapter's timestamps. Where it has none, the host waits for each kernel in turn.
    pub fn time_kernels<T>(&self, work: impl FnOnce() -> T) -> Result<(T, Vec<KernelTime>)> {
        self.0.executor.time_kernels(work)
    }

    /// Destroys the wgpu device, to test what a program does when one is lost. The CPU cannot be lost.
    #[doc(hidden)]
    pub fn destroy(&self) {
        self.0.gpu.iter().for_each(Gpu::destroy);
    }

    /// Has the device run out of memory once, after so many more buffers, to test what a program does then.
    #[doc(hidden)]
    pub fn refuse_allocation_after(&self, buffers: Option<usize>) {
        self.0.executor.refuse_allocation_after(buffers);
    }

    pub(crate) fn executor(&self) -> &Executor {
        &self.0.executor
    }

    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        self.0.gpu.as_ref()
    }

    /// `None` unless the device was opened to trace values that are not finite.
    pub(crate) fn nan_tracer(&self) -> Option<&NanTracer> {
        self.0.nan_tracer.as_ref()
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
