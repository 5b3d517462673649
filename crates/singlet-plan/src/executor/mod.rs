//! The one place where work is run: a flush plans, compiles and allocates, and only then starts anything.

mod foreign;

use std::ops::Range;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use singlet_ir::{DType, Error, Node, Result, State};
use smallvec::SmallVec;

use crate::dry_run::DryRun;
use crate::expand::{Claimant, expand};
use crate::lower::lower;
use crate::outline::Outline;
use crate::plan::{Launch, Plan, Step, Work};
use crate::pool::{Lease, Pool};
use crate::profile::Identity;
use crate::trace::Trace;
use crate::{Arguments, Backend, Fallback, Kernel, KernelTime, Place, Profiler, Report, Transfer, Unsupported, fusion};

/// Bounds the plan cache by the total size of the graphs in it, since one plan can have three ops or thirty thousand.
const MAX_CACHED_OPS: usize = 1 << 18;
/// Results up to this size, such as a loss or a flag, come back with the submission that computes them, unasked.
const MAX_PREVIEW_BYTES: usize = 16;
const MAX_PREVIEWS: usize = 64;

/// How an [`Executor`] works.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// What happens to work that the device has no kernel for.
    pub fallback: Fallback,
    /// The most bytes to hold on the device.
    pub memory_limit: Option<usize>,
    /// Whether several ops may share a kernel.
    pub fuse: bool,
    /// Whether to plan, compile and count, but run nothing.
    pub dry_run: bool,
}

/// Computes nodes on one device. Threads take turns.
pub struct Executor {
    /// The device's and the host's.
    pools: [Arc<Pool>; 2],
    settings: Settings,
    profiler: Arc<Profiler>,
    turn: Mutex<Turn>,
}

/// A read that has been started. The node that it reads must be kept until it is finished.
pub struct Download {
    bytes: Range<usize>,
    carrier: Carrier,
}

/// What a download's bytes are read from.
enum Carrier {
    /// The range is one of the transfer's bytes.
    Transfer(Arc<dyn Transfer>),
    /// The range is one of the buffer's bytes.
    Buffer(Arc<Lease>),
}

/// What only the thread whose turn it is may touch.
struct Turn {
    plans: LruCache<Outline, Arc<Plan>, FxBuildHasher>,
    cached_ops: usize,
    report: Report,
}

impl Executor {
    /// An executor for `device`, which falls back to `host`.
    pub fn new(device: Box<dyn Backend>, host: Box<dyn Backend>, settings: Settings, profiler: Arc<Profiler>) -> Self {
        let dry = |backend| if settings.dry_run { Box::new(DryRun(backend)) as Box<dyn Backend> } else { backend };
        let (device, host) = (dry(device), dry(host));
        profiler.name_device(device.name());
        let report = Report { device: device.name().into(), ..Report::default() };
        Self {
            pools: [Pool::new(device, Place::Device, settings.memory_limit), Pool::new(host, Place::Host, None)],
            settings,
            profiler,
            turn: Mutex::new(Turn { plans: LruCache::unbounded_with_hasher(FxBuildHasher), cached_ops: 0, report }),
        }
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        self.device().name()
    }

    /// Whether nothing is run, so that every value read is 0.
    pub fn is_dry_run(&self) -> bool {
        self.settings.dry_run
    }

    /// The most bytes that the device may hold, if it was opened with a limit.
    pub fn memory_limit(&self) -> Option<usize> {
        self.settings.memory_limit
    }

    /// The sum, which wraps, of the sizes of all the buffers that uploads and flushes have taken.
    pub fn leased_bytes(&self) -> usize {
        self.pools[0].leased_bytes().wrapping_add(self.pools[1].leased_bytes())
    }

    /// Has the device run out of memory once, after it has given out so many more buffers.
    pub fn refuse_allocation_after(&self, buffers: Option<usize>) {
        self.pools[Place::Device as usize].refuse_after(buffers);
    }

