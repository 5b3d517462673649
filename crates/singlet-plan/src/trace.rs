//! Walks the pending ancestors of some nodes. It writes down an [`Outline`] that keys the plan cache, and beside it the
//! things that may change without changing the plan. Every flush does this, so it hashes no node and allocates little.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use singlet_ir::{Call, Node, Op, Producer, Result, State, View};

use crate::Place;
use crate::outline::{Array, Item, Outline};
use crate::pool::Lease;

#[derive(Default)]
pub struct Trace {
    pub outline: Outline,
    pub nodes: Vec<Arc<Node>>,
    /// The values of the constants and of the calls' scalars, in the outline's order.
    pub scalars: Vec<f64>,
    /// The same for the offsets of the views that do not cover their nodes.
    pub offsets: Vec<isize>,
}

struct Visit {
    node: Arc<Node>,
    /// How many views of the node the traced ops hold.
    uses: usize,
    is_root: bool,
    /// Where it is, if it has been computed.
    place: Option<Place>,
    /// Its index among the trace's nodes, once it has one.
    index: Option<usize>,
}

/// The nodes that a flush involves, each once.
#[derive(Default)]
struct Visits {
    list: Vec<Visit>,
    /// The ids of the calls whose inputs have been counted.
    calls: Vec<u64>,
    /// For each pending node: the id of its op, its index among that op's outputs, and its place in the list.
    pending: Vec<(u64, usize, usize)>,
}

impl Trace {
    /// Traces what `roots` need. The caller keeps other flushes out until it is done with the trace.
    pub fn of(roots: &[Arc<Node>]) -> Result<Self> {
        let Visits { list: mut visits, mut pending, .. } = Visits::of(roots)?;
        pending.sort_unstable();

        let (outline, nodes) = (Outline::with_capacity(visits.len()), Vec::with_capacity(visits.len()));
        let (mut trace, mut last_call) = (Self { outline, nodes, ..Self::default() }, None);
        for (id, _, at) in pending {
            let is_held = visits[at].is_held();
            let node = visits[at].node.clone();
            let State::Pending(producer) = &*node.state() else { unreachable!("only a flush computes a node") };
            // A generated node is as cheap to make again as to load, so a mere handle is no reason to store it.
            let live = visits[at].is_root || (is_held && !producer.is_generated());
            let array = Array { dtype: node.dtype, len: node.len, live };
            let item = match producer {
                Producer::Primitive { op, inputs, scalar } => {
                    inputs.iter().for_each(|view| trace.add_edge(&mut visits, view));
                    trace.scalars.extend((*op == Op::Constant).then_some(scalar));
                    Item::Primitive(*op, inputs.len(), array)
                }
                Producer::Output(call, index) => {
                    if last_call.replace(id) != Some(id) {
                        trace.add_call(&mut visits, call);
                    }
                    Item::Output(*index, array)
                }
            };
            trace.add_node(&mut visits[at], item);
        }
        Ok(trace)
    }

    fn add_call(&mut self, visits: &mut [Visit], call: &Call) {
        for input in &call.inputs {
            match input {
                Some(view) => self.add_edge(visits, view),
                None => self.outline.push_absent_edge(),
            }
        }
        self.scalars.extend(call.scalars.iter().flatten().map(|scalar| scalar.value));
        self.outline.push_call(&call.composite, call.inputs.len(), &call.scalars);
    }

    fn add_edge(&mut self, visits: &mut [Visit], view: &View) {
        let (View { node, layout }, visit) = (view, &mut visits[view.node.mark.load(Ordering::Relaxed)]);
        // Stored nodes are numbered as they are first used: their own ids differ from step to step.
        let index = visit.index.unwrap_or_else(|| {
            let array = Array { dtype: node.dtype, len: node.len, live: visit.is_root || visit.is_held() };
            self.add_node(visit, Item::Stored(visit.place.expect("pending nodes come before their users"), array))
        });
        let has_offset = !layout.covers(node.len);
        self.offsets.extend(has_offset.then_some(layout.offset));
        self.outline.push_edge(index, view, has_offset);
    }

    fn add_node(&mut self, visit: &mut Visit, item: Item) -> usize {
        self.outline.push(item);
        self.nodes.push(visit.node.clone());
        *visit.index.insert(self.nodes.len() - 1)
    }
}

impl Visit {
    /// Whether anything holds the node but the traced ops and this visit.
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.node) > self.uses + 1
    }
}

impl Visits {
    fn of(roots: &[Arc<Node>]) -> Result<Self> {
        let mut visits = Self::default();
        roots.iter().for_each(|root| visits.visit(root).is_root = true);
        let mut next = 0;
        while let Some(node) = visits.list.get(next).map(|visit| visit.node.clone()) {
            match &*node.state() {
                State::Pending(Producer::Primitive { inputs, .. }) => {
                    visits.pending.push((node.id, 0, next));
                    inputs.iter().for_each(|view| visits.visit(&view.node).uses += 1);
                }
                State::Pending(Producer::Output(call, index)) => {
                    visits.pending.push((call.id, *index, next));
                    visits.visit_call(call);
                }
                State::Ready(storage) => visits.list[next].place = storage.downcast_ref().map(Lease::place),
                State::Failed(cause) => return Err(cause.clone()),
            }
            next += 1;
        }
        Ok(visits)
    }

    /// Lists the node unless it has been, and marks it with its place in the list.
    fn visit(&mut self, node: &Arc<Node>) -> &mut Visit {
        let mut at = node.mark.load(Ordering::Relaxed);
        if self.list.get(at).is_none_or(|visit| !Arc::ptr_eq(&visit.node, node)) {
            at = self.list.len();
            node.mark.store(at, Ordering::Relaxed);
            self.list.push(Visit { node: node.clone(), uses: 0, is_root: false, place: None, index: None });
        }
        &mut self.list[at]
    }

    /// Its other outputs are listed too, or a later flush would do all its work again for them.
    fn visit_call(&mut self, call: &Call) {
        if self.calls.get(call.mark.load(Ordering::Relaxed)) == Some(&call.id) {
            return;
        }
        call.mark.store(self.calls.len(), Ordering::Relaxed);
        self.calls.push(call.id);
        call.inputs.iter().flatten().for_each(|view| self.visit(&view.node).uses += 1);
        call.outputs().iter().for_each(|output| _ = self.visit(output));
    }
}
