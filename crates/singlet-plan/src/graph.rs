//! A flush's ops as plain data, which is all that the planner sees.

use singlet_ir::{DType, Layout, Op};

use crate::Place;

/// An index into [`Graph::entries`].
pub type ValueId = usize;

/// Everything that a plan depends on. Inputs come before their users.
pub struct Graph {
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub definition: Definition,
    pub dtype: DType,
    pub len: usize,
    /// Something outside this flush can still ask for the value.
    pub live: bool,
}

pub enum Definition {
    Stored(Place),
    Computed(Op, Vec<Edge>),
}

#[derive(PartialEq, Eq)]
pub struct Edge {
    pub value: ValueId,
    /// The view's shape and strides. Its offset is in the trace's offsets.
    pub layout: Layout,
    /// An index into the trace's offsets, or `None` for a view that covers its node and so starts at 0.
    pub offset: Option<usize>,
    /// The offset is a multiple of this.
    pub alignment: u8,
}

impl Entry {
    pub fn op(&self) -> Option<Op> {
        match self.definition {
            Definition::Computed(op, _) => Some(op),
            Definition::Stored(_) => None,
        }
    }

    pub fn inputs(&self) -> &[Edge] {
        match &self.definition {
            Definition::Computed(_, inputs) => inputs,
            Definition::Stored(_) => &[],
        }
    }

    pub fn is_generated(&self) -> bool {
        self.op().is_some_and(Op::is_generated)
    }

    pub fn bytes(&self) -> usize {
        self.len * self.dtype.bytes()
    }
}

impl std::ops::Index<ValueId> for Graph {
    type Output = Entry;

    fn index(&self, value: ValueId) -> &Entry {
        &self.entries[value]
    }
}

/// The largest of 1, 2 and 4 that divides `offset`.
pub fn alignment_of(offset: isize) -> u8 {
    1 << offset.trailing_zeros().min(2)
}
