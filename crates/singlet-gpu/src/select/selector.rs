//! Finds, for each kernel of a plan, the best variant that works, and compiles them side by side.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use singlet_ir::Result;
use singlet_plan::{Kernel, Prepared, Unsupported};

use crate::launch::compiled::Compiled;
use crate::select::compiler::Compiler;
use crate::select::registry::Registry;
use crate::select::trials::Verdicts;
use crate::select::tuning::Tuner;
use crate::select::variants::Variant;

/// Shader compilers recurse, and expect as much stack as a main thread has.
const COMPILER_STACK_BYTES: usize = 8 << 20;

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
                    let trusts =
                        |variant: &Variant| self.verdicts.trusts(compiler, &self.registry, variant, kernel.family);
                    tuner.tune(compiler, kernel, candidates, trusts)?;
                }
                ranked.push((kernel, candidates));
            }
        }
        let picked = in_parallel(&ranked, |(kernel, candidates)| match candidates {
            Ok(candidates) => self.first_that_works(compiler, kernel, candidates),
            Err(unsupported) => Ok(Err(unsupported.clone())),
        });
        let picked = picked.collect::<Result<Vec<_>>>()?;
        compiler.gate.save(compiler.disk);
        Ok(kernels.iter().map(|kernel| picked[places[kernel]].clone().map(Prepared::from)).collect())
    }

    fn first_that_works(
        &self,
        compiler: &Compiler<'_>,
        kernel: &Kernel,
        candidates: &[&Variant],
    ) -> Result<Result<Compiled, Unsupported>> {
        for variant in candidates {
            if !self.verdicts.trusts(compiler, &self.registry, variant, kernel.family)? {
                continue;
            }
            match compiler.compile(variant, kernel)? {
                Ok(compiled) => return Ok(Ok(compiled)),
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

/// Maps `items` on every core. It has threads of its own, since the caller holds the device's lock: in a pool, it could
/// be handed another task that wants that lock while it waits.
fn in_parallel<T: Sync, U: Send + Sync>(items: &[T], work: impl Fn(&T) -> U + Sync) -> impl Iterator<Item = U> {
    static CORES: OnceLock<usize> = OnceLock::new();
    let cores = *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from));
    let results: Vec<OnceLock<U>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let worker = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        turns.take_while(|&at| at < items.len()).for_each(|at| _ = results[at].set(work(&items[at])));
    };
    std::thread::scope(|scope| {
        for _ in 1..cores.min(items.len()) {
            // If no thread can be had, the others do its share.
            _ = std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, worker);
        }
        worker();
    });
    results.into_iter().map(|result| result.into_inner().expect("every item was taken"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;

    #[test]
    fn work_is_shared_among_the_cores_and_comes_back_in_order() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let everyone = Barrier::new(cores);
        let items: Vec<usize> = (0..3 * cores).collect();
        let meet = |&item: &usize| {
            everyone.wait();
            (item, std::thread::current().id())
        };
        let (results, threads): (Vec<_>, HashSet<_>) = super::in_parallel(&items, meet).unzip();
        assert_eq!((results, threads.len()), (items, cores));
    }
}
