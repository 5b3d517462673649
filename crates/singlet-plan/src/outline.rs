//! What was recorded, without the things that may change while the plan stays: the key of the plan cache.
//!
//! It is a few flat lists, which are quick to build, hash and compare. It is decoded only when a plan has to be made.

use singlet_ir::{Composite, DType, Layout, Op, Scalar, View};

use crate::Place;
use crate::graph::{Edge, Offset, alignment_of};

/// In place of an optional operand that was not given.
const ABSENT: isize = -1;

#[derive(Default, PartialEq, Eq, Hash)]
pub struct Outline {
    /// Every item but a call stands for the next node of the trace.
    items: Vec<Item>,
    /// For each call.
    composites: Vec<Composite>,
    /// The operands of the items. An edge is its node, its alignment, whether it has an offset, its rank, its sizes and
    /// its strides. A scalar is its dtype.
    words: Vec<isize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Item {
    Stored(Place, Array),
    /// With its number of inputs.
    Primitive(Op, usize, Array),
    /// With its numbers of inputs and of scalars. Those of its outputs that anything holds follow it.
    Call(usize, usize),
    /// With its index among the outputs.
    Output(usize, Array),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Array {
    pub dtype: DType,
    pub len: usize,
    /// Something outside this flush can still ask for the values.
    pub live: bool,
}

impl Outline {
    pub fn with_capacity(nodes: usize) -> Self {
        Self { items: Vec::with_capacity(2 * nodes), composites: Vec::new(), words: Vec::with_capacity(24 * nodes) }
    }

    /// The number of stored arrays, primitives and composites. A composite is one, however many outputs it has.
    pub fn entries(&self) -> usize {
        self.items.iter().filter(|item| !matches!(item, Item::Output(..))).count()
    }

    pub fn push(&mut self, item: Item) {
        self.items.push(item);
    }

    /// Adds a view of the trace's node with this index.
    pub fn push_edge(&mut self, node: usize, View { layout, .. }: &View, has_offset: bool) {
        let head = [node as isize, alignment_of(layout.offset).into(), has_offset.into(), layout.rank() as isize];
        self.words.extend_from_slice(&head);
        self.words.extend(layout.shape.iter().map(|&size| size as isize));
        self.words.extend_from_slice(&layout.strides);
    }

    pub fn push_absent_edge(&mut self) {
        self.words.push(ABSENT);
    }

    /// Adds a call, whose edges have just been added.
    pub fn push_call(&mut self, composite: &Composite, inputs: usize, scalars: &[Option<Scalar>]) {
        self.words.extend(scalars.iter().map(|scalar| scalar.map_or(ABSENT, |scalar| scalar.dtype as isize)));
        self.composites.push(composite.clone());
        self.items.push(Item::Call(inputs, scalars.len()));
    }

    /// The items, and a reader of their operands.
    pub fn read(&self) -> (&[Item], Reader<'_>) {
        (&self.items, Reader { composites: self.composites.iter(), words: &self.words, offsets: 0 })
    }
}

/// Gives back the operands in the order in which they were added.
pub struct Reader<'a> {
    composites: std::slice::Iter<'a, Composite>,
    words: &'a [isize],
    offsets: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> &'a [isize] {
        self.words.split_off(..count).expect("every operand is listed")
    }

    /// Its `value` is an index into the trace's nodes.
    pub fn edge(&mut self) -> Option<Edge> {
        let value = usize::try_from(self.take(1)[0]).ok()?;
        let &[alignment, has_offset, rank] = self.take(3) else { unreachable!("three words were taken") };
        let shape = self.take(rank as usize).iter().map(|&size| size as usize).collect();
        let layout = Layout { shape, strides: self.take(rank as usize).into(), offset: 0 };
        let offset = (has_offset == 1).then_some(Offset { traced: Some(self.offsets), shift: 0 });
        self.offsets += has_offset as usize;
        Some(Edge { value, layout, offset, alignment: alignment as u8 })
    }

    pub fn scalar(&mut self) -> Option<DType> {
        let word = self.take(1)[0];
        DType::ALL.iter().copied().find(|&dtype| dtype as isize == word)
    }

    pub fn composite(&mut self) -> &'a Composite {
        self.composites.next().expect("every call has its composite")
    }
}
