use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use singlet_ir::Node;

use crate::autograd::Record;
use crate::recompute::note_parameter;
use crate::replay::log;
use crate::substitution::{Substitutes, clone_or_substitute};
use crate::{Device, Result, Tensor};

thread_local! {
    /// The variables that this thread has given a value that is not computed yet.
    static ASSIGNED: RefCell<Vec<Weak<Cell>>> = const { RefCell::new(Vec::new()) };
}

/// A shared cell that holds a weight, a running statistic or an optimizer's state. It is the only mutable thing.
///
/// Clones are the same variable: that is how weights are tied, and how gradients are looked up. For one of its own,
/// use [`deep_copy`](crate::nn::Module::deep_copy).
pub struct Variable(Arc<Cell>);

struct Cell {
    value: Mutex<Tensor>,
    leaf: Arc<Record>,
    is_trainable: AtomicBool,
}

impl Variable {
    /// A variable that starts as `value`. It is trainable if that has a floating-point dtype.
    pub fn new(value: Tensor) -> Self {
        // Computed now, so that the first step has the same kernels as the others. A failure shows again at a read.
        _ = Tensor::materialize(&[&value]);
        let is_trainable = AtomicBool::new(value.dtype().is_float());
        let value = value.detach().without_gates().into_parameter();
        Self(Arc::new(Cell { value: Mutex::new(value), leaf: Record::leaf(), is_trainable }))
    }

    /// The current value, which later assignments do not change. It is tracked if the variable is trainable.
    pub fn value(&self) -> Tensor {
        let mut value = self.0.value.lock().clone();
        value.record = self.is_trainable().then(|| self.0.leaf.clone());
        note_parameter(&value);
        log::note(|log| _ = log.reads.entry(self.id()).or_insert_with(|| (self.clone(), value.clone())));
        value
    }

    /// Looks at the current value, untracked, without cloning it.
    pub(crate) fn with_value<T>(&self, look: impl FnOnce(&Tensor) -> T) -> T {
        look(&self.0.value.lock())
    }

    /// Gives the variable a new value of the same shape and dtype, on the same device.
    ///
    /// If `value` turns out to rest on an index that is out of range, or on gradients that fail
    /// [`require_finite`](crate::Gradients::require_finite), the variable keeps its old one.
    pub fn assign(&self, value: &Tensor) -> Result<()> {
        let old = self.value().detach();
        if (value.shape(), value.dtype(), value.device()) != (old.shape(), old.dtype(), old.device()) {
            return Err(Tensor::refuse(
                "assign",
                &[&old, value],
                "the new value must have the variable's shape, dtype and device",
            ));
        }
        self.rebind(value.checks().guard(&value.detach(), &old)?);
        Ok(())
    }

    /// Whether backward passes give this variable a gradient.
    pub fn is_trainable(&self) -> bool {
        self.0.is_trainable.load(Ordering::Relaxed)
    }

    /// Freezes or thaws the variable, for values taken from now on. One of integers or truth values is never trainable.
    pub fn set_trainable(&self, is_trainable: bool) {
        if is_trainable != self.is_trainable() {
            log::spoil();
        }
        self.0.is_trainable.store(is_trainable && self.0.value.lock().dtype().is_float(), Ordering::Relaxed);
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.leaf.id
    }

    /// Makes a new variable with this one's value, as its substitute. They share the memory until either is assigned.
    pub(crate) fn add_copy_to(&self, substitutes: &mut Substitutes) {
        let copy = Self::new(self.value());
        copy.set_trainable(self.is_trainable());
        substitutes.insert(&self.0, copy.0);
    }

    /// Replaces the value with an untracked one, whatever it is.
    pub(crate) fn rebind(&self, value: Tensor) {
        if value.is_pending() {
            ASSIGNED.with_borrow_mut(|assigned| assigned.push(Arc::downgrade(&self.0)));
        }
        log::note(|log| log.assigned.push(self.clone()));
        self.0.leaf.place_like(&value);
        *self.0.value.lock() = value.into_parameter();
    }

    /// The values that this thread has assigned on `device` since it last asked.
    pub(crate) fn take_assignments(device: &Device) -> Vec<Arc<Node>> {
        let mut nodes = Vec::new();
        ASSIGNED.with_borrow_mut(|assigned| {
            assigned.retain(|cell| {
                let Some(cell) = cell.upgrade() else { return false };
                let value = cell.value.lock();
                nodes.extend((value.device() == device && value.is_pending()).then(|| value.view().node.clone()));
                value.device() != device
            });
        });
        nodes
    }
}

impl Clone for Variable {
    fn clone(&self) -> Self {
        Self(clone_or_substitute(&self.0))
    }
}

impl PartialEq for Variable {
    /// Whether the two are the same cell.
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Variable {}

impl std::hash::Hash for Variable {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Variable").field(&*self.0.value.lock()).finish()
    }
}
