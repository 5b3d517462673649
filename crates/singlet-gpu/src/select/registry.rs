//! Decides which variant runs a kernel on a device, or why none can.

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use singlet_ir::{Arithmetic, DType, Error, Pointwise, Reduction, Result, Target};
use singlet_plan::{Instruction, Kernel, Unsupported};

use crate::select::variants::{VARIANTS, Variant};

/// What the registry makes of one kernel.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The variant picked, or why the kernel goes to the CPU.
    pub variant: Result<&'static str, Unsupported>,
    /// The other variants of its family.
    pub passed_over: Vec<PassedOver>,
}

/// A kernel variant that was not picked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PassedOver {
    /// Its name.
    pub kernel: &'static str,
    /// Why not.
    pub reason: String,
}

/// The name of every variant, whatever the device.
pub fn variant_names() -> impl Iterator<Item = &'static str> {
    VARIANTS.iter().map(|variant| variant.name)
}

/// The table of [`VARIANTS`] and the math library, as one device sees them.
pub struct Registry {
    target: Target,
    /// Names of variants, families and ops.
    removed: FxHashSet<String>,
    /// Variants that failed their trial, and how.
    faults: Mutex<FxHashMap<&'static str, String>>,
}

impl Registry {
    pub fn new(target: Target, without: &[String], only: &[String]) -> Result<Self> {
        let unknown = |name: &String, others: &str| {
            let expected = format!("{others}one of {}", variant_names().collect::<Vec<_>>().join(", "));
            Error::Setting { name: "kernel", value: name.clone(), expected }
        };
        let ops = || Pointwise::ALL.iter().map(|op| op.name()).chain(Reduction::ALL.iter().map(|op| op.name()));
        let names = || VARIANTS.iter().flat_map(|variant| [variant.name, variant.family()]).chain(ops());
        if let Some(name) = without.iter().find(|name| names().all(|known| known != *name)) {
            return Err(unknown(name, "a primitive op, a family of kernels, or "));
        }
        let mut removed: FxHashSet<String> = without.iter().cloned().collect();
        for name in only {
            let kept = VARIANTS.iter().find(|variant| variant.name == name).ok_or_else(|| unknown(name, ""))?;
            let rivals = VARIANTS.iter().filter(|variant| variant.family() == kept.family());
            removed.extend(rivals.map(|variant| variant.name.to_owned()).filter(|rival| !only.contains(rival)));
        }
        Ok(Self { target, removed, faults: Mutex::default() })
    }

    pub fn set_aside(&self, variant: &Variant, fault: &str) {
        self.faults.lock().insert(variant.name, format!("it was set aside: {fault}"));
    }

    pub fn has_set_aside(&self, variant: &Variant) -> bool {
        self.faults.lock().contains_key(variant.name)
    }

    /// Whether some kernel like this one, of whatever size, could get `variant` on this device, if that works.
    pub fn may_pick(&self, variant: &Variant, kernel: &Kernel) -> bool {
        let is_able = |variant: &Variant| !self.is_removed(variant) && variant.obstacle(kernel, &self.target).is_none();
        let suits = |variant: &Variant| variant.misfit_of_device(kernel, &self.target).is_none();
        let has_no_rival = || !family(kernel).any(|other| is_able(other) && suits(other));
        variant.family() == kernel.family.name()
            && self.check_program(kernel).is_ok()
            && is_able(variant)
            && (suits(variant) || has_no_rival())
    }

