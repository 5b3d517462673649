//! The tape. It is apart from the graph: it holds only the tensors that each gradient needs, and lets go of them as
//! the backward pass uses them. Gradients are written in ordinary ops, next to the ops that they belong to.
//!
//! A saved tensor is untracked, and beside it is the record that it had. [`Tensor::backward`] ignores that.
//! [`Tensor::grad`] puts it back, so that the same rules are recorded on the tape and can be differentiated in turn.

mod backward;
mod grad;
mod pass;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use singlet_ir::Dims;
use smallvec::SmallVec;

use crate::gradients::{SlabPart, Slice};
use crate::origin::Origin;
use crate::recompute::Recomputation;
use crate::scope::with_setting;
use crate::{DType, Result, Tensor};

thread_local! {
    static IS_RECORDING: Cell<bool> = const { Cell::new(true) };
}

/// Runs `work` without recording gradients, on this thread.
pub fn no_grad<T>(work: impl FnOnce() -> T) -> T {
    with_setting(&IS_RECORDING, false, work)
}

/// Runs `work` with gradients recorded, even inside [`no_grad`].
pub fn with_recording<T>(work: impl FnOnce() -> T) -> T {
    with_setting(&IS_RECORDING, true, work)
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
    /// The tensor is from [`Tensor::requires_grad`], and rests on nothing that is tracked.
    Input,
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
    /// One for each saved tensor.
    sources: SmallVec<[Source; 2]>,
    /// If the op is in one, what it saved may have to be computed again.
    block: Option<Arc<Recomputation>>,
    rule: Arc<Rule>,
    /// The rule starts work on a device, and so can run out of memory.
    is_eager: bool,
}

/// Where the gradient of a saved tensor goes, if the rule that uses it is differentiated.
#[derive(Clone)]
enum Source {
    Constant,
    Tracked(Arc<Record>),
    /// It is the op's own result, whose record cannot hold itself.
    Result,
}

/// What an edge's rule returns.
#[derive(Clone, Copy)]
enum Gives {
    /// A term of the input's gradient.
    Term,
    /// The same, and it leaves the terms of the later edges for them.
    Terms,
    /// The same for a part of the input.
    Slice(Slice),
    /// The sum of the terms so far, which it gets after the saved tensors, and its own.
    Sum,
    /// It is never called. The edge leads from a derivative to what was differentiated, and only shows what that rests on.
    Nothing,
}

impl Edge {
    fn carries_gradient(&self) -> bool {
        !matches!(self.gives, Gives::Nothing)
    }
}

impl Record {
    pub fn leaf() -> Arc<Self> {
        Self::new(Edges::Leaf(None))
    }

    /// Notes where this leaf's variable now lies.
    pub fn place_like(&self, value: &Tensor) {
        *self.edges.lock() = Edges::Leaf(SlabPart::of(value));
    }

    /// Those that can be reached from here and have at least the id `first`, in the order in which they were made.
    pub fn made_since(self: &Arc<Self>, first: u64) -> Vec<Arc<Self>> {
        self.reached(first, |_| true)
    }

    /// The same along only the edges that it `follows`.
    fn reached(self: &Arc<Self>, first: u64, follows: fn(&Edge) -> bool) -> Vec<Arc<Self>> {
        let (mut found, mut stack) = (BTreeMap::new(), vec![self.clone()]);
        while let Some(record) = stack.pop() {
            if record.id >= first
                && found.insert(record.id, record.clone()).is_none()
                && let Edges::To(edges) = &*record.edges.lock()
            {
                stack.extend(edges.iter().filter(|edge| follows(edge)).map(|edge| edge.input.clone()));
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
            Edges::Leaf(_) | Edges::Input | Edges::Released => Vec::new(),
        }
    }
}

impl Drop for Record {
    // The derived drop would recurse, and a long tape would overflow the stack.
    fn drop(&mut self) {
        let mut orphans = self.take_edges();
        while let Some(edge) = orphans.pop() {
            let sources = edge.sources.into_iter().filter_map(|source| match source {
                Source::Tracked(record) => Some(record),
                Source::Constant | Source::Result => None,
            });
            for mut record in sources.chain([edge.input]).filter_map(Arc::into_inner) {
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
    ///
    /// For its second derivative to be right, the rule uses only tracked ops, and each saved tensor that moves with an
    /// input is either tracked or this result itself.
    pub(crate) fn with_gradient<const N: usize>(
        self,
        input: &Tensor,
        saved: [&Tensor; N],
        rule: impl Fn(&Tensor, &[Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Tensor {
        if !self.tracks(input) {
            return self;
        }
        let saved = saved.map(Tensor::clone).into();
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
        saved: Vec<Tensor>,
        rule: impl Fn(&Tensor, &[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Tensor {
        let mut tracked = (0..inputs.len()).filter(|&index| self.tracks(inputs[index])).collect::<Dims>().into_iter();
        let Some(first) = tracked.next() else { return self };
        let compute_all: Arc<Rule> = Arc::new(move |g, saved, all| {
            *all = rule(g, saved)?;
            Ok(all[first].clone())
        });
        let result = self.with_edge(inputs[first], Gives::Terms, saved, compute_all);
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

    fn with_edge(mut self, input: &Tensor, gives: Gives, mut saved: Vec<Tensor>, rule: Arc<Rule>) -> Tensor {
        let Some(record) = input.record.clone() else { return self };
        let op = Origin::current().map_or("view", |origin| origin.op);
        let (shape, dtype) = (input.shape().into(), input.dtype());
        let sources = self.take_sources(&mut saved);
        let edge = Edge { op, input: record, shape, dtype, gives, saved, sources, block: None, rule, is_eager: false };
        let record = self.record.get_or_insert_with(|| Record::new(Edges::To(Vec::new())));
        match Arc::get_mut(record).map(|record| record.edges.get_mut()) {
            Some(Edges::To(edges)) => edges.push(edge),
            _ => unreachable!("a result is computed from detached tensors before its gradient is declared"),
        }
        self
    }

    /// Detaches the tensors that this result saves, and returns what each was.
    fn take_sources(&self, saved: &mut [Tensor]) -> SmallVec<[Source; 2]> {
        let is_result = |tensor: &Tensor| {
            !tensor.is_tracked()
                && Arc::ptr_eq(&tensor.view().node, &self.view().node)
                && tensor.layout() == self.layout()
        };
        // The last, since a user's function may return one of its inputs, which are saved before its result.
        let result = saved.iter().rposition(is_result);
        let source = |(index, tensor): (usize, &mut Tensor)| match tensor.record.take() {
            Some(record) => Source::Tracked(record),
            None if result == Some(index) => Source::Result,
            None => Source::Constant,
        };
        saved.iter_mut().enumerate().map(source).collect()
    }

    /// Zeros that take no memory, and whose gradient goes where this tensor's does.
    pub(crate) fn stand_in(&self) -> Tensor {
        // As a parameter, it is not counted among the activations.
        let mut zeros = self.zeros_shaped(self.shape()).into_parameter();
        zeros.record = self.record.clone();
        zeros
    }

    /// The same values, with no gradient flowing through them.
    pub fn detach(&self) -> Tensor {
        self.with_layout(self.layout().clone())
    }

    /// Whether a backward pass through this tensor would reach a [`Variable`](crate::Variable), or a tensor from
    /// [`requires_grad`](Self::requires_grad).
    pub fn is_tracked(&self) -> bool {
        self.record.is_some()
    }
}
