//! Drivers miscompile, so each variant is compared with the CPU before it is first relied on.
//!
//! The trial is a fixed kernel on small whole numbers, and not the one at hand: its answer is exact, so no rounding can
//! condemn a variant that is right.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use singlet_cpu::Cpu;
use singlet_ir::{DType, Result};
use singlet_plan::{Backend, Family, Prepared};

use crate::Gpu;
use crate::disk_cache::fingerprint;
use crate::exercise::{Exercise, Numbers};
use crate::variants::{VARIANTS, Variant};

const AGREES: &[u8] = b"agrees";
const DISAGREES: &[u8] = b"disagrees";

/// For each variant, whether it passed, once that is known. A thread that needs a verdict waits while it is reached.
pub struct Verdicts(FxHashMap<&'static str, Mutex<Option<bool>>>);

impl Verdicts {
    pub fn new() -> Self {
        Self(VARIANTS.iter().map(|variant| (variant.name, Mutex::default())).collect())
    }
}

impl Gpu {
    /// Whether `variant`, which is of this family, passes its trial. One that does not is set aside.
    pub(crate) fn trusts(&self, variant: &Variant, family: Family) -> Result<bool> {
        let open = self.open_parts();
        let mut verdict = open.verdicts.0[variant.name].lock();
        if let Some(has_passed) = *verdict {
            return Ok(has_passed);
        }
        let fault = self.fault_of(variant, family)?;
        if let Some(fault) = &fault {
            tracing::warn!("the kernel {} is set aside on \"{}\": {fault}", variant.name, self.name());
            open.registry.set_aside(variant, fault);
        }
        Ok(*verdict.insert(fault.is_none()))
    }

    fn fault_of(&self, variant: &Variant, family: Family) -> Result<Option<String>> {
        let open = self.open_parts();
        let can_run = |exercise: &Exercise| variant.obstacle(&exercise.kernel, &open.context.capabilities()).is_none();
        let mut exercises = [DType::F32, DType::F16].into_iter().map(|dtype| Exercise::ragged(family, dtype));
        // Only limits that were lowered on purpose leave no room for a trial.
        let Some(exercise) = exercises.find(can_run).filter(|exercise| exercise.fits(self)) else { return Ok(None) };

        let version = fingerprint((open.write(variant, &exercise.kernel).text, singlet_shaders::MATH));
        let entry = format!("verdict-{}-{version:016x}", variant.name);
        let agrees = match open.disk.read(&entry) {
            Some(verdict) => verdict == AGREES,
            // A refusal to compile is not cached: it is quick to meet again, and may have had a passing cause.
            None => match open.compile(variant, &exercise.kernel)? {
                Err(reason) => return Ok(Some(format!("it does not compile: {reason}"))),
                Ok(prepared) => {
                    let agrees = self.agrees_with_cpu(&exercise, &prepared.into())?;
                    open.disk.write(&entry, if agrees { AGREES } else { DISAGREES });
                    agrees
                }
            },
        };
        Ok((!agrees).then(|| "its results differ from the CPU's".into()))
    }

    fn agrees_with_cpu(&self, exercise: &Exercise, prepared: &Prepared) -> Result<bool> {
        let cpu = Cpu::new();
        let reference = cpu.prepare(&exercise.kernel)?.expect("the CPU runs every kernel");
        let expected = exercise.run(&cpu, &reference, Numbers::Whole, 0)?.result;
        Ok(exercise.run(self, prepared, Numbers::Whole, 0)?.result == expected)
    }
}