    /// The variants that are able to run `kernel`, the best first.
    pub fn candidates(&self, kernel: &Kernel) -> Result<Vec<&'static Variant>, Unsupported> {
        self.check_program(kernel)?;
        let mut able: Vec<_> = family(kernel).filter(|variant| self.obstacle(variant, kernel).is_none()).collect();
        able.sort_by_key(|variant| variant.misfit(kernel, &self.target).is_some());
        if able.is_empty() {
            let mut remaining = family(kernel).filter(|variant| !self.is_removed(variant));
            let obstacle = remaining.find_map(|variant| self.obstacle(variant, kernel));
            let reason = obstacle.unwrap_or("its kernel was taken out of the registry".into());
            let (op, dtype) = kernel.headline();
            return Err(Unsupported { op, dtype, reason });
        }
        Ok(able)
    }

    pub fn explain(&self, kernel: &Kernel) -> Choice {
        let variant = self.candidates(kernel).map(|candidates| candidates[0].name);
        let others = family(kernel).filter(|other| variant != Ok(other.name)).map(|other| {
            let misfit = || other.misfit(kernel, &self.target).unwrap_or("an earlier variant suits as well").into();
            let reason = match &variant {
                Ok(_) => self.obstacle(other, kernel).unwrap_or_else(misfit),
                Err(unsupported) => unsupported.reason.clone(),
            };
            PassedOver { kernel: other.name, reason }
        });
        Choice { passed_over: others.collect(), variant }
    }

    /// Whether the device has the types, and the math library the functions, that the kernel uses.
    fn check_program(&self, kernel: &Kernel) -> Result<(), Unsupported> {
        let lacks_f64 = !self.target.features.f64 && kernel.has_f64();
        let no_f64 = |op| Unsupported { op, dtype: DType::F64, reason: "the adapter has no FP64".into() };
        for value in &kernel.program {
            let (op, function, argument) = match value.instruction {
                Instruction::Map(function, ref arguments) => {
                    (function.name(), function, arguments[arguments.len() - 1])
                }
                Instruction::Reduce(reduction, argument) => (reduction.name(), reduction.combiner(), argument),
                _ => continue,
            };
            let dtype = kernel.program[argument].dtype;
            if self.removed.contains(op) {
                return Err(Unsupported { op, dtype, reason: "its kernel was taken out of the registry".into() });
            }
            if !library_has(function, Arithmetic::of(dtype)) {
                let reason = format!("WGSL has no such function in {dtype}");
                return Err(if lacks_f64 { no_f64(op) } else { Unsupported { op, dtype, reason } });
            }
        }
        if lacks_f64 { Err(no_f64(kernel.headline().0)) } else { Ok(()) }
    }

    fn is_removed(&self, variant: &Variant) -> bool {
        self.removed.contains(variant.name) || self.removed.contains(variant.family())
    }

    fn obstacle(&self, variant: &Variant, kernel: &Kernel) -> Option<String> {
        if self.is_removed(variant) {
            return Some("it was taken out of the registry".into());
        }
        variant.obstacle(kernel, &self.target).or_else(|| self.faults.lock().get(variant.name).cloned())
    }
}

fn family(kernel: &Kernel) -> impl Iterator<Item = &'static Variant> {
    VARIANTS.iter().filter(|variant| variant.family() == kernel.family.name())
}

/// Whether a shader can compute `function` in this type. All but casts and selects call the math library to do so.
fn library_has(function: Pointwise, arithmetic: Arithmetic) -> bool {
    use Pointwise::*;
    match function {
        Cast | Select | Neg | Abs | Sign | Add | Sub | Mul | Div | Maximum | Minimum | Eq | Ne | Lt | Le => true,
        Random => arithmetic == Arithmetic::I32,
        _ => arithmetic == Arithmetic::F32,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_registry_knows_what_the_math_library_defines() {
        let library = [singlet_shaders::MATH, singlet_shaders::MATH_F64].concat();
        for &function in Pointwise::ALL {
            if matches!(function, Pointwise::Cast | Pointwise::Select) {
                continue;
            }
            for arithmetic in [Arithmetic::F32, Arithmetic::F64, Arithmetic::I32] {
                let name = format!("{}_{arithmetic}", function.name());
                assert_eq!(library_has(function, arithmetic), library.contains(&format!("fn {name}(")), "{name}");
            }
        }
    }
}
