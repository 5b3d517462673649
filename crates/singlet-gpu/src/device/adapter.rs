//! Finds the machine's adapters.

use std::fmt;
use std::sync::LazyLock;

use serde::Serialize;
use singlet_ir::{DType, Features};

use crate::AdapterLimits;
use crate::device::opening::{find_adapters, flag_of, offered_features};
use crate::device::target::{MATRIX_FEATURES, target_of};

/// A GPU, or a software driver that stands in for one, as wgpu reaches it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Adapter {
    /// Its place in the list of adapters, which is sorted with the best first. On an application's own
    /// device it is 0.
    pub index: usize,
    /// The name that its driver gives.
    pub name: String,
    /// `"vulkan"`, `"metal"`, `"dx12"` or `"gl"`.
    pub backend: String,
    /// The driver's name and version.
    pub driver: String,
    /// What sort of processor it is.
    pub kind: AdapterKind,
    /// The optional features that it has.
    pub features: Features,
    /// How large a kernel and its buffers can be.
    pub limits: AdapterLimits,
    /// Its cooperative matrices are the registry's choice for products of f16, unless they are hidden.
    #[serde(skip)]
    pub(crate) prefers_matrices: bool,
}

/// The sorts of adapter, from the usually fastest to the slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AdapterKind {
    /// A card with its own memory.
    Discrete,
    /// A GPU that shares the CPU's memory.
    Integrated,
    /// A GPU that a hypervisor passes on.
    Virtual,
    /// The driver does not say.
    Other,
    /// A driver that runs shaders on the CPU.
    Software,
}

/// How a dtype runs on an adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Support {
    /// In the adapter's own arithmetic. For f64 that leaves out functions such as `exp`, which run on the CPU. For f16
    /// it means matrix products on tensor cores or their kin.
    Native,
    /// On the adapter, stored in two bytes and computed in f32.
    Emulated,
    /// On the CPU, as a counted fallback.
    Cpu,
}

impl Adapter {
    /// How tensors of `dtype` run here.
    pub fn support(&self, dtype: DType) -> Support {
        match dtype {
            DType::F64 if !self.features.f64 => Support::Cpu,
            DType::F16
                if self.prefers_matrices && MATRIX_FEATURES.iter().all(|&feature| self.features.has(feature)) =>
            {
                Support::Native
            }
            DType::F16 | DType::BF16 => Support::Emulated,
            _ => Support::Native,
        }
    }
}

/// The adapters that can run compute shaders, the best first. `WGPU_BACKEND` narrows the search.
pub fn adapters() -> Vec<Adapter> {
    FOUND.iter().map(|(description, _)| description.clone()).collect()
}

/// Found once and never dropped: drivers have crashed when loaded from several threads, or unloaded at exit.
pub(crate) static FOUND: LazyLock<Vec<(Adapter, wgpu::Adapter)>> = LazyLock::new(|| {
    let mut found = find_adapters();
    found.retain(|adapter| adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS));
    found.sort_by_key(|adapter| {
        let info = adapter.get_info();
        (kind_of(&info), info.backend == wgpu::Backend::Gl)
    });
    found
        .into_iter()
        .enumerate()
        .map(|(index, adapter)| {
            let core = adapter.as_core().expect("wgpu is built with native backends only");
            (describe(index, &core, offered_features(&adapter), &adapter.limits()), adapter)
        })
        .collect()
});

/// The adapter, as far as these features and limits let it be used.
pub(crate) fn describe(
    index: usize,
    adapter: &wgpu::wgc::instance::Adapter,
    features: wgpu::Features,
    limits: &wgpu::Limits,
) -> Adapter {
    let info = adapter.get_info();
    let (features, limits) =
        (Features::those(|feature| features.contains(flag_of(feature))), AdapterLimits::of(limits));
    let target = target_of(adapter, features, limits);
    Adapter {
        index,
        kind: kind_of(&info),
        backend: info.backend.to_str().into(),
        driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
        name: info.name,
        features,
        limits,
        prefers_matrices: target.is_hardware() && !target.matrix_shapes.is_empty(),
    }
}

fn kind_of(info: &wgpu::AdapterInfo) -> AdapterKind {
    match info.device_type {
        wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
        wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
        wgpu::DeviceType::VirtualGpu => AdapterKind::Virtual,
        wgpu::DeviceType::Other => AdapterKind::Other,
        wgpu::DeviceType::Cpu => AdapterKind::Software,
    }
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Emulated => "emulated",
            Self::Cpu => "on the CPU",
        })
    }
}
