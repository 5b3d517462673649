use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use singlet_ir::{DType, Error};

use crate::plan::Plan;
use crate::{KernelTime, Unsupported};

/// What happens when an op has no kernel on the device, and has to run on the CPU. It is counted in every case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fallback {
    /// It runs.
    Allow,
    /// It runs, with a warning the first time for each reason.
    #[default]
    Warn,
    /// It fails, before any of the work that was flushed with it has started.
    Deny,
}

impl FromStr for Fallback {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.trim().to_ascii_lowercase().as_str() {
            "allow" => Ok(Self::Allow),
            "warn" => Ok(Self::Warn),
            "deny" => Ok(Self::Deny),
            _ => Err(Error::Setting {
                name: "fallback policy",
                value: name.into(),
                expected: "allow, warn or deny".into(),
            }),
        }
    }
}

/// What a device has done since it was opened, counted as the work ran.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The device's name.
    pub device: String,
    /// Kernels run on the device.
    pub dispatches: u64,
    /// Barriers between them, at each of which a GPU finishes all that came before.
    pub barriers: u64,
    /// The stored arrays, primitives and composites in the graphs that were flushed. The host's time follows this.
    pub graph_entries: u64,
    /// Command buffers submitted to it.
    pub submissions: u64,
    /// Shaders compiled.
    pub pipelines: u64,
    /// Those of them that use f64.
    pub fp64_pipelines: u64,
    /// Graphs planned. A repeated step adds none.
    pub plans: u64,
    /// Buffers made on the device. A repeated step adds none.
    pub buffers: u64,
    /// Bind groups made. A repeated step adds none.
    pub bind_groups: u64,
    /// The most device memory held at once.
    pub peak_bytes: u64,
    /// The most that a backward pass found saved for it, parameters apart.
    pub peak_activation_bytes: u64,
    /// The sizes of the tensors that each dispatch read and wrote, summed.
    pub bytes_moved: u64,
    /// Floating-point operations in matrix products, convolutions and attention, by the dtype of their operands.
    pub matmul_flops: BTreeMap<DType, u64>,
    /// How often the host waited for the device.
    pub waits: u64,
    /// Time spent waiting for the device.
    pub wait_seconds: f64,
    /// What ran on the CPU for want of a kernel.
    pub fallbacks: Vec<FallbackCount>,
    /// The time of each kernel that is known to have ended, the costliest first. Empty unless a profile is written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<KernelTime>,
}

/// How often one op ran on the CPU for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FallbackCount {
    /// The op that had no kernel. The ops that were fused with it went along.
    pub op: &'static str,
    /// The dtype in which it had none.
    pub dtype: DType,
    /// Why.
    pub reason: String,
    /// How many times.
    pub count: u64,
    /// The bytes that crossed between the device and the host on its account.
    pub bytes: u64,
}

impl Report {
    pub(crate) fn add(&mut self, plan: &Plan, policy: Fallback) {
        self.dispatches += plan.cost.dispatches;
        self.barriers += plan.cost.barriers;
        self.graph_entries += plan.cost.graph_entries;
        self.bytes_moved += plan.cost.bytes_moved;
        for (&dtype, flops) in &plan.cost.matmul_flops {
            *self.matmul_flops.entry(dtype).or_default() += flops;
        }
        plan.fallbacks.iter().for_each(|(unsupported, bytes)| self.add_fallback(unsupported, *bytes, policy));
    }

    pub(crate) fn add_fallback(&mut self, unsupported: &Unsupported, bytes: usize, policy: Fallback) {
        let &Unsupported { op, dtype, ref reason } = unsupported;
        if policy == Fallback::Warn && self.fallbacks.iter().all(|known| known.reason != *reason) {
            tracing::warn!("`{op}` on {dtype} runs on the CPU instead of \"{}\": {reason}", self.device);
        }
        let known =
            self.fallbacks.iter().position(|known| (known.op, known.dtype, &known.reason) == (op, dtype, reason));
        let index = known.unwrap_or_else(|| {
            self.fallbacks.push(FallbackCount { op, dtype, reason: reason.clone(), count: 0, bytes: 0 });
            self.fallbacks.len() - 1
        });
        self.fallbacks[index].count += 1;
        self.fallbacks[index].bytes += bytes as u64;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        writeln!(f, "device       {}", self.device)?;
        writeln!(f, "dispatches   {}", self.dispatches)?;
        writeln!(f, "pipelines    {} ({} with FP64)", self.pipelines, self.fp64_pipelines)?;
        writeln!(f, "peak memory  {:.1} MiB", mebibytes(self.peak_bytes))?;
        for (dtype, &flops) in &self.matmul_flops {
            writeln!(f, "matmul       {:.2} GFLOP in {dtype}", flops as f64 / 1e9)?;
        }
        write!(f, "fallbacks    {}", if self.fallbacks.is_empty() { "none" } else { "these ran on the CPU:" })?;
        self.fallbacks.iter().try_for_each(|FallbackCount { op, dtype, reason, count, bytes }| {
            write!(f, "\n  `{op}` on {dtype}, {count} times, moving {:.1} MiB: {reason}", mebibytes(*bytes))
        })
    }
}
