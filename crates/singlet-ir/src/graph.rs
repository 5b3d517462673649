use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::{Composite, DType, Error, Op, View};

/// The memory behind a computed node. Only the executor knows its type.
pub type Storage = Arc<dyn Any + Send + Sync>;

/// The operands of a primitive.
pub type Inputs = SmallVec<[View; 2]>;

/// One dense array, or the promise of one.
///
/// The executor reads a node's reference count to learn whether anything can still ask for its values.
pub struct Node {
    /// Grows with every node and call made, so that sorting by it puts inputs first.
    pub id: u64,
    /// The type of the elements.
    pub dtype: DType,
    /// The number of elements.
    pub len: usize,
    /// For the executor to note where it has listed the node. It may be left from an earlier flush.
    pub mark: AtomicUsize,
    state: Mutex<State>,
}

/// How far a node has come.
pub enum State {
    /// Not computed yet.
    Pending(Producer),
    /// Computed. The inputs have been let go.
    Ready(Storage),
    /// The work that was to compute it failed.
    Failed(Error),
}

/// What computes a pending node.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "boxing the inputs would cost every op another allocation")]
pub enum Producer {
    /// A primitive.
    Primitive {
        /// Which.
        op: Op,
        /// Its operands.
        inputs: Inputs,
        /// The value of an [`Op::Constant`]. It is kept out of the op so that plans do not depend on it.
        scalar: f64,
    },
    /// The output with this index of a composite.
    Output(Arc<Call>, usize),
}

/// A composite applied to its operands. The nodes of its outputs share it.
pub struct Call {
    /// From the same count as a node's.
    pub id: u64,
    /// What is computed.
    pub composite: Composite,
    /// Its arrays. An optional one that was not given is `None`.
    pub inputs: Vec<Option<View>>,
    /// The same for its numbers. Plans do not depend on their values.
    pub scalars: Vec<Option<Scalar>>,
    /// As a node's.
    pub mark: AtomicUsize,
    outputs: Mutex<SmallVec<[Weak<Node>; 5]>>,
}

/// A number that reaches kernels as a uniform.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scalar {
    /// A value of `dtype`.
    pub value: f64,
    /// Its type.
    pub dtype: DType,
    /// Once its call has been [captured](crate::composite::Captured), the index of the scalar that takes its place.
    pub slot: Option<u32>,
}

/// The copies of calls, by the ids of the originals. They are weak, since a call holds its inputs.
#[derive(Default)]
pub struct CallCopies(HashMap<u64, Weak<Call>>);

fn next_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

impl Node {
    /// A node of `len` elements.
    pub fn new(dtype: DType, len: usize, state: State) -> Arc<Self> {
        Arc::new(Self { id: next_id(), dtype, len, mark: AtomicUsize::new(0), state: Mutex::new(state) })
    }

    /// A node that only stands for an operand, while something is recorded that will be copied.
    pub fn stand_in(dtype: DType, len: usize) -> Arc<Self> {
        Self::new(dtype, len, State::Ready(Arc::new(())))
    }

    /// An id that is above those of all nodes so far, and below those to come.
    pub fn unused_id() -> u64 {
        next_id()
    }

    /// Locks the node's state.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Whether the node has yet to be computed.
    pub fn is_pending(&self) -> bool {
        matches!(*self.state(), State::Pending(_))
    }

    /// Lets go of its inputs, and adds to `orphans` those that nothing else holds.
    fn release_inputs(&mut self, orphans: &mut Vec<Arc<Self>>) {
        let mut release = |View { node, .. }| orphans.extend((Arc::strong_count(&node) == 1).then_some(node));
        match self.state.get_mut() {
            State::Pending(Producer::Primitive { inputs, .. }) => inputs.drain(..).for_each(release),
            State::Pending(Producer::Output(call, _)) => {
                let inputs = Arc::get_mut(call).into_iter().flat_map(|call| call.inputs.drain(..));
                inputs.flatten().for_each(&mut release);
            }
            State::Ready(_) | State::Failed(_) => {}
        }
    }
}

impl Drop for Node {
    // The derived drop would recurse, and a long chain of ops would overflow the stack.
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.release_inputs(&mut orphans);
        while let Some(orphan) = orphans.pop() {
            Arc::into_inner(orphan).iter_mut().for_each(|node| node.release_inputs(&mut orphans));
        }
    }
}

impl Producer {
    /// The arrays that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &View> {
        let (of_primitive, of_call): (&[View], &[Option<View>]) = match self {
            Self::Primitive { inputs, .. } => (inputs, &[]),
            Self::Output(call, _) => (&[], &call.inputs),
        };
        of_primitive.iter().chain(of_call.iter().flatten())
    }

    /// A new node that is computed in the same way, from what `substitute` gives for each input's node. The copies of one
    /// call's outputs share a call, and so are computed together.
    pub fn copy(
        &self,
        dtype: DType,
        len: usize,
        calls: &mut CallCopies,
        substitute: impl Fn(&Arc<Node>) -> Arc<Node>,
    ) -> Arc<Node> {
        let copied = |view: &View| View { node: substitute(&view.node), layout: view.layout.clone() };
        match *self {
            Self::Primitive { op, ref inputs, scalar } => {
                let inputs = inputs.iter().map(copied).collect();
                Node::new(dtype, len, State::Pending(Self::Primitive { op, inputs, scalar }))
            }
            Self::Output(ref original, index) => {
                let call = calls.0.get(&original.id).and_then(Weak::upgrade).unwrap_or_else(|| {
                    let inputs = original.inputs.iter().map(|input| input.as_ref().map(copied)).collect();
                    Call::new(original.composite.clone(), inputs, original.scalars.clone())
                });
                calls.0.insert(original.id, Arc::downgrade(&call));
                call.add_output(index, dtype, len)
            }
        }
    }

    /// See [`Op::arithmetic_name`].
    pub fn arithmetic_name(&self) -> Option<&'static str> {
        match self {
            Self::Primitive { op, .. } => op.arithmetic_name(),
            Self::Output(call, _) => (!matches!(call.composite, Composite::Pad(_))).then(|| call.composite.name()),
        }
    }

    /// See [`Op::is_generated`].
    pub fn is_generated(&self) -> bool {
        matches!(self, Self::Primitive { op, .. } if op.is_generated())
    }
}

impl Call {
    /// A call with no outputs yet.
    pub fn new(composite: Composite, inputs: Vec<Option<View>>, scalars: Vec<Option<Scalar>>) -> Arc<Self> {
        let (mark, outputs) = (AtomicUsize::new(0), Mutex::default());
        Arc::new(Self { id: next_id(), composite, inputs, scalars, mark, outputs })
    }

    /// Makes the node of the output with this index.
    pub(crate) fn add_output(self: &Arc<Self>, index: usize, dtype: DType, len: usize) -> Arc<Node> {
        let node = Node::new(dtype, len, State::Pending(Producer::Output(self.clone(), index)));
        self.outputs.lock().push(Arc::downgrade(&node));
        node
    }

    /// The nodes of its outputs that something still holds. One flush computes them all.
    pub fn outputs(&self) -> SmallVec<[Arc<Node>; 5]> {
        self.outputs.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl Scalar {
    /// The host rounds `number`, so that no kernel of a narrower dtype ever sees an f64.
    pub fn new(number: f64, dtype: DType) -> Self {
        Self { value: dtype.round(number), dtype, slot: None }
    }
}
