//! A set of ops that will become one kernel, and the ways in which it can take in one more.

use singlet_ir::{Dims, Layout, Limits, MatrixAxes, Op};
use smallvec::SmallVec;

use crate::graph::{Edge, Graph, ValueId};

/// Bounds the size of a shader.
pub const MAX_MEMBERS: usize = 96;

/// Ops over one space. Every layout in the group has that space as its shape.
#[derive(Clone)]
pub struct Group {
    pub kind: Kind,
    /// Users come before what they use. The first member is the root, whose place in the graph is the group's.
    pub members: Vec<Member>,
}

/// A [`Family`](crate::Family), before its operands are numbered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Map,
    Rows {
        axes: usize,
    },
    Matmul(MatrixAxes),
    Gather,
    ScatterAdd,
    /// The outputs of the claimed composite with this index. Nothing joins them.
    Claimed(usize),
}

#[derive(Clone)]
pub struct Member {
    pub value: ValueId,
    /// Which of the value's elements belongs to each point of the space.
    pub at: Layout,
    /// The same for each of its inputs.
    pub reads: SmallVec<[Layout; 2]>,
    pub stored: bool,
}

/// An operand that comes from outside the group.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub edge: &'a Edge,
    pub layout: &'a Layout,
}

impl Read<'_> {
    pub fn addresses_like(&self, other: &Self) -> bool {
        self.edge.value == other.edge.value && self.edge.offset == other.edge.offset && self.layout == other.layout
    }
}

/// Whether a kernel can compute this input of `op` on the spot, as opposed to loading it.
pub fn inlines(op: Op, input: usize) -> bool {
    match op {
        Op::Map(_) | Op::Reduce { .. } => true,
        Op::SliceUpdate => input % 2 == 1,
        Op::Matmul(_) => input >= 2,
        Op::Constant | Op::Blank | Op::Iota | Op::Gather | Op::ScatterAdd => false,
    }
}

/// Whether this input of `op` only says where the result is written.
fn is_target(op: Op, input: usize) -> bool {
    op.is_update() && (input == 0 || (op == Op::SliceUpdate && !inlines(op, input)))
}

impl Group {
    /// The group of one computed value, over that op's own domain.
    pub fn of(graph: &Graph, value: ValueId, op: Op) -> Self {
        let reads: SmallVec<[Layout; 2]> = graph[value].inputs().iter().map(|edge| edge.layout.clone()).collect();
        let domain = reads.first().map_or_else(|| Dims::from_slice(&[graph[value].len]), |read| read.shape.clone());
        let kind = match op {
            Op::Constant | Op::Blank | Op::Iota | Op::Map(_) | Op::SliceUpdate => Kind::Map,
            Op::Reduce { axes, .. } => Kind::Rows { axes },
            Op::Matmul(axes) => Kind::Matmul(axes),
            Op::Gather => Kind::Gather,
            Op::ScatterAdd => Kind::ScatterAdd,
        };
        let at = if op.is_update() { reads[0].clone() } else { outer_index(&domain, kind.inner_axes()) };
        Self { kind, members: vec![Member { value, at, reads, stored: true }] }
    }

    /// The group of a claimed composite, whose last output is `last`.
    pub fn claimed(graph: &Graph, last: ValueId, claim: usize) -> Self {
        let outputs = (0..=last).rev().take_while(|&value| graph[value].claim() == Some(claim));
        let members = outputs.map(|value| {
            let reads = graph[value].inputs().iter().map(|edge| edge.layout.clone()).collect();
            Member { value, at: Layout::contiguous(&[graph[value].len]), reads, stored: true }
        });
        Self { kind: Kind::Claimed(claim), members: members.collect() }
    }

    pub fn root(&self) -> ValueId {
        self.members[0].value
    }

    pub fn space(&self) -> &[usize] {
        &self.members[0].at.shape
    }

    pub fn inner_len(&self) -> usize {
        self.space()[self.space().len() - self.kind.inner_axes()..].iter().product()
    }

    /// Whether `at` has an element of its own for each outer point, and none for each inner one.
    pub fn is_per_row(&self, at: &Layout) -> bool {
        let outer = at.rank() - self.kind.inner_axes();
        (0..at.rank()).all(|axis| at.shape[axis] == 1 || at.is_broadcast(axis) == (axis >= outer))
    }

