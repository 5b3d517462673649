//! Finds, for each kernel of a plan, the best variant that works, and compiles them side by side.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;
use singlet_ir::Result;
use singlet_plan::{Kernel, Prepared, Unsupported};

use crate::Gpu;
use crate::backend::Open;
use crate::compiled::Compiled;
use crate::gate::{Author, Source};
use crate::recorder::MAX_UNIFORM_BYTES;
use crate::registry::has_f64;
use crate::shader::Shader;
use crate::variants::Variant;

/// Shader compilers recurse, and expect as much stack as a main thread has.
const COMPILER_STACK_BYTES: usize = 8 << 20;

impl Gpu {
    pub(crate) fn prepare_each(&self, kernels: &[&Kernel]) -> Result<Vec<Result<Prepared, Unsupported>>> {
        let open = self.open_parts();
        // A model's layers repeat the same few kernels. They are ranked first, since tuning needs a quiet machine.
        let (mut places, mut ranked) = (FxHashMap::default(), Vec::new());
        for &kernel in kernels {
            if *places.entry(kernel).or_insert(ranked.len()) == ranked.len() {
                let mut candidates = open.registry.candidates(kernel);
                candidates.iter_mut().try_for_each(|candidates| self.tune(kernel, candidates))?;
                ranked.push((kernel, candidates));
            }
        }
        let picked = in_parallel(&ranked, |(kernel, candidates)| match candidates {
            Ok(candidates) => self.first_that_works(kernel, candidates),
            Err(unsupported) => Ok(Err(unsupported.clone())),
        });
        let picked = picked.collect::<Result<Vec<_>>>()?;
        open.gate.save(&open.disk);
        Ok(kernels.iter().map(|kernel| picked[places[kernel]].clone().map(Prepared::from)).collect())
    }

    fn first_that_works(&self, kernel: &Kernel, candidates: &[&Variant]) -> Result<Result<Compiled, Unsupported>> {
        let open = self.open_parts();
        for variant in candidates {
            if !self.trusts(variant, kernel.family)? {
                continue;
            }
            match open.compile(variant, kernel)? {
                Ok(compiled) => return Ok(Ok(compiled)),
                Err(reason) if open.passed_over.lock().insert(variant.name) => {
                    tracing::warn!("the kernel {} is passed over: {reason}", variant.name);
                }
                Err(_) => {}
            }
        }
        let (op, dtype) = kernel.headline();
        Ok(Err(Unsupported { op, dtype, reason: "none of its kernels works on this driver".into() }))
    }
}

impl Open {
    pub fn write(&self, variant: &Variant, kernel: &Kernel) -> Shader {
        let shader = variant.write(kernel, &self.context.capabilities());
        self.patches_of(variant).fold(shader, |shader, patch| Shader { text: patch(&shader.text), ..shader })
    }

    /// The inner error says why the variant cannot be compiled for this kernel.
    pub fn compile(&self, variant: &Variant, kernel: &Kernel) -> Result<Result<Compiled, String>> {
        let shader = self.write(variant, kernel);
        if shader.uniforms.bytes() > MAX_UNIFORM_BYTES {
            return Ok(Err("its operands have too many axes".into()));
        }
        if shader.grid[1] > self.context.adapter.limits.workgroups_per_axis {
            return Ok(Err("it needs more workgroups than one dispatch has".into()));
        }
        let writable: Vec<bool> = kernel.bindings.iter().map(|binding| binding.writable).collect();
        let source = Source {
            name: variant.name,
            text: &shader.text,
            writable: &writable,
            may_use_f64: variant.declares_f64 && has_f64(kernel),
            requires: variant.requires(),
            author: self.patches_of(variant).next().map_or(Author::Singlet, |_| Author::Test),
        };
        let pipeline = self.gate.compile(&self.context, &source, &self.profiler)?;
        Ok(pipeline.map(|pipeline| Compiled::new(variant.name, kernel, shader, pipeline)))
    }

    fn patches_of(&self, variant: &Variant) -> impl Iterator<Item = fn(&str) -> String> {
        let applies = |name: &str| name == variant.name || name == variant.family();
        self.patches.iter().filter(move |(name, _)| applies(name)).map(|&(_, patch)| patch)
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
