//! A flush computes what was asked for, and with it this thread's pending assignments and the values that it expects to
//! be read next.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, Weak};

use singlet_ir::Node;
use singlet_plan::Download;

use super::{Open, backlog};
use crate::replay::log;
use crate::{Device, Error, Result, Variable};

thread_local! {
    static ANTICIPATED: RefCell<Vec<Anticipated>> = const { RefCell::new(Vec::new()) };
}

/// A value that this thread's next flush on its device computes, if anything still holds it.
struct Anticipated {
    device: Weak<Open>,
    node: Weak<Node>,
    /// It was part of a flush that ran out of memory.
    is_left_over: bool,
}

impl Device {
    /// Starts the work that `roots` and this thread's pending assignments need.
    pub(crate) fn flush(&self, roots: Vec<Arc<Node>>) -> Result<()> {
        self.with_pending(roots, |roots| self.0.executor.flush(roots))
    }

    /// A flush that also computes `node`, and starts reading these of its elements.
    pub(crate) fn start_download(
        &self,
        mut roots: Vec<Arc<Node>>,
        node: &Arc<Node>,
        elements: Range<usize>,
    ) -> Result<Download> {
        roots.push(node.clone());
        self.with_pending(roots, |roots| self.0.executor.start_download(roots, node, elements.clone()))
    }

    /// Says that `node` is likely to be read after the next flush, which had therefore better compute it.
    pub(crate) fn anticipate(&self, node: &Arc<Node>) {
        self.add_to_next_flush(node, false);
    }

    fn add_to_next_flush(&self, node: &Arc<Node>, is_left_over: bool) {
        let anticipated = Anticipated { device: Arc::downgrade(&self.0), node: Arc::downgrade(node), is_left_over };
        ANTICIPATED.with_borrow_mut(|all| all.push(anticipated));
    }

    fn with_pending<T>(&self, mut roots: Vec<Arc<Node>>, flush: impl Fn(&[Arc<Node>]) -> Result<T>) -> Result<T> {
        backlog::note_flush();
        log::spoil();
        let (asked_for, mut has_left_overs) = (roots.len(), false);
        roots.extend(Variable::take_assignments(self));
        ANTICIPATED.with_borrow_mut(|all| {
            let is_here = |one: &Anticipated| one.device.as_ptr() == Arc::as_ptr(&self.0);
            for taken in all.extract_if(.., |one| is_here(one) || one.node.strong_count() == 0) {
                let Some(node) = taken.node.upgrade() else { continue };
                has_left_overs |= taken.is_left_over;
                roots.push(node);
            }
        });

        let is_out_of_memory = |outcome: &Result<T>| matches!(outcome, Err(Error::OutOfMemory { .. }));
        let mut outcome = flush(&roots);
        if is_out_of_memory(&outcome) && has_left_overs && asked_for > 0 {
            // An assignment that never fits must not stand in the way of all other work. It waits until it is read.
            outcome = flush(&roots[..asked_for]);
        }
        if is_out_of_memory(&outcome) {
            // A repeated call then gets the plan, and so the rounding, that this one would have had.
            let unfinished = roots[asked_for..].iter().filter(|node| node.is_pending());
            unfinished.for_each(|node| self.add_to_next_flush(node, true));
        }
        outcome
    }
}
