//! An open wgpu device whose failures are values. Left to itself, wgpu would panic.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use singlet_ir::{Error, Result, Target};
use singlet_plan::Counters;
use wgpu::wgc::resource::ParentDevice;

use crate::device::adapter::{FOUND, describe};
use crate::device::opening::{offered_features, with_features_that_work};
use crate::device::target::{planned_for, target_of};
use crate::{Adapter, AdapterKind, Request};

/// Held while a device is made or dropped, since doing that from several threads has crashed drivers. On GL it is held
/// for every call: all devices share one context there, and wgpu panics if it has to wait six seconds for it.
pub static DRIVER: ReentrantMutex<()> = ReentrantMutex::new(());

/// The fewest storage buffers that every kernel can be made to fit.
const MIN_BINDINGS: u32 = 4;

pub struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// The adapter, with the features and limits that the device was opened with.
    pub adapter: Adapter,
    /// Its limit on the work in a kernel holds for a whole submission too.
    pub target: Target,
    /// wgpu's own `poll` panics when the device is lost. The layer below it returns the error.
    core: (Arc<wgpu::wgc::device::Device>, Arc<wgpu::wgc::device::queue::Queue>),
    is_gl: bool,
    /// The device is an application's, and so are its callbacks.
    is_borrowed: bool,
    faults: Arc<Faults>,
    buffers: AtomicU64,
    waits: AtomicU64,
    waited_nanoseconds: AtomicU64,
}

/// What has gone wrong while no call was waiting for it. Nothing computed afterwards can be trusted.
#[derive(Default)]
struct Faults {
    loss: OnceLock<String>,
    error: OnceLock<String>,
}

impl Faults {
    fn note(&self, error: &wgpu::Error) {
        match error {
            // Tensors are allocated under `attempt`. This is the driver's own memory, and a command has been dropped.
            wgpu::Error::OutOfMemory { .. } => _ = self.loss.set("its driver ran out of memory".into()),
            error => _ = self.error.set(error.to_string()),
        }
    }
}

impl Context {
    pub fn open(request: &Request) -> Result<Self> {
        let _driver = DRIVER.lock();
        if let Some((device, queue)) = &request.borrowed {
            return Self::around(device.clone(), queue.clone(), request, Arc::default());
        }
        let Some((description, adapter)) = FOUND.get(request.adapter) else {
            let reason = match FOUND.len() {
                0 => "a GPU was asked for, but wgpu found no adapter".into(),
                count => format!("there is no adapter {}: wgpu found {count}, numbered from 0", request.adapter),
            };
            return Err(Error::NoDevice { reason });
        };
        let request_device = |required_features| {
            let descriptor = wgpu::DeviceDescriptor {
                label: Some("singlet"),
                required_features,
                required_limits: request.limits_within(adapter.limits()),
                // SAFETY: this admits only cooperative matrices, which no shader can use unless the gate allows it.
                experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
                ..Default::default()
            };
            pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| error.to_string())
        };
        let (name, wanted) = (&description.name, request.features_among(offered_features(adapter)));
        let (device, queue) = with_features_that_work(name, wanted, request_device)
            .map_err(|reason| Error::NoDevice { reason: format!("\"{name}\" cannot be opened: {reason}") })?;

        let faults = Arc::new(Faults::default());
        let (on_error, on_loss) = (faults.clone(), faults.clone());
        device.on_uncaptured_error(Arc::new(move |error| on_error.note(&error)));
        device.set_device_lost_callback(move |reason, message| {
            let is_destroyed = reason == wgpu::DeviceLostReason::Destroyed;
            _ = on_loss.loss.set(if is_destroyed { "it was destroyed".into() } else { message });
        });

