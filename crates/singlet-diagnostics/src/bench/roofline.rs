//! Sets each kernel family's time in a step against what the adapter can do at best.

use std::collections::BTreeMap;

use serde::Serialize;
use singlet::KernelTime;
use singlet_gpu::PeakRates;

/// The adapter's limits, and how near a step comes to them.
#[derive(Clone, Debug, Serialize)]
pub struct Roofline {
    /// The limits. The bare loop has as many dispatches as a step.
    #[serde(flatten)]
    pub ceilings: PeakRates,
    /// By the family's name.
    pub families: BTreeMap<&'static str, FamilyTime>,
}

/// One family's part in a step.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct FamilyTime {
    /// What its kernels took.
    pub seconds: f64,
    /// What they would take at the limit that binds each: that of arithmetic for a large product, or else of memory.
    pub seconds_at_limit: f64,
}

impl Roofline {
    /// `kernels` are those of one step.
    pub(super) fn new(ceilings: PeakRates, kernels: &[KernelTime]) -> Self {
        let mut families = BTreeMap::<_, FamilyTime>::new();
        for kernel in kernels {
            let (arithmetic, memory) =
                (kernel.flops as f64 / ceilings.flops_per_second, kernel.bytes as f64 / ceilings.bytes_per_second);
            let family = families.entry(kernel.family).or_default();
            family.seconds += kernel.seconds;
            family.seconds_at_limit += arithmetic.max(memory) * kernel.dispatches as f64;
        }
        Self { ceilings, families }
    }
}