    /// A computed node with these elements.
    pub fn upload(&self, dtype: DType, data: &[u8]) -> Result<Arc<Node>> {
        let place = if self.device().holds(dtype) { Place::Device } else { Place::Host };
        let _turn = self.turn.lock();
        let lease = self.pools[place as usize].lease(&[data.len()])?.remove(0);
        self.transfer("upload", data.len(), || lease.backend().write(&lease.buffer, data))?;
        Ok(Node::new(dtype, data.len() / dtype.bytes(), State::Ready(lease)))
    }

    /// Flushes `roots`, which include `node`, and has the same submission bring back these of its elements.
    pub fn start_download(&self, roots: &[Arc<Node>], node: &Node, elements: Range<usize>) -> Result<Download> {
        let mut turn = self.turn.lock();
        self.record(&mut turn, roots)?;
        let lease = Lease::of(node).expect("the node was among the roots");
        let bytes = elements.start * node.dtype.bytes()..elements.end * node.dtype.bytes();
        let preview = lease.preview.lock().clone();
        let download = match preview {
            Some(preview) => Download { bytes, carrier: Carrier::Transfer(preview) },
            None => match lease.backend().start_read(&lease.buffer, bytes.clone())? {
                Some(transfer) => Download { bytes: 0..bytes.len(), carrier: Carrier::Transfer(transfer) },
                None => Download { bytes, carrier: Carrier::Buffer(lease) },
            },
        };
        self.device().submit()?;
        Ok(download)
    }

    /// Waits for a download's bytes.
    pub fn finish_download(&self, Download { bytes, carrier }: &Download) -> Result<Vec<u8>> {
        let data = self.transfer("download", bytes.len(), || match carrier {
            Carrier::Transfer(transfer) => Ok(transfer.wait()?[bytes.clone()].into()),
            Carrier::Buffer(lease) => {
                let _turn = self.turn.lock();
                lease.backend().read(&lease.buffer, bytes.clone())
            }
        });
        self.profiler.save();
        data
    }

    /// Starts the work that `roots` need, without waiting for it.
    ///
    /// If planning, compiling or allocating fails, nothing has changed and the call can be repeated. A later failure is
    /// left in the nodes that were to be computed, or else ends the device's life.
    pub fn flush(&self, roots: &[Arc<Node>]) -> Result<()> {
        let mut turn = self.turn.lock();
        self.record(&mut turn, roots)?;
        self.device().submit()
    }

    /// All of a flush but its last submission.
    fn record(&self, turn: &mut Turn, roots: &[Arc<Node>]) -> Result<()> {
        let Trace { outline, nodes, scalars, offsets } = Trace::of(roots)?;
        if nodes.is_empty() {
            return Ok(());
        }
        let plan = self.plan(turn, outline)?;
        plan.fallbacks.first().map_or(Ok(()), |(unsupported, _)| self.admit_fallback(unsupported))?;
        let leases = self.fill_slots(&plan, &nodes)?;
        let _workspace = Workspace::reserve(&self.pools, &plan)?;

        let run = || self.run(&plan, &leases, &offsets, &scalars).and_then(|()| preview(&plan, &leases, &nodes));
        let outcome = self.profiler.span("host", || format!("encode {} steps", plan.steps.len()), run);
        turn.report.add(&plan, self.settings.fallback);
        for &(node, slot) in &plan.results {
            let state = outcome.clone().map_or_else(State::Failed, |()| State::Ready(leases[slot].clone()));
            *nodes[node].state() = state;
        }
        outcome
    }

    /// Fails if the policy lets nothing run on the CPU.
    pub fn admit_fallback(&self, Unsupported { op, dtype, reason }: &Unsupported) -> Result<()> {
        if self.settings.fallback != Fallback::Deny {
            return Ok(());
        }
        Err(Error::FallbackDenied { op, dtype: *dtype, device: self.name().into(), reason: reason.clone() })
    }

