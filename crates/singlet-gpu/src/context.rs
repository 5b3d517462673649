//! An open wgpu device whose failures are values. Left to itself, wgpu would panic.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use singlet_ir::{Error, Result};

use crate::adapter::FOUND;
use crate::capabilities::Capabilities;
use crate::{Adapter, AdapterKind, AdapterLimits, Feature, Features, Request};

/// Held while a device is made or dropped, since doing that from several threads has crashed drivers. On GL it is held
/// for every call: all devices share one context there, and wgpu panics if it has to wait six seconds for it.
pub static DRIVER: ReentrantMutex<()> = ReentrantMutex::new(());

pub struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// The adapter, with the features and limits that the device was opened with.
    pub adapter: Adapter,
    is_gl: bool,
    /// The first error that no call was waiting for. Nothing computed after it can be trusted.
    fault: Arc<OnceLock<String>>,
    waited_nanoseconds: AtomicU64,
}

impl Context {
    pub fn open(request: &Request) -> Result<Self> {
        let _driver = DRIVER.lock();
        let Some((description, adapter)) = FOUND.get(request.adapter) else {
            let reason = match FOUND.len() {
                0 => "a GPU was asked for, but wgpu found no adapter".into(),
                count => format!("there is no adapter {}: wgpu found {count}, numbered from 0", request.adapter),
            };
            return Err(Error::NoDevice { reason });
        };
        let wanted = Feature::ALL.iter().filter(|feature| !request.disabled.contains(feature));
        let wanted = wanted.fold(wgpu::Features::empty(), |flags, feature| flags | feature.flag());
        let mut limits = request.limits.within(adapter.limits());
        limits.max_buffer_size = limits.max_buffer_size.min(request.buffer_bytes.unwrap_or(u64::MAX));
        let binding_bytes = limits.max_buffer_size.min(request.binding_bytes.unwrap_or(u64::MAX));
        limits.max_storage_buffer_binding_size = limits.max_storage_buffer_binding_size.min(binding_bytes);

        let descriptor = wgpu::DeviceDescriptor {
            label: Some("singlet"),
            required_features: adapter.features() & wanted,
            required_limits: limits,
            // SAFETY: this admits only cooperative matrices, which no shader can use unless the gate allows it.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| {
            Error::NoDevice { reason: format!("\"{}\" cannot be opened: {error}", description.name) }
        })?;

        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(error.to_string())));
        device.set_device_lost_callback(move |reason, message| {
            _ = on_loss.set(format!("the device was lost ({reason:?}) {message}"))
        });

        let (features, limits) = (Features::of(device.features()), AdapterLimits::of(&device.limits()));
        Ok(Self {
            device,
            queue,
            adapter: Adapter { features, limits, ..description.clone() },
            is_gl: adapter.get_info().backend == wgpu::Backend::Gl,
            fault,
            waited_nanoseconds: AtomicU64::new(0),
        })
    }

    pub fn capabilities(&self) -> Capabilities {
        let Adapter { features, limits, kind, .. } = self.adapter;
        Capabilities { features, limits, is_software: kind == AdapterKind::Software }
    }

    /// To be held around any call to wgpu.
    pub fn enter(&self) -> Option<ReentrantMutexGuard<'static, ()>> {
        self.is_gl.then(|| DRIVER.lock())
    }

    pub fn error(&self, reason: impl ToString) -> Error {
        Error::Driver { device: self.adapter.name.clone(), reason: reason.to_string() }
    }

    /// Fails if the device has.
    pub fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(self.error(fault)))
    }

    /// Runs `create`, and returns an error that it raises instead of letting it spoil the device.
    pub fn attempt<T>(&self, create: impl FnOnce(&wgpu::Device) -> T) -> Result<T, wgpu::Error> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let scopes = [Internal, OutOfMemory, Validation].map(|filter| self.device.push_error_scope(filter));
        let created = create(&self.device);
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        errors.into_iter().next().map_or(Ok(created), Err)
    }

    /// Waits for one submission, or for all.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let start = Instant::now();
        let poll = || self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        let outcome = catch_unwind(AssertUnwindSafe(poll));
        self.waited_nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        self.check()?;
        outcome
            .map_err(|_| self.error("the driver failed while Singlet waited for it"))?
            .map_err(|error| self.error(error))?;
        Ok(())
    }

    pub fn waited_seconds(&self) -> f64 {
        self.waited_nanoseconds.load(Ordering::Relaxed) as f64 * 1e-9
    }
}
