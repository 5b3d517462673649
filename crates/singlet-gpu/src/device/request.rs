//! What a caller asks of the device that it opens.

use std::path::PathBuf;

use singlet_ir::{Card, Feature};

use crate::LimitSet;
use crate::device::opening::flag_of;

/// Asked for wherever the adapter has them. No shader depends on them.
const CONVENIENCES: wgpu::Features = wgpu::Features::TIMESTAMP_QUERY.union(wgpu::Features::PIPELINE_CACHE);

/// Which adapter to open, and how.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Its index among [`adapters`](crate::adapters).
    pub adapter: usize,
    /// An application's device, to work on instead.
    pub borrowed: Option<(wgpu::Device, wgpu::Queue)>,
    /// Features to open it without.
    pub disabled: Vec<Feature>,
    /// The limits to open it with.
    pub limits: LimitSet,
    /// A lower limit on the size of a binding.
    pub binding_bytes: Option<u64>,
    /// A lower limit on the size of a buffer.
    pub buffer_bytes: Option<u64>,
    /// A lower limit on the workgroups along one axis of a dispatch.
    pub workgroups_per_axis: Option<u32>,
    /// Another bound on the [`effort`](singlet_plan::Kernel::effort) of one submission.
    pub max_effort: Option<usize>,
    /// Variants, families and ops to take out of the registry.
    pub without: Vec<String>,
    /// Variants to leave as the only ones of their families.
    pub only: Vec<String>,
    /// A folder to write each compiled shader to.
    pub emit_shaders: Option<PathBuf>,
    /// Another folder than the user's for verdicts, tuning results and compiled pipelines.
    pub cache: Option<PathBuf>,
    /// Whether to time variants. By default that is done on hardware only.
    pub autotune: Option<bool>,
    /// A card whose schedule and kernels to use. The device is opened without the features that it lacks.
    pub plan_for: Option<Card>,
    /// Nothing will be run, so no variant is tried or timed.
    pub dry_run: bool,
    /// Changes to shaders.
    pub patches: Vec<Patch>,
}

/// The name of a variant or a family, and what is done to the WGSL of its shaders.
pub type Patch = (String, fn(&str) -> String);

impl Request {
    pub(super) fn features_among(&self, offered: wgpu::Features) -> wgpu::Features {
        let is_on_card = |feature: Feature| self.plan_for.is_none_or(|card| card.target().features.has(feature));
        let wanted = Feature::ALL.iter().filter(|&&feature| !self.disabled.contains(&feature) && is_on_card(feature));
        offered & wanted.fold(CONVENIENCES, |flags, &feature| flags | flag_of(feature))
    }

    pub(super) fn limits_within(&self, offered: wgpu::Limits) -> wgpu::Limits {
        let mut limits = self.limits.within(offered);
        limits.max_buffer_size = limits.max_buffer_size.min(self.buffer_bytes.unwrap_or(u64::MAX));
        let binding_bytes = limits.max_buffer_size.min(self.binding_bytes.unwrap_or(u64::MAX));
        limits.max_storage_buffer_binding_size = limits.max_storage_buffer_binding_size.min(binding_bytes);
        let workgroups = self.workgroups_per_axis.unwrap_or(u32::MAX);
        limits.max_compute_workgroups_per_dimension = limits.max_compute_workgroups_per_dimension.min(workgroups);
        limits
    }
}