    /// The kernels that a flush of `roots` would ask the device for. Nothing is compiled or run.
    pub fn kernels(&self, roots: &[Arc<Node>]) -> Result<Vec<Kernel>> {
        let _turn = self.turn.lock();
        let target = self.device().target();
        let (graph, _) = expand(&Trace::of(roots)?.outline, target, Claimant::NONE)?;
        let groups = fusion::groups(&graph, target, self.settings.fuse);
        Ok(groups.iter().map(|group| lower(&graph, group, target.limits.binding_bytes, |_| false).kernel).collect())
    }

    /// Waits until all the work that has been flushed is done.
    pub fn synchronize(&self) -> Result<()> {
        let _turn = self.turn.lock();
        let outcome = self.profiler.span("host", || "wait".into(), || self.device().synchronize());
        self.profiler.save();
        outcome
    }

    /// Runs `work`, and returns with its result the time of each kernel that was flushed meanwhile.
    pub fn time_kernels<T>(&self, work: impl FnOnce() -> T) -> Result<(T, Vec<KernelTime>)> {
        self.synchronize()?;
        let listener = self.profiler.listen();
        let outcome = work();
        self.synchronize()?;
        Ok((outcome, listener.kernels()))
    }

    /// Notes that a tape held this much.
    pub fn note_activations(&self, bytes: u64) {
        let report = &mut self.turn.lock().report;
        report.peak_activation_bytes = report.peak_activation_bytes.max(bytes);
    }

    /// What the device has done so far.
    pub fn report(&self) -> Report {
        let counters = self.device().counters();
        let report = self.turn.lock().report.clone();
        Report {
            submissions: counters.submissions,
            pipelines: counters.pipelines,
            fp64_pipelines: counters.fp64_pipelines,
            buffers: counters.buffers,
            bind_groups: counters.bind_groups,
            kernels: self.profiler.traced_kernels(),
            waits: counters.waits,
            wait_seconds: counters.wait_seconds,
            peak_bytes: self.pools[Place::Device as usize].peak_bytes() as u64,
            ..report
        }
    }

    fn device(&self) -> &dyn Backend {
        &*self.pools[Place::Device as usize].backend
    }

    fn plan(&self, turn: &mut Turn, outline: Outline) -> Result<Arc<Plan>> {
        if let Some(plan) = turn.plans.get(&outline) {
            return Ok(plan.clone());
        }
        let make = || Plan::new(&outline, self.pools.each_ref().map(|pool| &*pool.backend), self.settings.fuse);
        let plan = Arc::new(self.profiler.span("host", || format!("plan {} ops", outline.entries()), make)?);
        turn.report.plans += 1;
        turn.cached_ops += plan.primitives;
        while turn.cached_ops > MAX_CACHED_OPS
            && let Some((_, evicted)) = turn.plans.pop_lru()
        {
            turn.cached_ops -= evicted.primitives;
        }
        turn.plans.put(outline, plan.clone());
        Ok(plan)
    }

    fn fill_slots(&self, plan: &Plan, nodes: &[Arc<Node>]) -> Result<Vec<Arc<Lease>>> {
        let mut leases: Vec<_> = plan.slots.iter().map(|slot| Lease::of(&nodes[slot.stored?])).collect();
        for place in [Place::Device, Place::Host] {
            let slots = plan.leased.iter().copied().filter(|&slot| plan.slots[slot].place == place);
            let sizes: Vec<usize> = slots.clone().map(|slot| plan.slots[slot].bytes).collect();
            slots.zip(self.pools[place as usize].lease(&sizes)?).for_each(|(slot, lease)| leases[slot] = Some(lease));
        }
        Ok(leases.into_iter().collect::<Option<_>>().expect("every slot is stored or leased"))
    }

