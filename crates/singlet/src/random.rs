//! Random tensors. Each draw takes a fresh key from the thread's seed and counter, and hashes it with each element's
//! logical position, so the bits do not depend on the device, the layout or the fusion.

use std::cell::Cell;
use std::f64::consts::TAU;

use parking_lot::Mutex;
use singlet_ir::composite::{Dropout, random_bits, random_fractions};
use singlet_ir::{Scalar, View};

use crate::ops::Backward;
use crate::origin::Origin;
use crate::replay::log;
use crate::scope::with_setting;
use crate::{DType, Device, Error, Result, Tensor};

/// The last seed that any thread set, and how many threads have taken a stream from it.
static STREAMS: Mutex<(u64, u64)> = Mutex::new((0, 0));

thread_local! {
    /// The seed, and the number of draws since it was set. `None` until the thread first needs it.
    static STATE: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Restarts this thread's random numbers from `seed`. A program starts from the seed 0.
///
/// A thread that draws without having called this gets a stream of its own, which follows from the last seed that was
/// set and from how many such threads began to draw before it. To make a thread's numbers independent of that order,
/// call this on the thread.
pub fn manual_seed(seed: u64) {
    log::spoil();
    STATE.set(Some((seed, 0)));
    *STREAMS.lock() = (seed, 1);
}

/// This thread's seed, and its number of draws since.
pub fn state() -> (u64, u64) {
    let state = STATE.get().unwrap_or_else(|| (seed_of_new_stream(), 0));
    set_state(state);
    state
}

pub fn set_state(state: (u64, u64)) {
    STATE.set(Some(state));
}

/// Runs `work` without using up any of this thread's random numbers.
pub fn preserving_state<T>(work: impl FnOnce() -> T) -> T {
    state();
    with_setting(&STATE, STATE.get(), work)
}

/// Runs `work` with random numbers from `seed`, and leaves this thread's and any new thread's as they were.
pub fn with_seed<T>(seed: u64, work: impl FnOnce() -> T) -> T {
    with_setting(&STATE, Some((seed, 0)), work)
}

/// The first stream has the seed itself. The others' are hashed, which keeps them apart from the seeds that people choose.
fn seed_of_new_stream() -> u64 {
    let (seed, taken) = &mut *STREAMS.lock();
    let stream = std::mem::replace(taken, *taken + 1);
    if stream == 0 { *seed } else { scramble(key(*seed, stream)) }
}

/// SplitMix64's finaliser.
fn scramble(word: u64) -> u64 {
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

pub fn key(seed: u64, draw: u64) -> u64 {
    scramble(scramble(seed).wrapping_add(draw))
}

/// Takes the key of the next draw from this thread's random numbers.
pub fn next_key() -> u64 {
    log::spoil();
    take_key()
}

/// A fresh key as a composite's scalars. A replay draws its own in their place.
fn replayable_key() -> [Scalar; 2] {
    let ([low, high], draw) = (
        halves(take_key()),
        log::note(|log| {
            log.draws += 1;
            log.draws - 1
        }),
    );
    [(low, 0), (high, 1)].map(|(half, at)| Scalar { slot: draw.map(|draw| 2 * draw + at), ..half })
}

fn take_key() -> u64 {
    let (seed, draws) = state();
    set_state((seed, draws.wrapping_add(1)));
    key(seed, draws)
}

pub fn halves(key: u64) -> [Scalar; 2] {
    [key as i32, (key >> 32) as i32].map(|word| Scalar::new(word.into(), DType::I32))
}

/// A key from a stream of its own, which leaves the thread's random numbers alone.
pub fn private_key(stream: u64, draw: u64) -> [Scalar; 2] {
    // The complement keeps small streams apart from the seeds that people choose.
    halves(key(!stream, draw))
}

/// What `hash` makes of each element's position and a fresh key.
fn draw(op: &'static str, shape: &[usize], device: &Device, hash: fn(&View, [&View; 2]) -> View) -> Result<Tensor> {
    Tensor::checked_len(op, shape)?;
    let positions = Tensor::generated(View::iota(shape), device);
    let key = halves(next_key()).map(|half| View::constant(half.value, half.dtype));
    Ok(Tensor::derived(hash(positions.view(), key.each_ref()), &[&positions]))
}

fn bits(op: &'static str, shape: &[usize], device: &Device) -> Result<Tensor> {
    draw(op, shape, device, random_bits)
}

fn unit(op: &'static str, shape: &[usize], device: &Device) -> Result<Tensor> {
    draw(op, shape, device, random_fractions)
}

/// The scalars of [`Dropout`] on values of `dtype`, under `key` or a fresh one. They are `None` if nothing is dropped.
pub fn dropout_scalars(op: &'static str, p: f64, key: Option<u64>, dtype: DType) -> Result<[Option<Scalar>; 4]> {
    require(op, (0.0..=1.0).contains(&p), || format!("the probability {p} is not from 0 to 1"))?;
    if p == 0.0 {
        return Ok([None; 4]);
    }
    let ([low, high], scale) = (key.map_or_else(replayable_key, halves), if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 });
    Ok([low, high, Scalar::new(1.0 - p, DType::F32), Scalar::new(scale, dtype.widened())].map(Some))
}

fn require(op: &'static str, holds: bool, reason: impl FnOnce() -> String) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Error::Argument { op, operands: String::new(), reason: reason() })
}

impl Tensor {
    /// f32 values drawn evenly from `low` up to, but not including, `high`. If the two are one f32, all are that.
    pub fn uniform(shape: &[usize], low: f64, high: f64, device: &Device) -> Result<Tensor> {
        let (least, end) = (low as f32, high as f32);
        require("uniform", least.is_finite() && end.is_finite() && low <= high, || {
            format!("{low:?} to {high:?} is not a finite range of f32")
        })?;
        let (fractions, width) = (unit("uniform", shape, device)?, high - low);
        let values = if (width as f32).is_finite() {
            fractions.mul(width)?.add(low)?
        } else {
            fractions.mul(width / 2.0)?.add(low / 2.0)?.mul(2.0)?
        };
        // The sum can round up to `high`.
        values.minimum(end.next_down().max(least))
    }

    /// f32 values drawn from a normal distribution.
    pub fn normal(shape: &[usize], mean: f64, std: f64, device: &Device) -> Result<Tensor> {
        require("normal", std >= 0.0, || format!("the standard deviation is {std}, which is not 0 or more"))?;
        // Box and Muller's transform.
        let radius = unit("normal", shape, device)?.neg()?.log1p()?.mul(-2.0)?.sqrt()?;
        radius.mul(unit("normal", shape, device)?.mul(TAU)?.cos()?)?.mul(std)?.add(mean)
    }

    /// Integers drawn evenly from `low` up to, but not including, `high`.
    pub fn randint(shape: &[usize], low: i32, high: i32, device: &Device) -> Result<Tensor> {
        let count = high.checked_sub(low).unwrap_or(0);
        require("randint", count > 0, || format!("{low} to {high} is empty, or holds 2^31 integers or more"))?;
        // A large count does not divide 2^32 evenly enough, so draws from the incomplete last cycle are drawn again.
        let usable = (f64::from(i32::MIN) + ((1_u64 << 32) / count as u64 * count as u64 - 1) as f64) as i32;
        let mut draw = bits("randint", shape, device)?;
        for _ in 0..if count > 1 << 8 { 5 } else { 0 } {
            draw = draw.le(usable)?.select(&draw, bits("randint", shape, device)?)?;
        }
        draw.remainder(count)?.add(low)
    }

    /// Truth values, each true with probability `p`.
    pub fn bernoulli(shape: &[usize], p: f64, device: &Device) -> Result<Tensor> {
        require("bernoulli", (0.0..=1.0).contains(&p), || format!("the probability {p} is not from 0 to 1"))?;
        unit("bernoulli", shape, device)?.lt(p)
    }

    /// Zeroes each element with probability `p`, and scales the others so that the mean stays the same.
    pub fn dropout(&self, p: f64) -> Result<Tensor> {
        self.require_float("dropout")?;
        let _origin = Origin::forward("dropout");
        let scalars @ [Some(_), ..] = dropout_scalars("dropout", p, None, self.dtype())? else {
            return Ok(self.clone());
        };
        Ok(self.dropped(&scalars))
    }

    /// The tracked [`Dropout`] under these scalars.
    pub(crate) fn dropped(&self, scalars: &[Option<Scalar>]) -> Tensor {
        let [y] = Tensor::call_for(Dropout, &[Some(self)], scalars);
        Backward::new(Dropout, &[], scalars).attach(y, &[Some(self)])
    }
}
