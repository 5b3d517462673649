//! The tape. It is apart from the graph: it holds only the tensors that each gradient needs, and lets go of them as
//! the backward pass uses them. Gradients are written in ordinary ops, next to the ops that they belong to.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use singlet_ir::Dims;

use crate::gradients::{Collector, SlabPart, Slice, Terms};
use crate::origin::Origin;
use crate::recompute::{Activations, Recomputation};
use crate::scope::with_setting;
use crate::{DType, Gradients, Result, Tensor, autocast};

thread_local! {
    static IS_RECORDING: Cell<bool> = const { Cell::new(true) };
}

/// Runs `work` without recording gradients, on this thread.
pub fn no_grad<T>(work: impl FnOnce() -> T) -> T {
    with_setting(&IS_RECORDING, false, work)
}

pub fn is_recording() -> bool {
    IS_RECORDING.get()
}

/// How one tracked tensor's gradient reaches the tensors that it was made from.
pub struct Record {
    /// Grows with every record made, so that descending order visits a result before its inputs.
    pub id: u64,
    edges: Mutex<Edges>,
}

enum Edges {
    /// The tensor is a variable's value, which may be packed with others.
    Leaf(Option<SlabPart>),
    To(Vec<Edge>),
    Released,
}

/// Takes the result's gradient, the saved tensors, and what the result's earlier edges have left for the later ones.
type Rule = dyn Fn(&Tensor, &[Tensor], &mut Vec<Tensor>) -> Result<Tensor> + Send + Sync;

#[derive(Clone)]
struct Edge {
    /// The op whose gradient it is part of.
    op: &'static str,
    input: Arc<Record>,
    shape: Dims,
    dtype: DType,
    gives: Gives,
    saved: Vec<Tensor>,
    /// If the op is in one, what it saved may have to be computed again.
    block: Option<Arc<Recomputation>>,
    rule: Arc<Rule>,
    /// The rule starts work on a device, and so can run out of memory.
    is_eager: bool,
}

/// What an edge's rule returns.
#[derive(Clone, Copy)]
enum Gives {
    /// A term of the input's gradient.
    Term,
    /// The same for a part of the input.
    Slice(Slice),
    /// The sum of the terms so far, which it gets after the saved tensors, and its own.
    Sum,
}

impl Record {
    pub fn leaf() -> Arc<Self> {
        Self::new(Edges::Leaf(None))
    }

    /// Notes where this leaf's variable now lies.
    pub fn place_like(&self, value: &Tensor) {
        *self.edges.lock() = Edges::Leaf(SlabPart::of(value));
    }

    /// Walks the edges that can be reached from here. Returns the id and the place of each packed variable that one
    /// ends at, and whether any is eager.
    fn survey(self: &Arc<Self>) -> (Vec<(u64, SlabPart)>, bool) {
        let (mut packed, mut has_eager_edge, mut seen) = (Vec::new(), false, FxHashSet::default());
        let mut stack = vec![self.clone()];
        while let Some(record) = stack.pop() {
            match &*record.edges.lock() {
                Edges::Leaf(Some(place)) => packed.push((record.id, place.clone())),
                Edges::To(edges) if seen.insert(record.id) => {
                    has_eager_edge |= edges.iter().any(|edge| edge.is_eager);
                    stack.extend(edges.iter().map(|edge| edge.input.clone()));
                }
                _ => {}
            }
        }
        (packed, has_eager_edge)
    }

    /// Lets go of all the edges that can be reached from here.
    fn release_all(self: &Arc<Self>) {
        for record in self.made_since(0) {
            if let edges @ Edges::To(_) = &mut *record.edges.lock() {
                *edges = Edges::Released;
            }
        }
    }

    /// Those that can be reached from here and have at least the id `first`, in the order in which they were made.
    pub fn made_since(self: &Arc<Self>, first: u64) -> Vec<Arc<Self>> {
        let (mut found, mut stack) = (BTreeMap::new(), vec![self.clone()]);
        while let Some(record) = stack.pop() {
            if record.id >= first
                && found.insert(record.id, record.clone()).is_none()
                && let Edges::To(edges) = &*record.edges.lock()
            {
                stack.extend(edges.iter().map(|edge| edge.input.clone()));
            }
        }
        found.into_values().collect()
    }

    /// Lets `edit` change what each edge has saved, and the block that it belongs to.
    pub fn edit_saved(&self, mut edit: impl FnMut(&mut [Tensor], &mut Option<Arc<Recomputation>>)) {
        if let Edges::To(edges) = &mut *self.edges.lock() {
            edges.iter_mut().for_each(|edge| edit(&mut edge.saved, &mut edge.block));
        }
    }

