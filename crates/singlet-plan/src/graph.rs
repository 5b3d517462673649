//! A flush's primitives as plain data, which is all that the planner sees once the composites have been expanded.

use singlet_ir::{DType, Layout, Op};

use crate::Place;

/// An index into [`Graph::entries`].
pub type ValueId = usize;

/// Everything that a plan depends on. Inputs come before their users.
#[derive(Default)]
pub struct Graph {
    pub entries: Vec<Entry>,
    /// Each live value that is computed, after the index in the trace of the node that is to hold it.
    pub results: Vec<(usize, ValueId)>,
}

pub struct Entry {
    pub definition: Definition,
    pub dtype: DType,
    pub len: usize,
    /// Something outside this flush can still ask for the value.
    pub live: bool,
}

pub enum Definition {
    /// The node with this index in the trace.
    Stored(Place, usize),
    /// A primitive. The number matters only to an [`Op::Constant`].
    Computed(Op, Vec<Edge>, Number),
    /// An output of the claimed composite with this index. All the outputs of one follow each other.
    Claimed(usize, Vec<Edge>),
}

/// Where a launch finds a scalar.
#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    /// An index into the trace's scalars.
    Traced(usize),
    /// It is part of a definition.
    Fixed(f64),
}

/// Where a launch finds the address of a view's first element.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Offset {
    /// An index into the trace's offsets.
    pub traced: Option<usize>,
    /// What is added to that.
    pub shift: isize,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Edge {
    pub value: ValueId,
    /// The view's shape and strides. Its own offset is 0.
    pub layout: Layout,
    /// `None` for a view that covers its node, and so starts at 0.
    pub offset: Option<Offset>,
    /// The offset is a multiple of this.
    pub alignment: u8,
}

impl Entry {
    pub fn op(&self) -> Option<Op> {
        match self.definition {
            Definition::Computed(op, ..) => Some(op),
            Definition::Stored(..) | Definition::Claimed(..) => None,
        }
    }

    pub fn claim(&self) -> Option<usize> {
        if let Definition::Claimed(claim, _) = self.definition { Some(claim) } else { None }
    }

    pub fn inputs(&self) -> &[Edge] {
        match &self.definition {
            Definition::Computed(_, inputs, _) | Definition::Claimed(_, inputs) => inputs,
            Definition::Stored(..) => &[],
        }
    }

    pub fn is_generated(&self) -> bool {
        self.op().is_some_and(Op::is_generated)
    }

    pub fn bytes(&self) -> usize {
        self.len * self.dtype.bytes()
    }
}

impl Graph {
    /// The value of an entry that is a constant.
    pub fn number(&self, value: ValueId) -> Number {
        match self[value].definition {
            Definition::Computed(.., number) => number,
            Definition::Stored(..) | Definition::Claimed(..) => unreachable!("only a primitive is a constant"),
        }
    }

    /// Removes the entries that no result needs, such as the gradient of a convolution's frozen weights.
    pub fn prune(&mut self) {
        let mut is_needed = vec![false; self.entries.len()];
        self.results.iter().for_each(|&(_, value)| is_needed[value] = true);
        let mut needed_claims = rustc_hash::FxHashSet::default();
        for (value, entry) in self.entries.iter().enumerate().rev() {
            if is_needed[value] {
                entry.inputs().iter().for_each(|edge| is_needed[edge.value] = true);
                needed_claims.extend(entry.claim());
            }
        }

        let mut new_ids = Vec::with_capacity(self.entries.len());
        for (mut entry, is_needed) in std::mem::take(&mut self.entries).into_iter().zip(is_needed) {
            new_ids.push(self.entries.len());
            // A backend's own kernel writes all its outputs.
            if is_needed || entry.claim().is_some_and(|claim| needed_claims.contains(&claim)) {
                if let Definition::Computed(_, inputs, _) | Definition::Claimed(_, inputs) = &mut entry.definition {
                    inputs.iter_mut().for_each(|edge| edge.value = new_ids[edge.value]);
                }
                self.entries.push(entry);
            }
        }
        self.results.iter_mut().for_each(|(_, value)| *value = new_ids[*value]);
    }
}

impl std::ops::Index<ValueId> for Graph {
    type Output = Entry;

    fn index(&self, value: ValueId) -> &Entry {
        &self.entries[value]
    }
}

impl Number {
    pub fn get(self, traced: &[f64]) -> f64 {
        match self {
            Self::Traced(index) => traced[index],
            Self::Fixed(number) => number,
        }
    }
}

impl Edge {
    /// Whether the view is known to leave an array of `len` elements.
    pub fn overreaches(&self, len: usize) -> bool {
        let Some(Offset { traced: None, shift }) = self.offset else { return false };
        let span = self.layout.span();
        shift + span.start < 0 || shift + span.end > len as isize
    }
}

impl Offset {
    pub fn shifted(self, by: isize) -> Self {
        Self { shift: self.shift + by, ..self }
    }

    pub fn get(self, traced: &[isize]) -> isize {
        self.traced.map_or(0, |index| traced[index]) + self.shift
    }
}

/// The largest of 1, 2, 4 and 8 that divides `offset`.
pub fn alignment_of(offset: isize) -> u8 {
    1 << offset.trailing_zeros().min(3)
}
