//! Drivers miscompile, so each path through a variant is compared with the CPU before it is first relied on.
//!
//! The trial is a fixed kernel on small whole numbers, and not the one at hand: its answer is exact or nearly so, and no
//! rounding can condemn a variant that is right.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use singlet_cpu::Cpu;
use singlet_ir::{DType, Result};
use singlet_plan::{Backend, Kernel, Prepared};

use crate::device::disk_cache::fingerprint;
use crate::select::compiler::Compiler;
use crate::select::path::Path;
use crate::select::registry::Registry;
use crate::select::sample::{Numbers, SampleProblem};
use crate::select::variants::{VARIANTS, Variant};

const AGREES: &[u8] = b"agrees";
const DISAGREES: &[u8] = b"disagrees";

/// Whether a trial passed, once that is known. A thread that needs it waits while it is reached.
type Verdict = Arc<Mutex<Option<bool>>>;

/// `None` if every variant is trusted without a trial.
pub struct Verdicts(Option<Mutex<FxHashMap<(&'static str, Path), Verdict>>>);

/// One path through one variant.
#[derive(Clone, Copy)]
pub struct Trial {
    variant: &'static Variant,
    path: Path,
}

impl Verdicts {
    pub fn new(runs_trials: bool) -> Self {
        Self(runs_trials.then(Mutex::default))
    }

    /// Whether `variant` passes the trial of the path that `kernel` takes. One that fails any is set aside altogether.
    pub fn trusts(
        &self,
        compiler: &Compiler<'_>,
        registry: &Registry,
        variant: &'static Variant,
        kernel: &Kernel,
    ) -> Result<bool> {
        let Some(verdicts) = &self.0 else { return Ok(true) };
        let path = variant.path(kernel);
        let verdict = verdicts.lock().entry((variant.name, path)).or_default().clone();
        let mut verdict = verdict.lock();
        if verdict.is_none() && !registry.has_set_aside(variant) {
            let fault = Trial { variant, path }.fault(compiler, true)?;
            if let Some(fault) = &fault {
                tracing::warn!("the kernel {} is set aside on \"{}\": {fault}", variant.name, compiler.backend.name());
                registry.set_aside(variant, fault);
            }
            *verdict = Some(fault.is_none());
        }
        Ok(*verdict == Some(true) && !registry.has_set_aside(variant))
    }
}

impl Trial {
    /// Trials that between them cover the variants which the registry may pick on this device.
    pub(crate) fn covering(registry: &Registry) -> Vec<Self> {
        let mut trials: Vec<Self> = Vec::new();
        for sample in Path::covering().into_iter().map(SampleProblem::of) {
            for variant in VARIANTS.iter().filter(|variant| registry.may_pick(variant, &sample.kernel)) {
                let path = variant.path(&sample.kernel);
                if !trials.iter().any(|trial| (trial.variant.name, trial.path) == (variant.name, path)) {
                    trials.push(Self { variant, path });
                }
            }
        }
        trials.sort_by_key(|trial| trial.variant.name);
        trials
    }

    /// The variant's name, and a few words on the path.
    pub fn name(&self) -> String {
        format!("{} ({})", self.variant.name, self.path.kind)
    }

    /// The dtype that it works on.
    pub fn dtype(&self) -> DType {
        self.path.dtype
    }

    /// Runs the trial, unless it `uses_cache` and that has a verdict, and says what is wrong with the variant.
    pub(crate) fn fault(self, compiler: &Compiler<'_>, uses_cache: bool) -> Result<Option<String>> {
        let (variant, sample) = (self.variant, SampleProblem::of(self.path));
        // Only limits that were lowered on purpose leave no room for a trial.
        if variant.obstacle(&sample.kernel, &compiler.context.target).is_some() || !sample.fits(compiler.backend) {
            return Ok(None);
        }
        let version = fingerprint((compiler.write(variant, &sample.kernel).text, singlet_shaders::MATH));
        let entry = format!("verdict-{}-{version:016x}", variant.name);
        let agrees = match compiler.disk.read(&entry).filter(|_| uses_cache) {
            Some(verdict) => verdict == AGREES,
            // A refusal to compile is not cached: it is quick to meet again, and may have had a passing cause.
            None => match compiler.compile(variant, &sample.kernel)? {
                Err(reason) => return Ok(Some(format!("it does not compile: {reason}"))),
                Ok(prepared) => {
                    let agrees = agrees_with_cpu(compiler.backend, &sample, &prepared.into())?;
                    compiler.disk.write(&entry, if agrees { AGREES } else { DISAGREES });
                    agrees
                }
            },
        };
        Ok((!agrees).then(|| "its results differ from the CPU's".into()))
    }
}

fn agrees_with_cpu(gpu: &dyn Backend, sample: &SampleProblem, prepared: &Prepared) -> Result<bool> {
    let cpu = Cpu::new();
    let reference = cpu.prepare(&sample.kernel)?.expect("the CPU runs every kernel");
    let expected = sample.run(&cpu, &reference, Numbers::Whole, 0)?.results;
    Ok(sample.agree(&sample.run(gpu, prepared, Numbers::Whole, 0)?.results, &expected))
}