    fn new(edges: Edges) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), edges: Mutex::new(edges) })
    }

    fn take_edges(&mut self) -> Vec<Edge> {
        match self.edges.get_mut() {
            Edges::To(edges) => std::mem::take(edges),
            Edges::Leaf(_) | Edges::Released => Vec::new(),
        }
    }
}

impl Drop for Record {
    // The derived drop would recurse, and a long tape would overflow the stack.
    fn drop(&mut self) {
        let mut orphans = self.take_edges();
        while let Some(edge) = orphans.pop() {
            if let Some(mut record) = Arc::into_inner(edge.input) {
                orphans.append(&mut record.take_edges());
            }
        }
    }
}

impl Tensor {
    /// Says how this new result's gradient reaches `input`, if that is tracked. It is called once for each input.
    ///
    /// `rule` gets the result's gradient and the `saved` tensors, and must capture no others. What it returns is summed
    /// over any axes that `input` was broadcast along, and cast to `input`'s dtype.
    pub(crate) fn with_gradient<const N: usize>(
        self,
        input: &Tensor,
        saved: [&Tensor; N],
        rule: impl Fn(&Tensor, &[Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Tensor {
        if !self.tracks(input) {
            return self;
        }
        let saved = saved.map(Tensor::detach).into();
        self.with_edge(
            input,
            Gives::Term,
            saved,
            Arc::new(move |g, saved, _| rule(g, saved.try_into().expect("N tensors were saved"))),
        )
    }

    /// The same for an op whose gradients share their work: `rule` returns one for each of `inputs`. Those that are not
    /// needed are dropped before anything computes them.
    pub(crate) fn with_gradients(
        self,
        inputs: &[&Tensor],
        mut saved: Vec<Tensor>,
        rule: impl Fn(&Tensor, &[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Tensor {
        let mut tracked = (0..inputs.len()).filter(|&index| self.tracks(inputs[index])).collect::<Dims>().into_iter();
        let Some(first) = tracked.next() else { return self };
        let compute_all: Arc<Rule> = Arc::new(move |g, saved, all| {
            *all = rule(g, saved)?;
            Ok(all[first].clone())
        });
        saved.iter_mut().for_each(|tensor| tensor.record = None);
        let result = self.with_edge(inputs[first], Gives::Term, saved, compute_all);
        tracked.fold(result, |result, index| {
            result.with_edge(inputs[index], Gives::Term, Vec::new(), Arc::new(move |_, _, all| Ok(all[index].clone())))
        })
    }

    /// The same for a view of a slice of `input`.
    pub(crate) fn with_gradient_of_slice(self, input: &Tensor, slice: Slice) -> Tensor {
        if !self.tracks(input) {
            return self;
        }
        self.with_edge(input, Gives::Slice(slice), Vec::new(), Arc::new(|g, _, _| Ok(g.clone())))
    }

    /// The same for a lookup in `table`, whose gradient is zero but for the places that `index` names. `rule` gets the
    /// result's gradient, the index and the table's gradient so far, and adds to that, so that a table which is used
    /// several times needs only one array.
    pub(crate) fn with_sparse_gradient(
        self,
        table: &Tensor,
        index: &Tensor,
        rule: impl Fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Tensor {
        if !self.tracks(table) {
            return self;
        }
        let rule = move |g: &Tensor, saved: &[Tensor], _: &mut _| rule(&g.widened(), &saved[0], &saved[1].widened());
        self.with_edge(table, Gives::Sum, vec![index.detach()], Arc::new(rule))
    }

    /// Says that the rules of this new result's gradient start work on a device, where others only record it.
    pub(crate) fn with_eager_gradient(self) -> Tensor {
        if let Some(record) = &self.record
            && let Edges::To(edges) = &mut *record.edges.lock()
        {
            edges.iter_mut().for_each(|edge| edge.is_eager = true);
        }
        self
    }

    pub(crate) fn tracks(&self, input: &Tensor) -> bool {
        input.is_tracked() && IS_RECORDING.get() && self.dtype().is_float()
    }

    fn with_edge(mut self, input: &Tensor, gives: Gives, saved: Vec<Tensor>, rule: Arc<Rule>) -> Tensor {
        let Some(record) = input.record.clone() else { return self };
        let op = Origin::current().map_or("view", |origin| origin.op);
        let (shape, dtype) = (input.shape().into(), input.dtype());
        let edge = Edge { op, input: record, shape, dtype, gives, saved, block: None, rule, is_eager: false };
        let record = self.record.get_or_insert_with(|| Record::new(Edges::To(Vec::new())));
        match Arc::get_mut(record).map(|record| record.edges.get_mut()) {
            Some(Edges::To(edges)) => edges.push(edge),
            _ => unreachable!("a result is computed from detached tensors before its gradient is declared"),
        }
        self
    }

    /// The same values, with no gradient flowing through them.
    pub fn detach(&self) -> Tensor {
        self.with_layout(self.layout().clone())
    }

    /// Whether a backward pass through this tensor would reach a [`Variable`](crate::Variable).
    pub fn is_tracked(&self) -> bool {
        self.record.is_some()
    }

    /// The gradients of this one-element tensor with respect to the variables that it depends on.
    ///
    /// The tape is released, so a loss that is kept afterwards pins no activations. The gradients are not tracked.
    pub fn backward(&self) -> Result<Gradients> {
        self.differentiate(false)
    }

    /// As [`backward`](Self::backward), but keeps the tape, so that another loss can go back through the same ops.
    pub fn backward_keeping_tape(&self) -> Result<Gradients> {
        self.differentiate(true)
    }

    fn differentiate(&self, keep_tape: bool) -> Result<Gradients> {
        let refuse = |reason: &str| Tensor::refuse("backward", &[self], reason);
        if self.len() != 1 {
            return Err(refuse("a loss must have one element; take its sum or its mean first"));
        }
        let root = self.record.clone().ok_or_else(|| {
            refuse("it depends on no trainable variable, or was detached, or was computed under `no_grad`")
        })?;
        self.check_nan_trace()?;
        let mut seed = Terms::new(self.shape());
        seed.add(None, self.constant(1.0, self.dtype()).broadcast(self.shape()).with_checks_of(self))?;

        // A pass that can run out of memory keeps the tape until it is through, so that it can be repeated.
        let (packed_inputs, can_run_out) = root.survey();
        let mut gradients = Collector::new(packed_inputs);
        let mut waiting = BTreeMap::from([(root.id, (root.clone(), seed))]);
        let mut activations = Activations::default();
        while let Some((id, (record, terms))) = waiting.pop_last() {
            let gradient = terms.sum()?;
            let edges = match &mut *record.edges.lock() {
                Edges::Leaf(_) => {
                    gradients.add(&[(id, gradient)]);
                    continue;
                }
                Edges::Released => {
                    return Err(refuse("an earlier call released its tape; make that one `backward_keeping_tape`"));
                }
                Edges::To(edges) if keep_tape || can_run_out => edges.clone(),
                state => match std::mem::replace(state, Edges::Released) {
                    Edges::To(edges) => edges,
                    _ => unreachable!("the other states were matched above"),
                },
            };
            let (mut shared, mut completed) = (Vec::new(), Vec::new());
            for Edge { op, input, shape, dtype, gives, mut saved, block, rule, .. } in edges {
                let _origin = Origin::backward(op);
                activations.fetch(&mut saved, block.as_deref());
                let id = input.id;
                let (_, terms) = waiting.entry(id).or_insert_with(|| (input, Terms::new(&shape)));
                if let Gives::Sum = gives {
                    saved.push(terms.take_whole().unwrap_or_else(|| gradient.widened().zeros_shaped(&shape)));
                }
                let part = autocast(DType::F32, || rule(&gradient, &saved, &mut shared))?;
                let (slice, part) = match gives {
                    Gives::Slice(slice) => (Some(slice), part),
                    Gives::Term | Gives::Sum => (None, part.sum_to(&shape).into_dtype(dtype)),
                };
                part.check_nan_trace()?;
                terms.add(slice, part)?;
                if gradients.completes(id)
                    && let Some((_, terms)) = waiting.remove(&id)
                {
                    completed.push((id, terms.sum()?));
                    // A vector waits for the next, so that a norm's weight and bias are written by one kernel.
                    if shape.len() > 1 {
                        gradients.add(&std::mem::take(&mut completed));
                    }
                }
            }
            gradients.add(&completed);
        }
        if can_run_out && !keep_tape {
            root.release_all();
        }
        self.device().executor().note_activations(activations.peak_bytes());
        if self.is_pending() {
            self.device().anticipate(&self.view().node);
        }
        Ok(gradients.finish())
    }
}
