//! Finds, for each kernel of a plan, the best variant that works, and compiles them side by side.

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use singlet_cpu::map_in_parallel;
use singlet_ir::Result;
use singlet_plan::{Kernel, Prepared, Unsupported};

use crate::select::compiler::Compiler;
use crate::select::registry::Registry;
use crate::select::trials::Verdicts;
use crate::select::tuning::Tuner;
use crate::select::variants::Variant;

pub struct Selector {
    pub registry: Registry,
    verdicts: Verdicts,
    /// `None` if tuning is off.
    tuner: Option<Tuner>,
    /// The variants that have been warned of for not compiling.
    passed_over: Mutex<FxHashSet<&'static str>>,
}

impl Selector {
    pub fn new(registry: Registry, runs_trials: bool, tunes: bool) -> Self {
        Self {
            registry,
            verdicts: Verdicts::new(runs_trials),
            tuner: tunes.then(Tuner::default),
            passed_over: Mutex::default(),
        }
    }

    pub fn prepare_all(
        &self,
        compiler: &Compiler<'_>,
        kernels: &[&Kernel],
    ) -> Result<Vec<Result<Prepared, Unsupported>>> {
        // A model's layers repeat the same few kernels. They are ranked first, since tuning needs a quiet machine.
        let (mut places, mut ranked) = (FxHashMap::default(), Vec::new());
        for &kernel in kernels {
            if *places.entry(kernel).or_insert(ranked.len()) == ranked.len() {
                let mut candidates = self.registry.candidates(kernel);
                if let (Some(tuner), Ok(candidates)) = (&self.tuner, &mut candidates) {
                    let trusts = |variant| self.verdicts.trusts(compiler, &self.registry, variant, kernel);
                    tuner.tune(compiler, kernel, candidates, trusts)?;
                }
                ranked.push((kernel, candidates));
            }
        }
        let picked = map_in_parallel(&ranked, |(kernel, candidates)| match candidates {
            Ok(candidates) => self.first_that_works(compiler, kernel, candidates),
            Err(unsupported) => Ok(Err(unsupported.clone())),
        });
        let picked = picked.collect::<Result<Vec<_>>>()?;
        compiler.gate.save(compiler.disk);
        Ok(kernels.iter().map(|kernel| picked[places[kernel]].clone()).collect())
    }

    fn first_that_works(
        &self,
        compiler: &Compiler<'_>,
        kernel: &Kernel,
        candidates: &[&'static Variant],
    ) -> Result<Result<Prepared, Unsupported>> {
        for variant in candidates {
            if !self.verdicts.trusts(compiler, &self.registry, variant, kernel)? {
                continue;
            }
            match compiler.compile(variant, kernel)? {
                Ok(compiled) => return Ok(Ok(compiled.into())),
                Err(reason) if self.passed_over.lock().insert(variant.name) => {
                    tracing::warn!("the kernel {} is passed over: {reason}", variant.name);
                }
                Err(_) => {}
            }
        }
        let (op, dtype) = kernel.headline();
        Ok(Err(Unsupported { op, dtype, reason: "none of its kernels works on this driver".into() }))
    }
}
