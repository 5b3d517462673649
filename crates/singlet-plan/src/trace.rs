//! Walks the pending ancestors of some nodes. It writes down an [`Outline`] that keys the plan cache, and beside it the
//! things that may change without changing the plan. Every flush does this, so it hashes no node and allocates little.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use singlet_ir::{DType, Layout, Node, Op, Result, State, View};

use crate::Place;
use crate::graph::{Definition, Edge, Entry, Graph, ValueId, alignment_of};
use crate::pool::Lease;

#[derive(Default)]
pub struct Trace {
    pub outline: Outline,
    /// The node behind each entry.
    pub nodes: Vec<Arc<Node>>,
    /// The value of each entry that is a constant.
    pub scalars: Vec<f64>,
    pub offsets: Vec<isize>,
}

/// A [`Graph`] in two flat lists, which are quick to build, hash and compare.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Outline {
    heads: Vec<Head>,
    /// For each input of each entry: its value, alignment, whether it has an offset, its rank, sizes and strides.
    edges: Vec<isize>,
}

#[derive(PartialEq, Eq, Hash)]
struct Head {
    origin: Origin,
    dtype: DType,
    len: usize,
    live: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    Stored(Place),
    /// The op, and its number of inputs.
    Computed(Op, usize),
}

struct Visit {
    node: Arc<Node>,
    /// How many views of the node the traced ops hold.
    uses: usize,
    is_root: bool,
    is_pending: bool,
    value: Option<ValueId>,
}

impl Outline {
    /// The number of entries.
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    pub fn graph(&self) -> Graph {
        let (mut rest, mut offsets) = (&self.edges[..], 0..);
        let mut next_edge = || {
            let (&[value, alignment, has_offset, rank], axes) =
                rest.split_first_chunk().expect("every input is listed");
            let (shape, strides);
            (shape, rest) = axes.split_at(rank as usize);
            (strides, rest) = rest.split_at(rank as usize);
            let shape = shape.iter().map(|&size| size as usize).collect();
            let (layout, offset) = (
                Layout { shape, strides: strides.into(), offset: 0 },
                (has_offset == 1).then(|| offsets.next()).flatten(),
            );
            Edge { value: value as ValueId, layout, offset, alignment: alignment as u8 }
        };
        let entries = self.heads.iter().map(|&Head { origin, dtype, len, live }| {
            let definition = match origin {
                Origin::Stored(place) => Definition::Stored(place),
                Origin::Computed(op, inputs) => Definition::Computed(op, (0..inputs).map(|_| next_edge()).collect()),
            };
            Entry { definition, dtype, len, live }
        });
        Graph { entries: entries.collect() }
    }
}

impl Trace {
    /// Traces what `roots` need. The caller keeps other flushes out until it is done with the trace.
    pub fn of(roots: &[Arc<Node>]) -> Result<Self> {
        let mut visits = discover(roots)?;
        let mut pending: Vec<(u64, usize)> = visits
            .iter()
            .zip(0..)
            .filter(|(visit, _)| visit.is_pending)
            .map(|(visit, at)| (visit.node.id, at))
            .collect();
        pending.sort_unstable();

        let mut trace = Self::default();
        trace.outline.heads.reserve(visits.len());
        trace.outline.edges.reserve(16 * pending.len());
        for (_, at) in pending {
            let node = visits[at].node.clone();
            let (origin, scalar) = match &*node.state() {
                State::Pending { op, inputs, scalar } => {
                    inputs.iter().for_each(|view| trace.add_edge(&mut visits[mark_of(&view.node)], view));
                    (Origin::Computed(*op, inputs.len()), *scalar)
                }
                State::Ready(_) | State::Failed(_) => unreachable!("only a flush computes a node"),
            };
            drop(node);
            trace.add_entry(&mut visits[at], origin, scalar);
        }
        Ok(trace)
    }

    fn add_edge(&mut self, input: &mut Visit, View { node, layout }: &View) {
        // Stored nodes are numbered as they are first used: their own ids differ from step to step.
        let value = input.value.unwrap_or_else(|| {
            let place = Lease::of(node).expect("the node was seen to be stored").place();
            self.add_entry(input, Origin::Stored(place), 0.0)
        });
        let has_offset = !layout.covers(node.len);
        self.offsets.extend(has_offset.then_some(layout.offset));
        let edges = &mut self.outline.edges;
        edges.extend([value as isize, alignment_of(layout.offset).into(), has_offset.into(), layout.rank() as isize]);
        edges.extend(layout.shape.iter().map(|&size| size as isize));
        edges.extend_from_slice(&layout.strides);
    }

    fn add_entry(&mut self, visit: &mut Visit, origin: Origin, scalar: f64) -> ValueId {
        // A generated node is as cheap to make again as to load, so a mere handle is no reason to store it.
        let is_generated = matches!(origin, Origin::Computed(op, _) if op.is_generated());
        let is_held = Arc::strong_count(&visit.node) > visit.uses + 1;
        let live = visit.is_root || (is_held && !is_generated);
        self.outline.heads.push(Head { origin, dtype: visit.node.dtype, len: visit.node.len, live });
        self.nodes.push(visit.node.clone());
        self.scalars.push(scalar);
        *visit.value.insert(self.nodes.len() - 1)
    }
}

fn mark_of(node: &Node) -> usize {
    node.mark.load(Ordering::Relaxed)
}

/// Lists each node once, and marks it with its place in the list.
fn discover(roots: &[Arc<Node>]) -> Result<Vec<Visit>> {
    fn visit<'a>(visits: &'a mut Vec<Visit>, node: &Arc<Node>) -> &'a mut Visit {
        let mut at = mark_of(node);
        if visits.get(at).is_none_or(|visit| !Arc::ptr_eq(&visit.node, node)) {
            at = visits.len();
            node.mark.store(at, Ordering::Relaxed);
            visits.push(Visit { node: node.clone(), uses: 0, is_root: false, is_pending: false, value: None });
        }
        &mut visits[at]
    }

    let mut visits = Vec::new();
    roots.iter().for_each(|root| visit(&mut visits, root).is_root = true);
    let mut next = 0;
    while let Some(node) = visits.get(next).map(|visit| visit.node.clone()) {
        match &*node.state() {
            State::Pending { inputs, .. } => {
                visits[next].is_pending = true;
                inputs.iter().for_each(|view| visit(&mut visits, &view.node).uses += 1);
            }
            State::Ready(_) => {}
            State::Failed(cause) => return Err(cause.clone()),
        }
        next += 1;
    }
    Ok(visits)
}
