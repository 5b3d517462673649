//! What a device can do, as plain data.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use singlet_ir::Error;

/// All that the registry knows about a device. It is read from the opened device, so it leaves out what was hidden.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub features: Features,
    pub limits: AdapterLimits,
    /// Shaders run on the CPU, and like different kernels.
    pub is_software: bool,
    /// The fewest and the most invocations that a subgroup can have.
    pub subgroup_sizes: [usize; 2],
    /// Whether it multiplies f16 cooperative matrices into f32 ones, for each of [`MATRIX_SIZES`].
    pub matrix_sizes: [bool; 2],
    /// On Intel's Arc A770 they are reported to be slower than plain kernels.
    pub has_slow_matrices: bool,
}

/// The sides of the square cooperative matrices that WGSL has types for.
const MATRIX_SIZES: [u32; 2] = [8, 16];
/// What a shader with cooperative matrices needs.
pub const MATRIX_FEATURES: &[Feature] = &[Feature::Matrix, Feature::F16, Feature::Subgroups];
/// A PCI vendor.
const INTEL: u32 = 0x8086;

impl Capabilities {
    /// Those of a device that was opened on `adapter` with these features and limits.
    pub fn of(adapter: &wgpu::wgc::instance::Adapter, features: Features, limits: AdapterLimits) -> Self {
        use wgpu::CooperativeScalarType::{F16, F32};
        let (info, shapes) = (adapter.get_info(), adapter.cooperative_matrix_properties());
        let multiplies = |size: u32| {
            let sides = |shape: &wgpu::CooperativeMatrixProperties| [shape.m_size, shape.n_size, shape.k_size];
            shapes.iter().any(|shape| (sides(shape), shape.ab_type, shape.cr_type) == ([size; 3], F16, F32))
        };
        Self {
            features,
            limits,
            is_software: info.device_type == wgpu::DeviceType::Cpu,
            subgroup_sizes: [info.subgroup_min_size as usize, info.subgroup_max_size as usize],
            matrix_sizes: MATRIX_SIZES.map(multiplies),
            has_slow_matrices: info.vendor == INTEL,
        }
    }

    pub fn has_matrices_of(&self, size: usize) -> bool {
        MATRIX_SIZES.iter().zip(self.matrix_sizes).any(|(&side, has)| has && side as usize == size)
    }
}

/// Something that only some adapters offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// Double precision in shaders.
    F64,
    /// Half precision in shaders.
    F16,
    /// Operations across the invocations of a subgroup.
    Subgroups,
    /// Cooperative matrices: tensor cores and their kin.
    Matrix,
}

/// Which [`Feature`]s an adapter has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Features {
    /// See [`Feature::F64`].
    pub f64: bool,
    /// See [`Feature::F16`].
    pub f16: bool,
    /// See [`Feature::Subgroups`].
    pub subgroups: bool,
    /// See [`Feature::Matrix`].
    pub matrix: bool,
}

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

impl Feature {
    /// Every feature.
    pub const ALL: &[Self] = &[Self::F64, Self::F16, Self::Subgroups, Self::Matrix];

    pub(crate) fn flag(self) -> wgpu::Features {
        match self {
            Self::F64 => wgpu::Features::SHADER_F64,
            Self::F16 => wgpu::Features::SHADER_F16,
            Self::Subgroups => wgpu::Features::SUBGROUP,
            Self::Matrix => wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX,
        }
    }
}

impl Features {
    pub(crate) fn of(flags: wgpu::Features) -> Self {
        let has = |feature: Feature| flags.contains(feature.flag());
        Self {
            f64: has(Feature::F64),
            f16: has(Feature::F16),
            subgroups: has(Feature::Subgroups),
            matrix: has(Feature::Matrix),
        }
    }

    pub(crate) fn has_all(self, features: &[Feature]) -> bool {
        features.iter().all(|&feature| self.has(feature))
    }

    /// Whether `feature` is among them.
    pub fn has(self, feature: Feature) -> bool {
        match feature {
            Feature::F64 => self.f64,
            Feature::F16 => self.f16,
            Feature::Subgroups => self.subgroups,
            Feature::Matrix => self.matrix,
        }
    }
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

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F64 => "f64",
            Self::F16 => "f16",
            Self::Subgroups => "subgroups",
            Self::Matrix => "matrix",
        })
    }
}

impl FromStr for Feature {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|feature| feature.to_string().eq_ignore_ascii_case(name.trim()));
        found.copied().ok_or_else(|| Error::Setting {
            name: "feature",
            value: name.into(),
            expected: "f64, f16, subgroups or matrix".into(),
        })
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
