//! What a profile says of one kernel.

use serde::Serialize;
use singlet_ir::DType;

use crate::{Instruction, Kernel};

/// How many of a fused kernel's ops its description names.
const MAX_NAMED_OPS: usize = 6;

/// The time that the dispatches of one kernel took.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KernelTime {
    /// Its family, such as `"matmul"`, `"map"` or `"rows"`, or `"custom"` for a user's own. A kernel that
    /// does a whole composite has its name, such as `"sort"`.
    pub family: &'static str,
    /// The variant that ran it, or `"cpu"`, or the name of a user's own.
    pub variant: &'static str,
    /// The first few ops that were fused into it.
    pub ops: Vec<&'static str>,
    /// The dtype that it works on.
    pub dtype: DType,
    /// The sizes of the space that it walks: `[batch, m, n, k]` for a matrix product.
    pub shape: Vec<usize>,
    /// The floating-point operations of one dispatch, counted in matrix products only.
    pub flops: u64,
    /// The sizes of the tensors that one dispatch reads and writes.
    pub bytes: u64,
    /// How often it ran.
    pub dispatches: u64,
    /// The time of them all. Some drivers compile during the first.
    pub seconds: f64,
    /// The time of the median one.
    pub median_seconds: f64,
}

impl KernelTime {
    pub(crate) fn of(kernel: &Kernel, variant: &'static str) -> Self {
        let mut ops = Vec::new();
        for value in &kernel.program {
            let op = match value.instruction {
                Instruction::Map(function, _) => function.name(),
                Instruction::Reduce(reduction, _) => reduction.name(),
                _ => continue,
            };
            ops.extend((ops.len() < MAX_NAMED_OPS && !ops.contains(&op)).then_some(op));
        }
        Self {
            family: kernel.family.name(),
            ops,
            flops: kernel.flops() as u64,
            ..Self::custom(variant, kernel.headline().1, kernel.shape.to_vec(), kernel.bytes_moved())
        }
    }

    pub(crate) fn custom(variant: &'static str, dtype: DType, shape: Vec<usize>, bytes: usize) -> Self {
        let (family, ops, bytes) = ("custom", Vec::new(), bytes as u64);
        Self { family, variant, ops, dtype, shape, flops: 0, bytes, dispatches: 0, seconds: 0.0, median_seconds: 0.0 }
    }
}
