//! Turns the pending ancestors of some nodes into plain data: a [`Graph`] that keys the plan cache, and beside it the
//! things that may change without changing the plan.

use std::collections::hash_map::Entry as Slot;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use singlet_ir::{DType, Layout, Node, Op, Result, State, View};

use crate::Place;
use crate::pool::Lease;

/// An index into [`Graph::entries`].
pub type ValueId = usize;

/// Everything that a plan depends on. Inputs come before their users.
#[derive(PartialEq, Eq, Hash)]
pub struct Graph {
    pub entries: Vec<Entry>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Entry {
    pub source: Source,
    pub dtype: DType,
    pub len: usize,
    /// Something outside this flush can still ask for the value.
    pub live: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Source {
    Stored(Place),
    Computed(Op, Vec<Edge>),
}

#[derive(PartialEq, Eq, Hash)]
pub struct Edge {
    pub value: ValueId,
    /// The view's shape and strides. Its offset is in [`Trace::offsets`].
    pub layout: Layout,
    /// An index into [`Trace::offsets`], or `None` for a view that covers its node and so starts at 0.
    pub offset: Option<usize>,
    /// The offset is a multiple of this.
    pub alignment: u8,
}

pub struct Trace {
    pub graph: Graph,
    /// The node behind each entry.
    pub nodes: Vec<Arc<Node>>,
    /// The value of each entry that is a constant.
    pub scalars: Vec<f64>,
    pub offsets: Vec<isize>,
}

impl Entry {
    pub fn op(&self) -> Option<Op> {
        match self.source {
            Source::Computed(op, _) => Some(op),
            Source::Stored(_) => None,
        }
    }

    pub fn inputs(&self) -> &[Edge] {
        match &self.source {
            Source::Computed(_, inputs) => inputs,
            Source::Stored(_) => &[],
        }
    }

    pub fn is_generated(&self) -> bool {
        self.op().is_some_and(Op::is_generated)
    }

    pub fn bytes(&self) -> usize {
        self.len * self.dtype.bytes()
    }
}

impl std::ops::Index<ValueId> for Graph {
    type Output = Entry;

    fn index(&self, value: ValueId) -> &Entry {
        &self.entries[value]
    }
}

/// The largest of 1, 2 and 4 that divides `offset`.
pub fn alignment_of(offset: isize) -> u8 {
    1 << offset.trailing_zeros().min(2)
}

struct Visit {
    node: Arc<Node>,
    /// How many views of the node the traced ops hold.
    uses: usize,
    is_root: bool,
    is_pending: bool,
}

impl Trace {
    /// Traces what `roots` need. The caller keeps other flushes out until it is done with the trace.
    pub fn of(roots: &[Arc<Node>]) -> Result<Self> {
        let mut visits = discover(roots)?;
        let mut pending: Vec<u64> = visits.iter().filter(|(_, visit)| visit.is_pending).map(|(&id, _)| id).collect();
        pending.sort_unstable();

        let mut trace = Self {
            graph: Graph { entries: Vec::with_capacity(visits.len()) },
            nodes: Vec::with_capacity(visits.len()),
            scalars: Vec::with_capacity(visits.len()),
            offsets: Vec::new(),
        };
        let mut ids = FxHashMap::with_capacity_and_hasher(visits.len(), Default::default());
        for id in pending {
            let visit = visits.remove(&id).expect("pending nodes were visited");
            let (source, scalar) = match &*visit.node.state() {
                State::Pending { op, inputs, scalar } => {
                    let edges = inputs.iter().map(|view| {
                        // Stored nodes are numbered as they are first used: their own ids differ from step to step.
                        let value = *ids.entry(view.node.id).or_insert_with(|| {
                            trace.push_stored(visits.remove(&view.node.id).expect("inputs were visited"))
                        });
                        trace.edge(value, view)
                    });
                    (Source::Computed(*op, edges.collect()), *scalar)
                }
                State::Ready(_) | State::Failed(_) => unreachable!("only a flush computes a node"),
            };
            ids.insert(id, trace.push(visit, source, scalar));
        }
        Ok(trace)
    }

    fn edge(&mut self, value: ValueId, view: &View) -> Edge {
        let offset = (!view.layout.covers(view.node.len)).then(|| {
            self.offsets.push(view.layout.offset);
            self.offsets.len() - 1
        });
        let layout = Layout { offset: 0, ..view.layout.clone() };
        Edge { value, layout, offset, alignment: alignment_of(view.layout.offset) }
    }

    fn push_stored(&mut self, visit: Visit) -> ValueId {
        let place = Lease::of(&visit.node).expect("the node was seen to be stored").place();
        self.push(visit, Source::Stored(place), 0.0)
    }

    fn push(&mut self, visit: Visit, source: Source, scalar: f64) -> ValueId {
        // A generated node is as cheap to make again as to load, so a mere handle is no reason to store it.
        let is_generated = matches!(source, Source::Computed(op, _) if op.is_generated());
        let is_held = Arc::strong_count(&visit.node) > visit.uses + 1;
        let live = visit.is_root || (is_held && !is_generated);
        self.graph.entries.push(Entry { source, dtype: visit.node.dtype, len: visit.node.len, live });
        self.nodes.push(visit.node);
        self.scalars.push(scalar);
        self.nodes.len() - 1
    }
}

fn discover(roots: &[Arc<Node>]) -> Result<FxHashMap<u64, Visit>> {
    let mut visits: FxHashMap<u64, Visit> = FxHashMap::default();
    let mut stack: Vec<(Arc<Node>, bool)> = roots.iter().map(|root| (root.clone(), true)).collect();
    while let Some((node, is_root)) = stack.pop() {
        let visit = match visits.entry(node.id) {
            Slot::Occupied(visit) => visit.into_mut(),
            Slot::Vacant(slot) => {
                let is_pending = match &*node.state() {
                    State::Pending { inputs, .. } => {
                        stack.extend(inputs.iter().map(|view| (view.node.clone(), false)));
                        true
                    }
                    State::Ready(_) => false,
                    State::Failed(cause) => return Err(cause.clone()),
                };
                slot.insert(Visit { node, uses: 0, is_root: false, is_pending })
            }
        };
        visit.uses += usize::from(!is_root);
        visit.is_root |= is_root;
    }
    Ok(visits)
}
