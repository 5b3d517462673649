//! Remembers, for each node that holds a NaN or an infinity, the op that made the first of them.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use singlet_ir::{Error, Node};

/// By the id of each node that is not finite.
#[derive(Default)]
pub struct NanTracer(Mutex<FxHashMap<u64, (Weak<Node>, Cause)>>);

#[derive(Clone)]
pub struct Cause {
    /// The id of the node that the op made, so the least is the first.
    pub id: u64,
    pub error: Error,
}

impl NanTracer {
    pub fn record(&self, node: &Arc<Node>, cause: Cause) {
        let mut causes = self.0.lock();
        causes.retain(|_, (node, _)| node.strong_count() > 0);
        causes.insert(node.id, (Arc::downgrade(node), cause));
    }

    pub fn cause_of(&self, node: &Node) -> Option<Cause> {
        self.0.lock().get(&node.id).map(|(_, cause)| cause.clone())
    }
}
