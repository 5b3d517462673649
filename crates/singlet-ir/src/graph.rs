use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::{DType, Error, Layout, Op};

/// The memory behind a computed node. Only the executor knows its type.
pub type Storage = Arc<dyn Any + Send + Sync>;

/// The operands of an op.
pub type Inputs = SmallVec<[View; 2]>;

/// One dense array, or the promise of one.
///
/// The executor reads a node's reference count to learn whether anything can still ask for its values.
pub struct Node {
    /// Grows with every node made, so that sorting by it puts inputs first.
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
    Pending {
        /// What computes it.
        op: Op,
        /// The op's operands.
        inputs: Inputs,
        /// The value of an [`Op::Constant`]. It is kept out of the op so that plans do not depend on it.
        scalar: f64,
    },
    /// Computed. The inputs have been let go.
    Ready(Storage),
    /// The work that was to compute it failed.
    Failed(Error),
}

/// A strided look at a node's elements.
#[derive(Clone)]
pub struct View {
    /// The array.
    pub node: Arc<Node>,
    /// Where in it each element of the view lies.
    pub layout: Layout,
}

impl Node {
    /// A node of `len` elements.
    pub fn new(dtype: DType, len: usize, state: State) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, dtype, len, mark: AtomicUsize::new(0), state: Mutex::new(state) })
    }

    /// Locks the node's state.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Whether the node has yet to be computed.
    pub fn is_pending(&self) -> bool {
        matches!(*self.state(), State::Pending { .. })
    }

    /// Lets go of its inputs, and adds to `orphans` those that nothing else holds.
    fn release_inputs(&mut self, orphans: &mut Vec<Arc<Self>>) {
        let State::Pending { inputs, .. } = self.state.get_mut() else { return };
        while let Some(View { node, .. }) = inputs.pop() {
            orphans.extend((Arc::strong_count(&node) == 1).then_some(node));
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

impl View {
    /// The whole of `node`, in row-major order.
    pub fn whole(node: Arc<Node>, shape: &[usize]) -> Self {
        Self { node, layout: Layout::contiguous(shape) }
    }

    /// Another look at the same node.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { node: self.node.clone(), layout }
    }
}
