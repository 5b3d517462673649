//! Finds the fastest matmul variant for each class of shapes, by timing those that give the same bits.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use singlet_ir::{Error, Result};
use singlet_plan::{Family, Kernel};

use crate::device::disk_cache::fingerprint;
use crate::select::compiler::Compiler;
use crate::select::sample::{Numbers, ProductShape, SampleProblem};
use crate::select::variants::Variant;
use crate::shader::Product;

/// Once a device has spent this long on tuning, it starts no other class. The next run goes on from there.
const BUDGET: Duration = Duration::from_secs(2);
/// A product of fewer multiply-adds takes little longer than its dispatch.
const MIN_EFFORT: usize = 1 << 22;
/// The rule's choice and those that it ranks next.
const MAX_TIMED_VARIANTS: usize = 3;
/// A timing launches a product until it has this many multiply-adds, on hardware and on software, so that it measures
/// the kernel and not the round trip to the device.
const TIMED_EFFORT: [usize; 2] = [1 << 31, 1 << 24];
const MAX_LAUNCHES: usize = 32;
/// A rival must take at most this share of the leader's time, so that noise overrules nothing.
const MARGIN: f64 = 0.9;
/// The largest product that is timed has an output this many a side, on hardware and on software, and this depth.
const MAX_SIDE: [usize; 2] = [2048, 512];
const MAX_DEPTH: usize = 256;

#[derive(Default)]
pub struct Tuner(Mutex<Results>);

#[derive(Default)]
struct Results {
    /// By the class and the variants' names.
    winners: FxHashMap<(ProductShape, Vec<&'static str>), usize>,
    spent: Duration,
}

impl Tuner {
    /// Moves the fastest of the `candidates` for `kernel` to the front, if it adds in the same order as the first.
    pub fn tune(
        &self,
        compiler: &Compiler<'_>,
        kernel: &Kernel,
        candidates: &mut [&'static Variant],
        trusts: impl Fn(&'static Variant) -> Result<bool>,
    ) -> Result<()> {
        let Some(class) = class_of(kernel, compiler.context.is_software()) else {
            return Ok(());
        };
        if !candidates[0].adds_in_sequence() || !trusts(candidates[0])? {
            return Ok(());
        }
        let suits = |&at: &usize| {
            candidates[at].adds_in_sequence() && candidates[at].misfit(kernel, &compiler.context.target).is_none()
        };
        let places: Vec<usize> =
            [0].into_iter().chain((1..candidates.len()).filter(suits)).take(MAX_TIMED_VARIANTS).collect();
        let variants: Vec<&Variant> = places.iter().map(|&at| candidates[at]).collect();

        let results = &mut *self.0.lock();
        let key = (class, variants.iter().map(|variant| variant.name).collect());
        let winner = match results.winners.get(&key) {
            Some(&winner) => winner,
            None => fastest(compiler, class, &variants, &mut results.spent)?,
        };
        results.winners.insert(key, winner);
        candidates[..=places[winner]].rotate_right(1);
        Ok(())
    }
}

/// Which of the variants is the fastest, as far as the cache knows or there is time to find out.
fn fastest(compiler: &Compiler<'_>, class: ProductShape, variants: &[&Variant], spent: &mut Duration) -> Result<usize> {
    let sample = SampleProblem::product(class);
    if variants.len() == 1 || !sample.fits(compiler.backend) {
        return Ok(0);
    }
    let texts: Vec<String> = variants.iter().map(|variant| compiler.write(variant, &sample.kernel).text).collect();
    let entry = format!("fastest-{:016x}", fingerprint((class, texts)));
    if let Some(name) = compiler.disk.read(&entry) {
        return Ok(variants.iter().position(|variant| variant.name.as_bytes() == name).unwrap_or(0));
    }
    if *spent >= BUDGET {
        return Ok(0);
    }
    let start = Instant::now();
    let outcome = compiler.profiler.span("compile", || "tuning".into(), || time_each(compiler, &sample, variants));
    *spent += start.elapsed();
    match outcome {
        Err(Error::OutOfMemory { .. }) => Ok(0),
        outcome => outcome.inspect(|&winner| compiler.disk.write(&entry, variants[winner].name.as_bytes())),
    }
}

/// Times the variants on `sample`, and returns the index of the fastest that gives the same bits as the first.
fn time_each(compiler: &Compiler<'_>, sample: &SampleProblem, variants: &[&Variant]) -> Result<usize> {
    let effort = TIMED_EFFORT[usize::from(compiler.context.is_software())];
    let launches = (effort / sample.kernel.effort()).clamp(1, MAX_LAUNCHES);
    let run = |variant: &Variant| {
        let compiled = compiler.compile(variant, &sample.kernel)?.ok();
        compiled
            .map(|compiled| sample.run(compiler.backend, &compiled.into(), Numbers::Fractional, launches))
            .transpose()
    };
    let Some(mut best) = run(variants[0])? else { return Ok(0) };
    let mut winner = 0;
    for (at, rival) in variants.iter().enumerate().skip(1) {
        // The shaders add in one order, but a driver may still fuse or regroup one's additions and not another's.
        if let Some(run) = run(rival)?.filter(|run| run.results == best.results && run.time < best.time.mul_f64(MARGIN))
        {
            (winner, best) = (at, run);
        }
    }
    Ok(winner)
}

/// The product that is timed in place of `kernel`, if that is worth it. Its sizes are powers of two.
fn class_of(kernel: &Kernel, is_software: bool) -> Option<ProductShape> {
    let Family::Matmul { lhs, rhs, .. } = kernel.family else { return None };
    let (product, side) = (Product::of(kernel), MAX_SIDE[usize::from(is_software)]);
    let bucket = |size: usize, most: usize| size.next_power_of_two().min(most);
    let (rows, columns) = (bucket(product.rows, side), bucket(product.columns, side));
    let batches = bucket(product.batches, (side / rows.max(columns)).pow(2));
    let sizes = [batches, rows, columns, bucket(product.depth, MAX_DEPTH)];
    let along_depth = [lhs, rhs].map(|factor| kernel.operands[factor].strides.last() == Some(&1));
    (kernel.effort() >= MIN_EFFORT).then_some(ProductShape { dtype: product.dtype, sizes, along_depth })
}