    /// The same work over another space. `map` gives, for each new point, the row-major index of an old one.
    pub fn remap(&self, kind: Kind, map: &Layout) -> Option<Self> {
        let members = self.members.iter().map(|member| {
            let reads = member.reads.iter().map(|read| read.compose(map)).collect::<Option<_>>()?;
            Some(Member { at: member.at.compose(map)?, reads, ..*member })
        });
        Some(Self { kind, members: members.collect::<Option<_>>()? })
    }

    /// What the group loads from memory. The base of an update is not loaded: the result is written over it.
    pub fn reads<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = Read<'a>> {
        self.members.iter().flat_map(move |member| {
            let entry = &graph[member.value];
            let (op, inputs) = (entry.op(), entry.inputs().iter().zip(&member.reads).enumerate());
            inputs
                .filter(move |(input, _)| !op.is_some_and(|op| is_target(op, *input)))
                .filter(move |(input, (edge, _))| {
                    !(op.is_some_and(|op| inlines(op, *input)) && self.computes(graph, edge.value))
                })
                .map(|(_, (edge, layout))| Read { edge, layout })
        })
    }

    /// The node that the group's result starts as a copy of, if it is an update.
    pub fn base(&self, graph: &Graph) -> Option<ValueId> {
        let root = &graph[self.root()];
        let base = root.op().is_some_and(Op::is_update).then(|| root.inputs()[0].value);
        base.filter(|&base| graph[base].op() != Some(Op::Blank))
    }

    /// The values that must be in memory before it runs. Some may be named twice.
    pub fn inputs<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = ValueId> + 'a {
        self.reads(graph).map(|read| read.edge.value).chain(self.base(graph))
    }

    /// Whether it uses something that `earlier` stores.
    pub fn needs(&self, graph: &Graph, earlier: &Self) -> bool {
        let mut inputs = self.members.iter().flat_map(|member| graph[member.value].inputs());
        inputs.any(|edge| earlier.member(edge.value).is_some_and(|member| member.stored))
    }

    fn computes(&self, graph: &Graph, value: ValueId) -> bool {
        graph[value].is_generated() || self.member(value).is_some()
    }

    pub fn member(&self, value: ValueId) -> Option<&Member> {
        // Members are in descending order of value.
        self.members.binary_search_by(|member| value.cmp(&member.value)).ok().map(|index| &self.members[index])
    }

    /// Whether the group has few enough buffers, and no row that spans more than a binding: a row cannot be split.
    pub fn can_bind(&self, graph: &Graph, limits: Limits) -> bool {
        let rank = self.space().len();
        let row = if let Kind::Rows { axes } = self.kind { rank - axes..rank } else { 0..0 };
        let row_fits = |(value, layout): (ValueId, &Layout)| {
            let row_bytes = || layout.along(row.clone()).span().len() * graph[value].dtype.bytes();
            graph[value].bytes() <= limits.binding_bytes || row_bytes() <= limits.binding_bytes
        };
        let stores = self.members.iter().filter(|member| member.stored).map(|member| (member.value, &member.at));
        let mut operands = self.reads(graph).map(|read| (read.edge.value, read.layout)).chain(stores);
        self.bindings(graph, limits.binding_bytes) <= limits.bindings && (row.is_empty() || operands.all(row_fits))
    }

    /// How many buffers the group binds, if none is written in place.
    ///
    /// A value that is larger than `binding_bytes` is bound once for each way in which it is read, since those may
    /// reach parts of it that are far apart.
    fn bindings(&self, graph: &Graph, binding_bytes: usize) -> usize {
        let mut distinct: SmallVec<[Read<'_>; 16]> = SmallVec::new();
        for read in self.reads(graph) {
            let is_whole = graph[read.edge.value].bytes() <= binding_bytes;
            let shares =
                |other: &Read<'_>| (is_whole && other.edge.value == read.edge.value) || other.addresses_like(&read);
            if !distinct.iter().any(shares) {
                distinct.push(read);
            }
        }
        distinct.len() + self.members.iter().filter(|member| member.stored).count()
    }
}

impl Kind {
    pub fn inner_axes(self) -> usize {
        match self {
            Self::Map | Self::Claimed(_) => 0,
            Self::Rows { axes } => axes,
            Self::Matmul(axes) => axes.depth,
            Self::Gather => 1,
            Self::ScatterAdd => 2,
        }
    }
}

/// The row-major index of each point's outer coordinates.
pub fn outer_index(space: &[usize], inner_axes: usize) -> Layout {
    let mut layout = Layout::contiguous(&space[..space.len() - inner_axes]);
    layout.shape = space.into();
    layout.strides.resize(space.len(), 0);
    layout
}
