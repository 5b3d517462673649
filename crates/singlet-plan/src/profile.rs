//! Collects how long each kernel takes, and feeds a trace of the run.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use singlet_ir::Result;

use crate::timeline::{Event, Timeline, Track};
use crate::{Kernel, KernelTime, Place};

/// A kernel's median is that of its first so many dispatches.
const MAX_SAMPLES: usize = 1024;

/// One device's timings.
#[derive(Default)]
pub struct Profiler {
    timeline: Option<Timeline>,
    /// How many tallies there are, to be read without their lock.
    listeners: AtomicUsize,
    tallies: Mutex<Tallies>,
}

#[derive(Default)]
struct Tallies {
    by_id: FxHashMap<u64, Tally>,
    last_id: u64,
}

/// Names a tally. The one that is kept for as long as a trace is written has 0.
pub struct Listener<'a>(&'a Profiler, u64);

/// The totals, and the first dispatches' seconds.
type Tally = FxHashMap<Identity, (KernelTime, Vec<f32>)>;

/// What tells one kernel in a profile from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    /// With its variant.
    Kernel(Arc<Kernel>, &'static str),
    /// A claimed composite with its input's shape, or a user's kernel.
    Named(&'static str, Vec<usize>),
}

impl Profiler {
    /// A profiler that times everything, and writes it to the trace at `path`.
    pub fn tracing(path: &Path) -> Result<Self> {
        let tallies = Tallies { by_id: FxHashMap::from_iter([(0, Tally::default())]), last_id: 0 };
        Ok(Self { timeline: Some(Timeline::open(path)?), listeners: AtomicUsize::new(1), tallies: tallies.into() })
    }

    /// Runs `work`, and shows it in the trace on this thread's track.
    pub fn span<T>(&self, category: &'static str, name: impl FnOnce() -> String, work: impl FnOnce() -> T) -> T {
        let Some(timeline) = &self.timeline else { return work() };
        let start = Instant::now();
        let outcome = work();
        let (name, duration) = (name(), start.elapsed());
        timeline.add(&Event { category, name: &name, track: Track::Thread, start, duration, details: None });
        outcome
    }

    pub(crate) fn name_device(&self, name: &str) {
        self.timeline.iter().for_each(|timeline| timeline.name(name));
    }

    /// Whether anyone wants the times of kernels.
    pub(crate) fn is_listening(&self) -> bool {
        self.listeners.load(Ordering::Relaxed) > 0
    }

    /// Starts a new tally.
    pub(crate) fn listen(&self) -> Listener<'_> {
        let tallies = &mut *self.tallies.lock();
        tallies.last_id += 1;
        tallies.by_id.insert(tallies.last_id, Tally::default());
        self.listeners.fetch_add(1, Ordering::Relaxed);
        Listener(self, tallies.last_id)
    }

    pub(crate) fn add(
        &self,
        identity: Identity,
        describe: impl Fn() -> KernelTime,
        place: Place,
        start: Instant,
        took: Duration,
    ) {
        for (&id, tally) in &mut self.tallies.lock().by_id {
            let entry = tally.entry(identity.clone());
            let (time, samples) = entry.or_insert_with(|| (describe(), Vec::new()));
            time.dispatches += 1;
            time.seconds += took.as_secs_f64();
            samples.extend((samples.len() < MAX_SAMPLES).then_some(took.as_secs_f32()));
            if let (0, Some(timeline)) = (id, &self.timeline) {
                let (category, track) =
                    if place == Place::Host { ("fallback", Track::Thread) } else { ("kernel", Track::Device) };
                let (name, details) = (format!("{} {}", time.variant, time.ops.join(" ")), Some(&*time));
                timeline.add(&Event { category, name: name.trim_end(), track, start, duration: took, details });
            }
        }
    }

    /// The kernels in the trace so far, the costliest first.
    pub(crate) fn traced_kernels(&self) -> Vec<KernelTime> {
        self.kernels(0)
    }

    /// Brings the trace's file up to date.
    pub(crate) fn save(&self) {
        self.timeline.iter().for_each(Timeline::save);
    }

    fn kernels(&self, id: u64) -> Vec<KernelTime> {
        let tallies = self.tallies.lock();
        let times = tallies.by_id.get(&id).into_iter().flat_map(Tally::values).map(|(time, samples)| {
            let median = *samples.clone().select_nth_unstable_by((samples.len() - 1) / 2, f32::total_cmp).1;
            KernelTime { median_seconds: median.into(), ..time.clone() }
        });
        let mut times: Vec<_> = times.collect();
        let cost = |time: &KernelTime| time.median_seconds * time.dispatches as f64;
        times.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
        times
    }
}

impl Listener<'_> {
    /// The kernels since the tally was started, the costliest first.
    pub fn kernels(&self) -> Vec<KernelTime> {
        self.0.kernels(self.1)
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.0.tallies.lock().by_id.remove(&self.1);
        self.0.listeners.fetch_sub(1, Ordering::Relaxed);
    }
}
