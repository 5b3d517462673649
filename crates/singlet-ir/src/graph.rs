use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};

use crate::{DType, Error, Layout, Op};

/// The memory behind a computed node. Only the executor knows its type.
pub type Storage = Arc<dyn Any + Send + Sync>;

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
    state: Mutex<State>,
}

/// How far a node has come.
pub enum State {
    /// Not computed yet.
    Pending {
        /// What computes it.
        op: Op,
        /// The op's operands.
        inputs: Vec<View>,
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
        Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), dtype, len, state: Mutex::new(state) })
    }

    /// Locks the node's state.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn take_inputs(&mut self) -> Vec<View> {
        match self.state.get_mut() {
            State::Pending { inputs, .. } => std::mem::take(inputs),
            State::Ready(_) | State::Failed(_) => Vec::new(),
        }
    }
}

impl Drop for Node {
    // The derived drop would recurse, and a long chain of ops would overflow the stack.
    fn drop(&mut self) {
        let mut orphans = self.take_inputs();
        while let Some(view) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(view.node) {
                orphans.append(&mut node.take_inputs());
            }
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
