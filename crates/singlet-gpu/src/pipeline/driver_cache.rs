//! The driver's own cache of compiled shaders, kept on disk. Only Vulkan has one.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::device::context::Context;
use crate::device::disk_cache::DiskCache;

const ENTRY: &str = "pipelines";
/// The cache is saved whole, so that waits until compiling has taken this many times as long as the last save did.
const COMPILING_PER_SAVE: u32 = 10;

pub struct PipelineCache {
    pub raw: wgpu::PipelineCache,
    costs: Mutex<Costs>,
}

#[derive(Default)]
struct Costs {
    compiling_since_save: Duration,
    last_save: Duration,
}

impl PipelineCache {
    pub fn open(context: &Context, disk: &DiskCache) -> Option<Self> {
        if !context.device.features().contains(wgpu::Features::PIPELINE_CACHE) {
            return None;
        }
        let data = disk.read(ENTRY);
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data: data.as_deref(), fallback: true };
        // SAFETY: the checksum shows that these are the bytes that `get_data` gave, on this adapter and driver.
        let raw = context.attempt(|device| unsafe { device.create_pipeline_cache(&descriptor) }).ok()?;
        Some(Self { raw, costs: Mutex::default() })
    }

    pub fn note_compiled(&self, took: Duration) {
        self.costs.lock().compiling_since_save += took;
    }

    /// A device that lives in a static is never dropped, so saving cannot wait for the end.
    pub fn save_if_worthwhile(&self, disk: &DiskCache) {
        let mut costs = self.costs.lock();
        if costs.compiling_since_save > costs.last_save * COMPILING_PER_SAVE {
            let start = Instant::now();
            self.raw.get_data().inspect(|data| disk.write(ENTRY, data));
            *costs = Costs { compiling_since_save: Duration::ZERO, last_save: start.elapsed() };
        }
    }
}