        Self::around(device, queue, request, faults)
    }

    fn around(device: wgpu::Device, queue: wgpu::Queue, request: &Request, faults: Arc<Faults>) -> Result<Self> {
        let core = device.as_core().zip(queue.as_core()).expect("wgpu is built with native backends only");
        let (features, limits) = (request.features_among(device.features()), request.limits_within(device.limits()));
        let adapter = describe(request.adapter, core.0.adapter(), features, &limits);
        if !Arc::ptr_eq(core.1.device(), &core.0) {
            return Err(Error::NoDevice { reason: format!("the queue does not belong to \"{}\"", adapter.name) });
        }
        if adapter.limits.bindings < MIN_BINDINGS || adapter.limits.workgroup_invocations == 0 {
            let reason = format!("\"{}\" has less than wgpu's downlevel limits for compute shaders", adapter.name);
            return Err(Error::NoDevice { reason });
        }
        let own = target_of(core.0.adapter(), adapter.features, adapter.limits);
        let mut target = request.plan_for.into_iter().fold(own, |own, card| planned_for(card, own));
        target.limits.work = request.max_effort.unwrap_or(target.limits.work);
        Ok(Self {
            is_gl: device.adapter_info().backend == wgpu::Backend::Gl,
            is_borrowed: request.borrowed.is_some(),
            device,
            queue,
            adapter,
            target,
            core,
            faults,
            buffers: AtomicU64::new(0),
            waits: AtomicU64::new(0),
            waited_nanoseconds: AtomicU64::new(0),
        })
    }

    /// Whether shaders run on the CPU, whichever card they were planned for.
    pub fn is_software(&self) -> bool {
        self.adapter.kind == AdapterKind::Software
    }

    /// To be held around any call to wgpu.
    pub fn enter(&self) -> Option<ReentrantMutexGuard<'static, ()>> {
        self.is_gl.then(|| DRIVER.lock())
    }

    pub fn error(&self, reason: impl ToString) -> Error {
        Error::Driver { device: self.adapter.name.clone(), reason: reason.to_string() }
    }

    /// Gives the device up, and returns the error that it has from now on.
    pub fn lose(&self, reason: impl ToString) -> Error {
        // The driver's own account is the better one, and comes with a poll.
        _ = self.core.0.poll(wgpu::wgt::PollType::Poll);
        self.check().err().unwrap_or_else(|| self.lost(self.faults.loss.get_or_init(|| reason.to_string())))
    }

    fn lost(&self, reason: &str) -> Error {
        Error::DeviceLost { device: self.adapter.name.clone(), reason: reason.into() }
    }

    /// Fails if the device has.
    pub fn check(&self) -> Result<()> {
        match (self.faults.loss.get(), self.faults.error.get()) {
            (Some(reason), _) => Err(self.lost(reason)),
            // wgpu tells of a loss only once the queue has drained, and refuses commands meanwhile.
            _ if !self.core.0.is_valid() => Err(self.lost("it was destroyed or reset")),
            (None, Some(reason)) => Err(self.error(reason)),
            (None, None) => Ok(()),
        }
    }

    pub fn has_timestamps(&self) -> bool {
        self.device.features().contains(wgpu::Features::TIMESTAMP_QUERY)
    }

    pub fn buffer(&self, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        self.buffers.fetch_add(1, Ordering::Relaxed);
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Starts these commands, and returns the index to [`wait`](Self::wait) for.
    pub fn submit(&self, commands: wgpu::CommandBuffer) -> Result<u64> {
        let submission = self.core.1.submit(commands.as_core().as_slice());
        self.check()?;
        submission.ok_or_else(|| self.lose("it takes no more work"))
    }

    /// Runs `work`, whose errors become this context's faults. Those on a borrowed device would reach its owner.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.is_borrowed {
            return work();
        }
        self.attempt(|_| work()).unwrap_or_else(|error| {
            self.faults.note(&error);
            Err(self.check().expect_err("a fault was noted"))
        })
    }

    /// Runs `create`, and returns an error that it raises instead of letting it spoil the device.
    pub fn attempt<T>(&self, create: impl FnOnce(&wgpu::Device) -> T) -> Result<T, wgpu::Error> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Internal, OutOfMemory, Validation].map(|filter| self.device.push_error_scope(filter));
        let created = create(&self.device);
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        errors.into_iter().next().map_or(Ok(created), Err)
    }

    /// Waits for a submission whose results are needed.
    pub fn wait(&self, submission: u64) -> Result<()> {
        self.waits.fetch_add(1, Ordering::Relaxed);
        self.wait_for_turn(submission)
    }

    /// The same for one that only stands in the way of the next. Its time is counted, but it is not among the waits.
    pub fn wait_for_turn(&self, submission: u64) -> Result<()> {
        let start = Instant::now();
        let outcome = self.core.0.poll(wgpu::wgt::PollType::Wait { submission_index: Some(submission), timeout: None });
        self.waited_nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        outcome.map_err(|error| self.lose(error))?;
        self.check()
    }

    /// Runs the callbacks of finished work without waiting, and lets the driver free what is no longer used.
    pub fn poll(&self) -> Result<()> {
        self.core.0.poll(wgpu::wgt::PollType::Poll).map_err(|error| self.lose(error))?;
        self.check()
    }

    /// Those of the backend's counts that are kept here.
    pub fn counters(&self) -> Counters {
        let [buffers, waits, waited] =
            [&self.buffers, &self.waits, &self.waited_nanoseconds].map(|count| count.load(Ordering::Relaxed));
        Counters { buffers, waits, wait_seconds: waited as f64 * 1e-9, ..Counters::default() }
    }
}
