//! Keeps pending work bounded, in ops and in the memory that it holds on to.
//!
//! A value that nobody reads, such as a running total of losses, keeps every batch that it was made from. So each thread
//! lists the nodes that it records. Whenever the device has given out some more memory, the thread adds up the computed
//! arrays that only pending ops still hold. If those are large and growing, it computes the pending values.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};
use singlet_ir::{Node, Producer, State};
use singlet_plan::size_class;

use super::Open;
use crate::Device;
use crate::scope::with_setting;

/// A thread that records this many ops without asking for a value flushes anyway.
const MAX_PENDING_OPS: usize = 1 << 15;
/// The memory that pending ops may hold and go on adding to, or an eighth of the device's limit if that is less.
const MAX_HELD_BYTES: usize = 32 << 20;
/// The list is first cleared of dropped nodes at this length.
const FIRST_PRUNING: usize = 64;

thread_local! {
    static RECORDED_SINCE_FLUSH: Cell<usize> = const { Cell::new(0) };
    static MAY_FLUSH: Cell<bool> = const { Cell::new(true) };
    static BACKLOGS: RefCell<Vec<Backlog>> = const { RefCell::new(Vec::new()) };
}

/// Runs `work`, whose ops stay pending on this thread until something asks for their values.
pub fn without_automatic_flushes<T>(work: impl FnOnce() -> T) -> T {
    with_setting(&MAY_FLUSH, false, work)
}

pub fn note_flush() {
    RECORDED_SINCE_FLUSH.set(0);
}

impl Device {
    /// `ops` is how many primitives the node stands for.
    pub(crate) fn note_recorded(&self, node: &Arc<Node>, ops: usize) {
        let may_flush = MAY_FLUSH.get();
        let has_too_many_ops = RECORDED_SINCE_FLUSH.replace(RECORDED_SINCE_FLUSH.get() + ops) >= MAX_PENDING_OPS;
        let mut overdue = BACKLOGS.with_borrow_mut(|backlogs| {
            let backlog = Backlog::of(self, backlogs);
            let overdue = if may_flush { backlog.overdue(self, has_too_many_ops) } else { Vec::new() };
            backlog.push(node);
            overdue
        });
        if may_flush && has_too_many_ops {
            overdue.push(node.clone());
        }
        if !overdue.is_empty() {
            // Whatever goes wrong either changes nothing or stays in the nodes, so the next read reports it.
            _ = self.flush(overdue);
        }
    }
}

/// What one thread has recorded on one device.
struct Backlog {
    device: Weak<Open>,
    /// Some have since been dropped or computed.
    nodes: Vec<Weak<Node>>,
    /// How many were left when those were last taken out.
    survivors: usize,
    /// At the last census: the device's count of leased bytes, and the bytes that only pending ops held.
    leased_bytes: usize,
    held_bytes: usize,
}

impl Backlog {
    fn of<'a>(device: &Device, all: &'a mut Vec<Self>) -> &'a mut Self {
        if let Some(at) = all.iter().position(|backlog| backlog.device.as_ptr() == Arc::as_ptr(&device.0)) {
            return &mut all[at];
        }
        all.retain(|backlog| backlog.device.strong_count() > 0);
        let (leased_bytes, device) = (device.executor().leased_bytes(), Arc::downgrade(&device.0));
        all.push_mut(Self { device, nodes: Vec::new(), survivors: 0, leased_bytes, held_bytes: 0 })
    }

    fn push(&mut self, node: &Arc<Node>) {
        if self.nodes.len() >= 2 * self.survivors + FIRST_PRUNING {
            self.nodes.retain(|node| node.strong_count() > 0);
            self.survivors = self.nodes.len();
        }
        self.nodes.push(Arc::downgrade(node));
    }

    /// The pending values that should be computed now. Nearly always there are none.
    fn overdue(&mut self, device: &Device, has_too_many_ops: bool) -> Vec<Arc<Node>> {
        let executor = device.executor();
        let bound = executor.memory_limit().map_or(MAX_HELD_BYTES, |limit| MAX_HELD_BYTES.min(limit / 8));
        // Flushes restart the count of ops, but can leave any number behind.
        let has_too_many_ops = has_too_many_ops || self.survivors > MAX_PENDING_OPS * 3 / 2;
        let leased_bytes = executor.leased_bytes();
        if !has_too_many_ops && leased_bytes.wrapping_sub(self.leased_bytes) <= bound / 4 {
            return Vec::new();
        }

        self.nodes.retain(|node| node.upgrade().is_some_and(|node| node.is_pending()));
        let Census { held_bytes, mut wanted } = Census::of(&self.nodes);
        // Only growth counts as a leak: a backward pass that is about to run rightly holds all its activations.
        let is_leaking = self.held_bytes > bound && held_bytes > self.held_bytes;
        (self.survivors, self.leased_bytes, self.held_bytes) = (self.nodes.len(), leased_bytes, held_bytes);
        if !has_too_many_ops && !is_leaking {
            return Vec::new();
        }
        (self.survivors, self.held_bytes) = (0, 0);
        // A value that would take more memory than it frees may never need any, once it is fused with its users.
        wanted.retain(|node| node.len * node.dtype.bytes() <= held_bytes.max(bound));
        wanted
    }
}

/// Who holds the ancestors of some pending nodes.
struct Census {
    /// The size of the computed arrays that nothing but those pending ops holds.
    held_bytes: usize,
    /// The pending nodes that something else holds, in the order in which they were made.
    wanted: Vec<Arc<Node>>,
}

impl Census {
    fn of(pending: &[Weak<Node>]) -> Self {
        let mut unvisited: Vec<Arc<Node>> = pending.iter().filter_map(Weak::upgrade).collect();
        // Each node by its id, with the number of views of it that pending ops have.
        let mut found: FxHashMap<u64, _> = unvisited.iter().map(|node| (node.id, (node.clone(), 0))).collect();
        let mut calls = FxHashSet::default();
        while let Some(node) = unvisited.pop() {
            let State::Pending(producer) = &*node.state() else { continue };
            // The outputs of a composite share its views.
            if matches!(producer, Producer::Output(call, _) if !calls.insert(call.id)) {
                continue;
            }
            for input in producer.inputs() {
                let (_, uses) = found.entry(input.node.id).or_insert_with(|| {
                    unvisited.push(input.node.clone());
                    (input.node.clone(), 0)
                });
                *uses += 1;
            }
        }

        let mut census = Self { held_bytes: 0, wanted: Vec::new() };
        for (node, uses) in found.into_values() {
            let has_other_holders = Arc::strong_count(&node) > uses + 1;
            match &*node.state() {
                State::Ready(_) if !has_other_holders => census.held_bytes += size_class(node.len * node.dtype.bytes()),
                State::Pending(producer) if has_other_holders && !producer.is_generated() => {
                    census.wanted.push(node.clone())
                }
                _ => {}
            }
        }
        census.wanted.sort_unstable_by_key(|node| node.id);
        census
    }
}
