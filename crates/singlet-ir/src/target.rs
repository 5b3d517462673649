//! All that the planner and the registry know of a device. Every choice is a rule over it, so a device repeats its bits.

use crate::{DType, Features};

/// A device as plain data. A test can fill one in for a card that is not there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// What runs the kernels.
    pub processor: Processor,
    /// The optional features that kernels may use.
    pub features: Features,
    /// What one kernel may ask for.
    pub limits: Limits,
    /// The fewest and the most invocations that a subgroup can have.
    pub subgroup_widths: [usize; 2],
    /// The `[m, n, k]` of each cooperative product of f16 matrices into an f32 one that WGSL can name.
    pub matrix_shapes: Vec<[usize; 3]>,
    /// How many workgroups of 256 invocations keep it busy: four for each compute unit.
    pub workgroups: usize,
    /// The 32-bit registers that an invocation can use before it spills.
    pub registers: usize,
}

/// The sorts of device that like different schedules and kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// Singlet's own CPU backend.
    Cpu,
    /// A driver that runs shaders on the CPU.
    Software,
    /// A GPU.
    Hardware,
}

/// What one kernel may ask for. The planner fuses and splits to stay within these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Buffers bound at once.
    pub bindings: usize,
    /// The bytes from the first that a kernel touches in a binding to the last.
    pub binding_bytes: usize,
    /// Multiply-adds, or other work that takes as long.
    pub work: usize,
    /// Entries that one scatter kernel walks.
    pub scatter_entries: usize,
    /// Invocations in one workgroup.
    pub workgroup_invocations: usize,
    /// Memory shared by one workgroup.
    pub workgroup_bytes: usize,
    /// Workgroups along one axis of a dispatch.
    pub workgroups_per_axis: usize,
}

impl Target {
    /// The host's processor. Its figures are the same on every machine, so that no result depends on the number of cores.
    pub fn cpu() -> Self {
        Self {
            processor: Processor::Cpu,
            features: Features { f64: true, ..Features::default() },
            limits: Limits::NONE,
            subgroup_widths: [1, 1],
            matrix_shapes: Vec::new(),
            workgroups: 128,
            registers: 64,
        }
    }

    /// Whether it is a GPU.
    pub fn is_hardware(&self) -> bool {
        self.processor == Processor::Hardware
    }

    /// Whether large products in `dtype` go to tensor cores or their kin. Those in bf16 are scaled into f16 for that.
    pub fn multiplies_matrices_of(&self, dtype: DType) -> bool {
        let Features { matrix, f16, subgroups, .. } = self.features;
        dtype.is_half() && self.is_hardware() && matrix && f16 && subgroups && !self.matrix_shapes.is_empty()
    }

    /// Its streaming multiprocessors, compute units or cores.
    pub fn compute_units(&self) -> usize {
        self.workgroups / 4
    }

    /// How many outputs a matrix product needs to keep it busy: the smallest tile, 32 by 32, for each workgroup.
    pub fn busy_outputs(&self) -> usize {
        self.workgroups * 32 * 32
    }
}

impl Limits {
    /// The limits of a backend that has none.
    pub const NONE: Self = Self {
        bindings: usize::MAX,
        binding_bytes: usize::MAX,
        work: usize::MAX,
        scatter_entries: usize::MAX,
        workgroup_invocations: usize::MAX,
        workgroup_bytes: usize::MAX,
        workgroups_per_axis: usize::MAX,
    };

    /// The most that Singlet asks of any GPU.
    pub const GPU: Self = Self {
        // More make shaders larger, and fusion no better.
        bindings: 16,
        binding_bytes: Self::usable(1 << 30),
        // A third of a second on a weak integrated GPU, well inside any watchdog.
        work: 1 << 34,
        // Keeps a scatter's loop well under llvmpipe's cap on iterations.
        scatter_entries: 1 << 14,
        ..Self::NONE
    };

    /// What a kernel can span of a binding of this size. Its range is widened at both ends, to multiples of up to 256.
    pub const fn usable(binding_bytes: usize) -> usize {
        (1 << binding_bytes.ilog2()) - 2 * 256
    }

    /// The lower of each.
    pub fn min(self, other: Self) -> Self {
        Self {
            bindings: self.bindings.min(other.bindings),
            binding_bytes: self.binding_bytes.min(other.binding_bytes),
            work: self.work.min(other.work),
            scatter_entries: self.scatter_entries.min(other.scatter_entries),
            workgroup_invocations: self.workgroup_invocations.min(other.workgroup_invocations),
            workgroup_bytes: self.workgroup_bytes.min(other.workgroup_bytes),
            workgroups_per_axis: self.workgroups_per_axis.min(other.workgroups_per_axis),
        }
    }
}
