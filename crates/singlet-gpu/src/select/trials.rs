//! Drivers miscompile, so each variant is compared with the CPU before it is first relied on.
//!
//! The trial is a fixed kernel on small whole numbers, and not the one at hand: its answer is exact, so no rounding can
//! condemn a variant that is right.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use singlet_cpu::Cpu;
use singlet_ir::{DType, Result};
use singlet_plan::{Backend, Family, Prepared};

use crate::device::disk_cache::fingerprint;
use crate::select::compiler::Compiler;
use crate::select::registry::Registry;
use crate::select::sample::{Numbers, SampleProblem};
use crate::select::variants::{VARIANTS, Variant};

const AGREES: &[u8] = b"agrees";
const DISAGREES: &[u8] = b"disagrees";

/// For each variant, whether it passed, once that is known. A thread that needs a verdict waits while it is reached.
pub struct Verdicts(FxHashMap<&'static str, Mutex<Option<bool>>>);

impl Verdicts {
    /// Without trials every variant is trusted, and no verdict is saved.
    pub fn new(runs_trials: bool) -> Self {
        Self(VARIANTS.iter().map(|variant| (variant.name, Mutex::new((!runs_trials).then_some(true)))).collect())
    }

    /// Whether `variant`, which is of this family, passes its trial. One that does not is set aside.
    pub fn trusts(
        &self,
        compiler: &Compiler<'_>,
        registry: &Registry,
        variant: &Variant,
        family: Family,
    ) -> Result<bool> {
        let mut verdict = self.0[variant.name].lock();
        if let Some(has_passed) = *verdict {
            return Ok(has_passed);
        }
        let fault = fault_of(compiler, variant, family)?;
        if let Some(fault) = &fault {
            tracing::warn!("the kernel {} is set aside on \"{}\": {fault}", variant.name, compiler.backend.name());
            registry.set_aside(variant, fault);
        }
        Ok(*verdict.insert(fault.is_none()))
    }
}

/// Runs the variant's trial, unless its verdict is cached, and says what is wrong with it.
fn fault_of(compiler: &Compiler<'_>, variant: &Variant, family: Family) -> Result<Option<String>> {
    let can_run = |sample: &SampleProblem| variant.obstacle(&sample.kernel, &compiler.context.target).is_none();
    let mut samples = [DType::F32, DType::F16].into_iter().map(|dtype| SampleProblem::ragged(family, dtype));
    // Only limits that were lowered on purpose leave no room for a trial.
    let Some(sample) = samples.find(can_run).filter(|sample| sample.fits(compiler.backend)) else { return Ok(None) };

    let version = fingerprint((compiler.write(variant, &sample.kernel).text, singlet_shaders::MATH));
    let entry = format!("verdict-{}-{version:016x}", variant.name);
    let agrees = match compiler.disk.read(&entry) {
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

fn agrees_with_cpu(gpu: &dyn Backend, sample: &SampleProblem, prepared: &Prepared) -> Result<bool> {
    let cpu = Cpu::new();
    let reference = cpu.prepare(&sample.kernel)?.expect("the CPU runs every kernel");
    let expected = sample.run(&cpu, &reference, Numbers::Whole, 0)?.result;
    Ok(sample.run(gpu, prepared, Numbers::Whole, 0)?.result == expected)
}