    fn run(&self, plan: &Plan, leases: &[Arc<Lease>], offsets: &[isize], scalars: &[f64]) -> Result<()> {
        for step in &plan.steps {
            match step {
                Step::Launch(launch) => self.launch(launch, leases, offsets, scalars)?,
                Step::Transition(slots) => {
                    let on_device =
                        slots.iter().map(|&slot| &leases[slot]).filter(|lease| lease.place() == Place::Device);
                    self.device().transition(&on_device.map(|lease| &lease.buffer).collect::<SmallVec<[_; 8]>>())?;
                }
                Step::Submit => self.device().submit()?,
                &Step::Copy { from, to, bytes } => {
                    let (from, to) = (&leases[from], &leases[to]);
                    if from.place() == to.place() {
                        to.backend().copy(&from.buffer, &to.buffer, bytes)?;
                    } else {
                        let direction = if to.place() == Place::Host { "download" } else { "upload" };
                        let read = || from.backend().read(&from.buffer, 0..bytes);
                        self.transfer(direction, bytes, || to.backend().write(&to.buffer, &read()?))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn transfer<T>(&self, direction: &str, bytes: usize, work: impl FnOnce() -> T) -> T {
        self.profiler.span("transfer", || format!("{direction} {bytes} bytes"), work)
    }

    fn launch(&self, launch: &Launch, leases: &[Arc<Lease>], offsets: &[isize], scalars: &[f64]) -> Result<()> {
        let buffers: SmallVec<[_; 8]> = launch.buffers.iter().map(|&slot| &leases[slot].buffer).collect();
        let offsets: SmallVec<[_; 16]> = launch.offsets.iter().map(|offset| offset.get(offsets)).collect();
        let scalars: SmallVec<[_; 16]> = launch.scalars.iter().map(|number| number.get(scalars)).collect();
        let arguments = Arguments { buffers: &buffers, offsets: &offsets, scalars: &scalars };
        let backend = &self.pools[launch.place as usize].backend;
        if !self.profiler.is_listening() {
            return backend.launch(&launch.prepared, &arguments);
        }
        let (profiler, work) = (self.profiler.clone(), launch.work.clone());
        let (variant, place) = (backend.variant(&launch.prepared), launch.place);
        let stopwatch = move |start, took| match work {
            Work::Kernel(kernel) => {
                let describe = || KernelTime::of(&kernel, variant);
                profiler.add(Identity::Kernel(kernel.clone(), variant), describe, place, start, took);
            }
            Work::Claim(time) => {
                profiler.add(Identity::Named(time.family, time.shape.clone()), || (*time).clone(), place, start, took);
            }
        };
        backend.launch_timed(&launch.prepared, &arguments, Box::new(stopwatch))
    }
}

/// The memory that the backends need of their own while a plan runs. They can let go of it when this is dropped.
struct Workspace<'a>(&'a [Arc<Pool>; 2]);

impl<'a> Workspace<'a> {
    fn reserve(pools: &'a [Arc<Pool>; 2], plan: &Plan) -> Result<Self> {
        let workspace = Self(pools);
        for step in &plan.steps {
            if let Step::Launch(launch) = step {
                pools[launch.place as usize].backend.reserve_workspace(&launch.prepared)?;
            }
        }
        Ok(workspace)
    }
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|pool| pool.backend.trim_workspace());
    }
}

/// Sends a plan's small results to the host, so that reading one takes no submission of its own.
fn preview(plan: &Plan, leases: &[Arc<Lease>], nodes: &[Arc<Node>]) -> Result<()> {
    let mut previews = 0;
    for &(node, slot) in &plan.results {
        let (lease, bytes) = (&leases[slot], nodes[node].len * nodes[node].dtype.bytes());
        let is_wanted = bytes <= MAX_PREVIEW_BYTES && previews < MAX_PREVIEWS;
        previews += usize::from(is_wanted);
        // A result that was written in place must not inherit the preview of what was there.
        *lease.preview.lock() = if is_wanted { lease.backend().start_read(&lease.buffer, 0..bytes)? } else { None };
    }
    Ok(())
}
