//! Finds the fastest matmul variant for each class of shapes, by timing those that give the same bits.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use singlet_ir::{Error, Result};
use singlet_plan::{Family, Kernel};

use crate::Gpu;
use crate::disk_cache::fingerprint;
use crate::exercise::{Exercise, Numbers, ProductShape};
use crate::shader::Product;
use crate::variants::Variant;

/// Once a device has spent this long on tuning, it starts no other class. The next run goes on from there.
const BUDGET: Duration = Duration::from_secs(2);
/// A product of fewer multiply-adds takes little longer than its dispatch.
const MIN_EFFORT: usize = 1 << 22;
/// The rule's choice and those that it ranks next.
const CONTESTANTS: usize = 3;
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
pub struct Tuner {
    /// By the class and the contestants' names.
    winners: FxHashMap<(ProductShape, Vec<&'static str>), usize>,
    spent: Duration,
}

impl Gpu {
    /// Moves the fastest of the `candidates` for `kernel` to the front, if tuning is on and it adds as the first does.
    pub(crate) fn tune(&self, kernel: &Kernel, candidates: &mut [&'static Variant]) -> Result<()> {
        let open = self.open_parts();
        let capabilities = open.context.capabilities();
        let (Some(tuner), Some(class)) = (&open.tuner, class_of(kernel, capabilities.is_software)) else {
            return Ok(());
        };
        if !candidates[0].adds_in_sequence() || !self.trusts(candidates[0], kernel.family)? {
            return Ok(());
        }
        let suits =
            |&at: &usize| candidates[at].adds_in_sequence() && candidates[at].misfit(kernel, &capabilities).is_none();
        let places: Vec<usize> = [0].into_iter().chain((1..candidates.len()).filter(suits)).take(CONTESTANTS).collect();
        let contestants: Vec<&Variant> = places.iter().map(|&at| candidates[at]).collect();

        let tuner = &mut *tuner.lock();
        let key = (class, contestants.iter().map(|variant| variant.name).collect());
        let winner = match tuner.winners.get(&key) {
            Some(&winner) => winner,
            None => self.winner(class, &contestants, &mut tuner.spent)?,
        };
        tuner.winners.insert(key, winner);
        candidates[..=places[winner]].rotate_right(1);
        Ok(())
    }

    /// Which of the contestants is the fastest, as far as the cache knows or there is time to find out.
    fn winner(&self, class: ProductShape, contestants: &[&Variant], spent: &mut Duration) -> Result<usize> {
        let (open, exercise) = (self.open_parts(), Exercise::product(class));
        if contestants.len() == 1 || !exercise.fits(self) {
            return Ok(0);
        }
        let texts: Vec<String> = contestants.iter().map(|variant| open.write(variant, &exercise.kernel).text).collect();
        let entry = format!("fastest-{:016x}", fingerprint((class, texts)));
        if let Some(name) = open.disk.read(&entry) {
            return Ok(contestants.iter().position(|variant| variant.name.as_bytes() == name).unwrap_or(0));
        }
        if *spent >= BUDGET {
            return Ok(0);
        }
        let start = Instant::now();
        let outcome = open.profiler.span("compile", || "tuning".into(), || self.race(&exercise, contestants));
        *spent += start.elapsed();
        match outcome {
            Err(Error::OutOfMemory { .. }) => Ok(0),
            outcome => outcome.inspect(|&winner| open.disk.write(&entry, contestants[winner].name.as_bytes())),
        }
    }

    fn race(&self, exercise: &Exercise, contestants: &[&Variant]) -> Result<usize> {
        let effort = TIMED_EFFORT[usize::from(self.open_parts().context.capabilities().is_software)];
        let launches = (effort / exercise.kernel.effort()).clamp(1, MAX_LAUNCHES);
        let run = |variant: &Variant| {
            let compiled = self.open_parts().compile(variant, &exercise.kernel)?.ok();
            compiled.map(|compiled| exercise.run(self, &compiled.into(), Numbers::Fractional, launches)).transpose()
        };
        let Some(mut best) = run(contestants[0])? else { return Ok(0) };
        let mut winner = 0;
        for (at, rival) in contestants.iter().enumerate().skip(1) {
            // The shaders add in one order, but a driver may still fuse or regroup one's additions and not another's.
            if let Some(run) =
                run(rival)?.filter(|run| run.result == best.result && run.time < best.time.mul_f64(MARGIN))
            {
                (winner, best) = (at, run);
            }
        }
        Ok(winner)
    }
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
