use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use singlet_cpu::Cpu;
use singlet_gpu::{Gpu, Request, wgpu};
use singlet_plan::{Profiler, Settings};

use crate::distributed::adapter_of_this_rank;
use crate::{AdapterKind, Card, Device, Error, Fallback, Feature, LimitSet, Result, adapters};

pub const CPU_WAS_ASKED: &str = "the CPU was asked for";

/// Below this a buffer cannot hold a dispatch's uniforms.
const MIN_LIMIT: u64 = 4096;

/// Which device to open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// The best hardware GPU, else the CPU, which is faster than any software adapter.
    #[default]
    Auto,
    /// The CPU backend.
    Cpu,
    /// The best adapter, software ones included.
    Gpu,
    /// The adapter with this index among [`adapters`].
    Adapter(usize),
}

/// A number of bytes, which parses from text such as `2GiB` or `500MB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

/// How to open a [`Device`]. Each option takes effect, or [`open`](Self::open) fails with the cause.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    selection: Selection,
    request: Request,
    memory_limit: Option<ByteSize>,
    fallback: Fallback,
    is_unfused: bool,
    profile: Option<PathBuf>,
    pub(super) traces_non_finite: bool,
}

impl DeviceOptions {
    /// The defaults, whatever the environment says.
    pub fn new() -> Self {
        Self::default()
    }

    /// The defaults, changed by `SINGLET_DEVICE`, `SINGLET_DISABLE`, `SINGLET_LIMITS`, `SINGLET_MEMORY_LIMIT`,
    /// `SINGLET_FALLBACK`, `SINGLET_EMIT_SHADERS`, `SINGLET_PROFILE`, `SINGLET_CACHE`, `SINGLET_AUTOTUNE`,
    /// `SINGLET_DEBUG_NAN`, `SINGLET_PLAN_FOR` and `SINGLET_DRY_RUN`.
    pub fn from_env() -> Result<Self> {
        let features = |list: &str| list.split(',').filter(|name| !name.trim().is_empty()).map(str::parse).collect();
        let request = Request {
            disabled: variable("SINGLET_DISABLE", features)?.unwrap_or_default(),
            limits: variable("SINGLET_LIMITS", str::parse)?.unwrap_or_default(),
            emit_shaders: path_variable("SINGLET_EMIT_SHADERS"),
            cache: path_variable("SINGLET_CACHE"),
            autotune: variable("SINGLET_AUTOTUNE", switch)?,
            plan_for: variable("SINGLET_PLAN_FOR", str::parse)?,
            dry_run: variable("SINGLET_DRY_RUN", switch)?.unwrap_or(false),
            ..Request::default()
        };
        Ok(Self {
            selection: variable("SINGLET_DEVICE", str::parse)?.unwrap_or_default(),
            request,
            memory_limit: variable("SINGLET_MEMORY_LIMIT", str::parse)?,
            fallback: variable("SINGLET_FALLBACK", str::parse)?.unwrap_or_default(),
            is_unfused: false,
            profile: path_variable("SINGLET_PROFILE"),
            traces_non_finite: variable("SINGLET_DEBUG_NAN", switch)?.unwrap_or(false),
        })
    }

