//! The one place where work is run: a flush plans, compiles and allocates, and only then starts anything.

use std::ops::Range;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use singlet_ir::{DType, Error, Node, Result, State};
use smallvec::SmallVec;

use crate::lower::lower;
use crate::plan::{Launch, Plan, Step};
use crate::pool::{Lease, Pool};
use crate::trace::{Graph, Trace};
use crate::{Arguments, Backend, Fallback, Kernel, Limits, Place, Report, Unsupported, fusion};

/// Bounds the plan cache by the total size of the graphs in it, since one plan can have three ops or thirty thousand.
const MAX_CACHED_OPS: usize = 1 << 18;

/// How an [`Executor`] works.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// What happens to work that the device has no kernel for.
    pub fallback: Fallback,
    /// The most bytes to hold on the device.
    pub memory_limit: Option<usize>,
    /// Whether several ops may share a kernel.
    pub fuse: bool,
}

/// Computes nodes on one device. Threads take turns.
pub struct Executor {
    /// The device's and the host's.
    pools: [Arc<Pool>; 2],
    settings: Settings,
    turn: Mutex<Turn>,
}

/// What only the thread whose turn it is may touch.
struct Turn {
    plans: LruCache<Graph, Arc<Plan>, FxBuildHasher>,
    cached_ops: usize,
    report: Report,
}

impl Executor {
    /// An executor for `device`, which falls back to `host`.
    pub fn new(device: Box<dyn Backend>, host: Box<dyn Backend>, settings: Settings) -> Self {
        let report = Report { device: device.name().into(), ..Report::default() };
        Self {
            pools: [Pool::new(device, Place::Device, settings.memory_limit), Pool::new(host, Place::Host, None)],
            settings,
            turn: Mutex::new(Turn { plans: LruCache::unbounded_with_hasher(FxBuildHasher), cached_ops: 0, report }),
        }
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        self.device().name()
    }

    /// What one kernel may ask of the device.
    pub fn limits(&self) -> Limits {
        self.device().limits()
    }

    /// A computed node with these elements.
    pub fn upload(&self, dtype: DType, data: &[u8]) -> Result<Arc<Node>> {
        let place = if self.device().holds(dtype) { Place::Device } else { Place::Host };
        let _turn = self.turn.lock();
        let lease = self.pools[place as usize].lease(&[data.len()])?.remove(0);
        lease.backend().write(&lease.buffer, data)?;
        Ok(Node::new(dtype, data.len() / dtype.bytes(), State::Ready(lease)))
    }

    /// The bytes of these elements of `node`, which is computed first if need be.
    pub fn download(&self, node: &Arc<Node>, elements: Range<usize>) -> Result<Vec<u8>> {
        self.flush(std::slice::from_ref(node))?;
        let lease = Lease::of(node).expect("the node was flushed");
        let _turn = self.turn.lock();
        lease.backend().read(&lease.buffer, elements.start * node.dtype.bytes()..elements.end * node.dtype.bytes())
    }

    /// Starts the work that `roots` need, without waiting for it.
    ///
    /// If planning, compiling or allocating fails, nothing has changed and the call can be repeated. A later failure is
    /// left in the nodes that were to be computed.
    pub fn flush(&self, roots: &[Arc<Node>]) -> Result<()> {
        let mut turn = self.turn.lock();
        let Trace { graph, nodes, scalars, offsets } = Trace::of(roots)?;
        if nodes.is_empty() {
            return Ok(());
        }
        let plan = self.plan(&mut turn, graph)?;
        if let (Fallback::Deny, Some((Unsupported { op, dtype, reason }, _))) =
            (self.settings.fallback, plan.fallbacks.first())
        {
            return Err(Error::FallbackDenied {
                op,
                dtype: *dtype,
                device: self.name().into(),
                reason: reason.clone(),
            });
        }
        let leases = self.fill_slots(&plan, &nodes)?;

        let outcome = self.run(&plan, &leases, &offsets, &scalars);
        turn.report.add(&plan, self.settings.fallback);
        for &(value, slot) in &plan.results {
            let state = outcome.clone().map_or_else(State::Failed, |()| State::Ready(leases[slot].clone()));
            *nodes[value].state() = state;
        }
        outcome
    }

