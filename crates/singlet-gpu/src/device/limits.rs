//! The limits of an adapter, and the lower ones that a device can be opened with.

use std::str::FromStr;

use serde::Serialize;
use singlet_ir::Error;

/// The limits that matter to compute kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AdapterLimits {
    /// The largest buffer.
    pub buffer_bytes: u64,
    /// The most of a buffer that one binding can show.
    pub binding_bytes: u64,
    /// What the start of a binding must be a multiple of.
    pub binding_alignment: u32,
    /// Storage buffers in one kernel.
    pub bindings: u32,
    /// Invocations in one workgroup.
    pub workgroup_invocations: u32,
    /// Memory shared by one workgroup.
    pub workgroup_bytes: u32,
    /// Workgroups along one axis of a dispatch.
    pub workgroups_per_axis: u32,
}

/// The limits that a device is opened with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LimitSet {
    /// The adapter's own.
    #[default]
    Adapter,
    /// wgpu's defaults, which are WebGPU's.
    Default,
    /// wgpu's limits for old and small devices.
    Downlevel,
}

impl AdapterLimits {
    pub(crate) fn of(limits: &wgpu::Limits) -> Self {
        Self {
            buffer_bytes: limits.max_buffer_size,
            binding_bytes: limits.max_storage_buffer_binding_size,
            binding_alignment: limits.min_storage_buffer_offset_alignment,
            bindings: limits.max_storage_buffers_per_shader_stage,
            workgroup_invocations: limits
                .max_compute_invocations_per_workgroup
                .min(limits.max_compute_workgroup_size_x),
            workgroup_bytes: limits.max_compute_workgroup_storage_size,
            workgroups_per_axis: limits.max_compute_workgroups_per_dimension,
        }
    }
}

impl LimitSet {
    pub(crate) fn within(self, adapter: wgpu::Limits) -> wgpu::Limits {
        match self {
            Self::Adapter => adapter,
            Self::Default => wgpu::Limits::defaults().or_worse_values_from(&adapter),
            Self::Downlevel => wgpu::Limits::downlevel_defaults().or_worse_values_from(&adapter),
        }
    }
}

impl FromStr for LimitSet {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.trim().to_ascii_lowercase().as_str() {
            "adapter" => Ok(Self::Adapter),
            "default" => Ok(Self::Default),
            "downlevel" => Ok(Self::Downlevel),
            _ => Err(Error::Setting {
                name: "set of limits",
                value: name.into(),
                expected: "adapter, default or downlevel".into(),
            }),
        }
    }
}