    /// Chooses the device.
    pub fn device(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Opens the adapter without `feature`, as if it lacked it.
    pub fn disable(mut self, feature: Feature) -> Self {
        self.request.disabled.push(feature);
        self
    }

    /// Opens the adapter with these limits.
    pub fn limits(mut self, limits: LimitSet) -> Self {
        self.request.limits = limits;
        self
    }

    /// Lowers the adapter's limits on the size of one binding and of one buffer, to no less than 4 KiB.
    #[doc(hidden)]
    pub fn size_limits(mut self, binding: ByteSize, buffer: ByteSize) -> Self {
        (self.request.binding_bytes, self.request.buffer_bytes) = (Some(binding.0), Some(buffer.0));
        self
    }

    /// Treats the device's memory as this large.
    pub fn memory_limit(self, limit: ByteSize) -> Self {
        Self { memory_limit: Some(limit), ..self }
    }

    /// Says what happens when an op has to run on the CPU.
    pub fn fallback(self, fallback: Fallback) -> Self {
        Self { fallback, ..self }
    }

    /// Writes every shader that is compiled to `folder`, as `.wgsl` and `.spv`.
    pub fn emit_shaders(mut self, folder: impl Into<PathBuf>) -> Self {
        self.request.emit_shaders = Some(folder.into());
        self
    }

    /// Writes a trace of the kernels, transfers, compilations and fallbacks to `file`, for Chrome or Perfetto to show.
    /// The device's [report](Device::report) then has the time of each kernel.
    pub fn profile(self, file: impl Into<PathBuf>) -> Self {
        Self { profile: Some(file.into()), ..self }
    }

    /// Keeps kernels' verdicts, tuning results and compiled pipelines in `folder`, not in the user's cache folder.
    pub fn cache(mut self, folder: impl Into<PathBuf>) -> Self {
        self.request.cache = Some(folder.into());
        self
    }

    /// Says whether to time matmul kernels and keep the fastest, which changes no result. By default that is done on
    /// hardware, and not on software adapters.
    pub fn autotune(mut self, is_on: bool) -> Self {
        self.request.autotune = Some(is_on);
        self
    }

    /// With `true`, a NaN or an infinity is an error when it is read or meets a backward pass, and the error names the
    /// op that it came from. Each op is then run and read back on its own, which is slow.
    pub fn debug_nan(self, is_on: bool) -> Self {
        Self { traces_non_finite: is_on, ..self }
    }

    /// Uses the schedule and the kernels that `card` would get, as far as the device can run them, and warns of what it
    /// cannot. The device is opened without the features that the card lacks.
    pub fn plan_for(mut self, card: Card) -> Self {
        self.request.plan_for = Some(card);
        self
    }

    /// With `true`, the device plans, compiles and counts, but runs no kernel. Every value then reads as 0, and none can
    /// be saved.
    pub fn dry_run(mut self, is_on: bool) -> Self {
        self.request.dry_run = is_on;
        self
    }

    /// Whether these options ask for a [dry run](Self::dry_run).
    #[doc(hidden)]
    pub fn is_dry_run(&self) -> bool {
        self.request.dry_run
    }

    /// Rewrites the WGSL of a variant or a family, to test what happens when a driver miscompiles it.
    #[doc(hidden)]
    pub fn patch_kernel(mut self, name: impl Into<String>, patch: fn(&str) -> String) -> Self {
        self.request.patches.push((name.into(), patch));
        self
    }

    /// Lowers the limit on workgroups along one axis of a dispatch, to test large dispatches with small tensors.
    #[doc(hidden)]
    pub fn dispatch_limit(mut self, workgroups: std::num::NonZeroU32) -> Self {
        self.request.workgroups_per_axis = Some(workgroups.get());
        self
    }

    /// Lowers the bound on the work in one submission, in multiply-adds, to test the splitting with small tensors.
    #[doc(hidden)]
    pub fn submission_limit(mut self, multiply_adds: usize) -> Self {
        self.request.max_effort = Some(multiply_adds);
        self
    }

    /// Takes something out of the GPU's registry: a variant (`"matmul-naive"`), a family (`"matmul"`) or a primitive
    /// op (`"tanh"`). Work that is then left without a kernel falls back to the CPU.
    #[doc(hidden)]
    pub fn without_kernel(mut self, name: impl Into<String>) -> Self {
        self.request.without.push(name.into());
        self
    }

    /// Leaves this variant as the only one of its family in the GPU's registry.
    #[doc(hidden)]
    pub fn only_kernel(mut self, name: impl Into<String>) -> Self {
        self.request.only.push(name.into());
        self
    }

    /// With `false`, gives each primitive op a kernel of its own. That is slow, and serves to test the fused results.
    #[doc(hidden)]
    pub fn fusion(self, fuse: bool) -> Self {
        Self { is_unfused: !fuse, ..self }
    }

    /// Opens the device.
    pub fn open(&self) -> Result<Device> {
        let (adapter, choice) = match self.selection {
            Selection::Cpu => (None, CPU_WAS_ASKED.into()),
            Selection::Gpu => (Some(0), "it is the best adapter".into()),
            Selection::Adapter(index) => (Some(index), format!("adapter {index} was asked for")),
            Selection::Auto => match adapters().first() {
                None => (None, "wgpu found no adapter".into()),
                Some(best) if best.kind == AdapterKind::Software => {
                    (None, format!("there is no hardware GPU, and the CPU backend is faster than \"{}\"", best.name))
                }
                Some(_) => (Some(0), "it is the best hardware GPU".into()),
            },
        };
        let is_any_gpu = adapter.is_some() && !matches!(self.selection, Selection::Adapter(_));
        let (adapter, choice) = is_any_gpu.then(adapter_of_this_rank).flatten().unwrap_or((adapter, choice));
        if adapter.is_none() && self.selection == Selection::Auto {
            tracing::info!("using the CPU: {choice}");
        }
        self.open_for(adapter.map(|adapter| Request { adapter, ..self.request.clone() }), choice)
    }

    /// Opens Singlet on a device that the application already has, so that tensors can be copied
    /// [from](crate::Tensor::from_buffer) and [to](crate::Tensor::copy_to_buffer) its buffers.
    ///
    /// Singlet uses those of the device's features and limits that these options leave, and does not touch its
    /// callbacks. It is an error if the options ask for the CPU, or for an adapter by its index.
    pub fn open_on(&self, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
        if !matches!(self.selection, Selection::Auto | Selection::Gpu) {
            let expected = "auto or gpu, since the application has chosen the device".into();
            return Err(Error::Setting { name: "device", value: self.selection.to_string(), expected });
        }
        let request = Request { borrowed: Some((device.clone(), queue.clone())), ..self.request.clone() };
        self.open_for(Some(request), "it is the application's".into())
    }

    fn open_for(&self, gpu: Option<Request>, choice: String) -> Result<Device> {
        let mut limits = self.request.binding_bytes.into_iter().chain(self.request.buffer_bytes);
        if let Some(limit) = limits.find(|&limit| limit < MIN_LIMIT) {
            let expected = format!("{MIN_LIMIT} bytes or more");
            return Err(Error::Setting { name: "size limit", value: limit.to_string(), expected });
        }
        let profiler = Arc::new(self.profile.as_deref().map(Profiler::tracing).transpose()?.unwrap_or_default());
        let gpu = gpu.map(|request| Gpu::open(&request, profiler.clone())).transpose()?;
        let device = Device::new(gpu, self, profiler, choice);
        self.warn_of_pretence(&device);
        Ok(device)
    }

    fn warn_of_pretence(&self, device: &Device) {
        match (self.request.plan_for, device.gpu()) {
            (Some(card), None) => tracing::warn!("the CPU follows the schedule for {card}, but cannot run its kernels"),
            (Some(card), Some(gpu)) if !gpu.shortfalls(card).is_empty() => {
                let (name, shortfalls) = (device.name(), gpu.shortfalls(card).join(", "));
                tracing::warn!("planning for {card}, but without what \"{name}\" lacks: {shortfalls}");
            }
            _ => {}
        }
        if self.request.dry_run {
            tracing::warn!("this is a dry run: no kernel runs, so its values mean nothing and no model is saved");
        }
    }

    /// The CPU backend, as the device itself.
    pub(super) fn cpu(&self) -> Cpu {
        self.request.plan_for.map_or_else(Cpu::new, |card| Cpu::with_target(card.target()))
    }

    pub(super) fn settings(&self) -> Settings {
        let memory_limit = self.memory_limit.map(|limit| usize::try_from(limit.0).unwrap_or(usize::MAX));
        Settings { fallback: self.fallback, memory_limit, fuse: !self.is_unfused, dry_run: self.request.dry_run }
    }
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn switch(text: &str) -> Result<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "on" | "1" | "true" => Ok(true),
        "off" | "0" | "false" => Ok(false),
        _ => Err(Error::Setting { name: "switch", value: text.into(), expected: "on or off".into() }),
    }
}