    /// The kernels that a flush of `roots` would ask the device for. Nothing is compiled or run.
    pub fn kernels(&self, roots: &[Arc<Node>]) -> Result<Vec<Kernel>> {
        let _turn = self.turn.lock();
        let graph = Trace::of(roots)?.graph;
        let groups = fusion::groups(&graph, self.limits(), self.settings.fuse);
        Ok(groups.iter().map(|group| lower(&graph, group, self.limits().binding_bytes, |_| false).kernel).collect())
    }

    /// Waits until all the work that has been flushed is done.
    pub fn synchronize(&self) -> Result<()> {
        let _turn = self.turn.lock();
        self.device().synchronize()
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
            wait_seconds: counters.wait_seconds,
            peak_bytes: self.pools[Place::Device as usize].peak_bytes() as u64,
            ..report
        }
    }

    fn device(&self) -> &dyn Backend {
        &*self.pools[Place::Device as usize].backend
    }

    fn plan(&self, turn: &mut Turn, graph: Graph) -> Result<Arc<Plan>> {
        if let Some(plan) = turn.plans.get(&graph) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(Plan::new(&graph, self.pools.each_ref().map(|pool| &*pool.backend), self.settings.fuse)?);
        turn.report.plans += 1;
        turn.cached_ops += graph.entries.len();
        while turn.cached_ops > MAX_CACHED_OPS
            && let Some((evicted, _)) = turn.plans.pop_lru()
        {
            turn.cached_ops -= evicted.entries.len();
        }
        turn.plans.put(graph, plan.clone());
        Ok(plan)
    }

    fn fill_slots(&self, plan: &Plan, nodes: &[Arc<Node>]) -> Result<Vec<Arc<Lease>>> {
        let lease = |place: Place| {
            let fresh = plan.slots.iter().filter(|slot| slot.stored.is_none() && slot.place == place);
            self.pools[place as usize].lease(&fresh.map(|slot| slot.bytes).collect::<Vec<_>>())
        };
        let mut fresh = [lease(Place::Device)?.into_iter(), lease(Place::Host)?.into_iter()];
        let leases = plan.slots.iter().map(|slot| match slot.stored {
            Some(value) => Lease::of(&nodes[value]),
            None => fresh[slot.place as usize].next(),
        });
        Ok(leases.collect::<Option<_>>().expect("every slot is stored or leased"))
    }

    fn run(&self, plan: &Plan, leases: &[Arc<Lease>], offsets: &[isize], scalars: &[f64]) -> Result<()> {
        for step in &plan.steps {
            match step {
                Step::Launch(launch) => self.launch(launch, leases, offsets, scalars)?,
                &Step::Copy { from, to, bytes } => {
                    let (from, to) = (&leases[from], &leases[to]);
                    if from.place() == to.place() {
                        to.backend().copy(&from.buffer, &to.buffer, bytes)?;
                    } else {
                        to.backend().write(&to.buffer, &from.backend().read(&from.buffer, 0..bytes)?)?;
                    }
                }
            }
        }
        self.device().submit()
    }

    fn launch(&self, launch: &Launch, leases: &[Arc<Lease>], offsets: &[isize], scalars: &[f64]) -> Result<()> {
        let offset = |&(index, shift): &(Option<usize>, isize)| index.map_or(0, |index| offsets[index]) + shift;
        let buffers: SmallVec<[_; 8]> = launch.buffers.iter().map(|&slot| &leases[slot].buffer).collect();
        let offsets: SmallVec<[_; 16]> = launch.offsets.iter().map(offset).collect();
        let scalars: SmallVec<[_; 16]> = launch.scalars.iter().map(|&value| scalars[value]).collect();
        let arguments = Arguments { buffers: &buffers, offsets: &offsets, scalars: &scalars };
        self.pools[launch.place as usize].backend.launch(&launch.kernel, &arguments)
    }
}