fn variable<T>(name: &'static str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    let text = std::env::var_os(name).filter(|text| !text.is_empty());
    text.map(|text| parse(&text.to_string_lossy())).transpose().map_err(|error| match error {
        Error::Setting { value, expected, .. } => Error::Setting { name, value, expected },
        other => other,
    })
}

impl FromStr for Selection {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            other => {
                other.strip_prefix("gpu:").and_then(|index| index.parse().ok()).map(Self::Adapter).ok_or_else(|| {
                    Error::Setting { name: "device", value: text.into(), expected: "auto, cpu, gpu or gpu:N".into() }
                })
            }
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Cpu => f.pad("cpu"),
            Self::Gpu => f.pad("gpu"),
            Self::Adapter(index) => f.pad(&format!("gpu:{index}")),
        }
    }
}

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let unit = unit.strip_suffix('b').unwrap_or(unit);
        let (prefix, base) = unit
            .strip_suffix('i')
            .filter(|prefix| !prefix.is_empty())
            .map_or((unit, 1000.0_f64), |prefix| (prefix, 1024.0));
        let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
        let bytes =
            number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * base.powi(power as i32));
        bytes.filter(|&bytes| bytes >= 1.0).map(|bytes| Self(bytes as u64)).ok_or_else(|| Error::Setting {
            name: "size",
            value: text.into(),
            expected: "a positive number with a unit, such as 2GiB or 500MB".into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_in_binary_and_decimal_units() {
        for (text, bytes) in [("2GiB", 2 << 30), ("1.5 mib", 3 << 19), ("500MB", 500_000_000), ("4096", 4096)] {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)));
        }
        for text in ["", "GiB", "-1GiB", "0", "2 apples", "2iB", "nan"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }
}
