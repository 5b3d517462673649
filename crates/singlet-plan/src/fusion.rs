//! Sorts a graph's ops into groups that each become one kernel.
//!
//! The walk goes from the last op to the first. An op joins the *earliest* group that uses it, which stores it if
//! anything else needs it too. Since every other user runs later, no join can make a cycle. A reduction turns a group
//! into a row kernel, so that softmax and the norms need no kernels of their own; a matmul takes the group as its
//! epilogue. A value that is cheaper to compute than to store joins every group that uses it. Last, groups
//! that do not depend on each other may share a kernel as `siblings`.

use singlet_ir::{Dims, Layout, Op, Target};
use smallvec::SmallVec;

use crate::graph::{Edge, Graph, ValueId};
use crate::group::{Group, Kind, MAX_MEMBERS, Member, inlines, outer_index};
use crate::{epilogue, siblings};

/// Products of one matrix with parts of another that share a kernel: the gates of an LSTM.
const MAX_PRODUCTS: usize = 4;
/// Joining a group delays an op, and keeps its inputs in memory meanwhile. This bounds the delay, in ops.
const MAX_DELAY: usize = 512;
/// The longest chain that is computed again to save storing its result.
const MAX_RECOMPUTED: usize = 24;

/// The groups, in an order in which they can run. With `fuse` off, each op has its own.
pub fn groups(graph: &Graph, target: &Target, fuse: bool) -> Vec<Group> {
    let mut fusion = Fusion { graph, target, facts: Facts::of(graph), groups: Vec::new() };
    let mut users: Vec<SmallVec<[usize; 2]>> = vec![SmallVec::new(); graph.entries.len()];
    for (value, entry) in graph.entries.iter().enumerate().rev() {
        if let Some(claim) = entry.claim()
            && fusion.groups.last().is_none_or(|group| group.kind != Kind::Claimed(claim))
        {
            entry.inputs().iter().for_each(|edge| users[edge.value].push(fusion.groups.len()));
            fusion.groups.push(Group::claimed(graph, value, claim));
        }
        let Some(op) = entry.op() else { continue };
        if (op.is_generated() && !fusion.facts[value].needs_memory) || (op == Op::Blank && !entry.live) {
            continue;
        }
        let mut candidates = std::mem::take(&mut users[value]);
        candidates.sort_unstable();
        candidates.dedup();
        let joined = fuse.then(|| fusion.join(value, op, &candidates)).flatten();
        let homes = joined.unwrap_or_else(|| {
            fusion.groups.push(Group::of(graph, value, op));
            SmallVec::from_slice(&[fusion.groups.len() - 1])
        });
        for edge in entry.inputs() {
            users[edge.value].extend_from_slice(&homes);
        }
    }
    fusion.groups.reverse();
    if fuse { siblings::merged(graph, fusion.groups, target.limits) } else { fusion.groups }
}

/// What the backward walk needs to know about a value's ancestors and users.
#[derive(Clone, Copy, Default)]
struct Facts {
    /// It is live, or some user can only load it.
    needs_memory: bool,
    /// It is a reduction of rows of this length, or a pointwise function of one.
    row_len: Option<usize>,
    /// It is a short pointwise chain that loads at most one array of its own size.
    cheap_chain: Option<CheapChain>,
}

#[derive(Clone, Copy)]
struct CheapChain {
    ops: usize,
    loads: Option<ValueId>,
}

impl Facts {
    fn of(graph: &Graph) -> Vec<Self> {
        let mut facts: Vec<_> =
            graph.entries.iter().map(|entry| Self { needs_memory: entry.live, ..Self::default() }).collect();
        for entry in &graph.entries {
            for (input, edge) in entry.inputs().iter().enumerate() {
                facts[edge.value].needs_memory |= !entry.op().is_some_and(|op| can_inline(graph, op, input, edge));
            }
        }
        for (value, entry) in graph.entries.iter().enumerate() {
            match entry.op() {
                Some(Op::Reduce { .. }) => facts[value].row_len = Some(entry.inputs()[0].layout.len() / entry.len),
                Some(Op::Map(_)) => {
                    let mut same_size = entry.inputs().iter().filter(|edge| graph[edge.value].len == entry.len);
                    facts[value].row_len = same_size.find_map(|edge| facts[edge.value].row_len);
                    facts[value].cheap_chain = Self::cheap_chain(graph, &facts, value);
                }
                _ => {}
            }
        }
        facts
    }

    fn cheap_chain(graph: &Graph, facts: &[Self], value: ValueId) -> Option<CheapChain> {
        if facts[value].needs_memory || facts[value].row_len.is_some() {
            return None;
        }
        let is_large = |edge: &&Edge| !graph[edge.value].is_generated() && graph[edge.value].len >= graph[value].len;
        let mut whole = CheapChain { ops: 1, loads: None };
        for edge in graph[value].inputs().iter().filter(is_large) {
            let part = facts[edge.value].cheap_chain.unwrap_or(CheapChain { ops: 0, loads: Some(edge.value) });
            if whole.loads.zip(part.loads).is_some_and(|(a, b)| a != b) {
                return None;
            }
            whole = CheapChain { ops: whole.ops + part.ops, loads: whole.loads.or(part.loads) };
        }
        (whole.ops <= MAX_RECOMPUTED).then_some(whole)
    }
}

/// A slice is never inlined: its offset is not part of the plan, so the producer's addresses could not follow it.
fn can_inline(graph: &Graph, op: Op, input: usize, edge: &Edge) -> bool {
    inlines(op, input) && (edge.offset.is_none() || graph[edge.value].is_generated())
}

struct Fusion<'a> {
    graph: &'a Graph,
    target: &'a Target,
    facts: Vec<Facts>,
    /// From the last to run to the first.
    groups: Vec<Group>,
}

impl Fusion<'_> {
    /// Puts `value` into groups that use it, and returns which. `users` are all such groups, the earliest last.
    fn join(&mut self, value: ValueId, op: Op, users: &[usize]) -> Option<SmallVec<[usize; 2]>> {
        let &earliest = users.last()?;
        if users.len() > 1 && self.facts[value].cheap_chain.is_some() {
            let copies = users.iter().map(|&user| self.extended(&self.groups[user], value, op, false));
            if let Some(copies) = copies.collect::<Option<Vec<_>>>() {
                users.iter().zip(copies).for_each(|(&user, group)| self.groups[user] = group);
                return Some(users.into());
            }
        }
        if self.groups[earliest].root() - value > MAX_DELAY
            || self.suits_another_epilogue(&self.groups[earliest], value)
        {
            return None;
        }
        let stored = self.facts[value].needs_memory || users.len() > 1;
        self.groups[earliest] = self.extended(&self.groups[earliest], value, op, stored)?;
        Some(SmallVec::from_slice(&[earliest]))
    }

    /// Whether `value` had better be the epilogue of a product that it uses, and that `group` has no place for. A running
    /// sum of products would otherwise become one kernel, with every product stored until the last is done.
    fn suits_another_epilogue(&self, group: &Group, value: ValueId) -> bool {
        let left_factor = |value: ValueId| {
            matches!(self.graph[value].op(), Some(Op::Matmul(_))).then(|| &self.graph[value].inputs()[0])
        };
        let Some(own) = group.members.iter().find_map(|member| left_factor(member.value)) else { return false };
        let is_whole = |edge: &&Edge| edge.offset.is_none() && self.graph[edge.value].len == self.graph[value].len;
        let inputs = self.graph[value].inputs().iter().filter(is_whole);
        inputs.filter_map(|edge| left_factor(edge.value)).any(|other| other != own)
    }

    /// `group` with `value` as one more member, if one kernel can do all that.
    fn extended(&self, group: &Group, value: ValueId, op: Op, stored: bool) -> Option<Group> {
        let has_product = matches!(group.kind, Kind::Matmul(_)) || matches!(op, Op::Matmul(_));
        if group.members.len() >= if has_product { epilogue::max_members(self.target) } else { MAX_MEMBERS } {
            return None;
        }
        if self.prevents_update_in_place(group, value) {
            return None;
        }
        let at = self.only_use(group, value)?;
        // How many points of the group's space read each element of `value`.
        let repeats: usize = (0..at.rank()).filter(|&axis| at.is_broadcast(axis)).map(|axis| at.shape[axis]).product();
        let domain = &self.graph[value].inputs().first()?.layout.shape;
        let row_len = self.facts[value].row_len;

        let mut group = match (op, group.kind) {
            // Each element is computed once, at its own point or for its own row.
            (Op::Map(_), _) if repeats == 1 || group.is_per_row(at) => group.clone(),
            // A row's statistic is broadcast back over the row, as in softmax. The map becomes a row kernel.
            (Op::Map(_) | Op::Reduce { .. }, Kind::Map) if row_len == Some(repeats) => as_rows(group, at)?,
            // A broadcast value that is cheap, and that nothing else needs, is computed again at each point.
            (Op::Map(function), _) if !stored && !function.is_transcendental() && row_len.is_none() => group.clone(),
            // Another reduction over the same rows is one more pass of the row kernel.
            (Op::Reduce { .. }, Kind::Rows { .. }) if group.is_per_row(at) && row_len == Some(repeats) => group.clone(),
            // The map works on a reduction's results, as a mean's division does. The reduced axes join its space.
            (Op::Reduce { axes, .. }, Kind::Map) if repeats == 1 => {
                let space: Dims = group.space().iter().chain(&domain[domain.len() - axes..]).copied().collect();
                group.remap(Kind::Rows { axes }, &outer_index(&space, axes))?
            }
            // The map becomes the product's epilogue: its axes are put in the product's order, and the depth is added.
            (Op::Matmul(axes), Kind::Map) if repeats == 1 && epilogue::pays(self.graph, group, self.target) => {
                let in_order =
                    group.remap(Kind::Map, &Layout::contiguous(group.space()).permute(&at.memory_order()))?;
                in_order.remap(Kind::Matmul(axes), &outer_index(domain, axes.depth))?
            }
            // Products with one left factor, such as an LSTM's gates, share the kernel and its epilogue.
            (Op::Matmul(_), Kind::Matmul(_)) if self.is_further_product(group, value, at) => group.clone(),
            _ => return None,
        };

        // The space may have changed, so find again where `value` is read, and from that where its inputs are.
        let at = self.only_use(&group, value)?.clone();
        let in_domain = if matches!(op, Op::Map(_)) { at.clone() } else { with_inner_index(&group, &at) };
        let reads =
            self.graph[value].inputs().iter().map(|edge| edge.layout.compose(&in_domain)).collect::<Option<_>>()?;
        group.members.push(Member { value, at, reads, stored });
        group.can_bind(self.graph, self.target.limits).then_some(group)
    }

    /// Whether `value` loads a small part of the array that `group` updates. A kernel that does so has to write to a copy
    /// of the whole array, which costs more than storing `value`.
    fn prevents_update_in_place(&self, group: &Group, value: ValueId) -> bool {
        let root = &self.graph[group.root()];
        if root.op() != Some(Op::SliceUpdate) || 2 * self.graph[value].len > root.len {
            return false;
        }
        let base = root.inputs()[0].value;
        !self.graph[base].live && self.graph[value].inputs().iter().any(|edge| edge.value == base)
    }

    /// Whether `value` is the same product as those in the group, but for the offset of its right factor.
    fn is_further_product(&self, group: &Group, value: ValueId, at: &Layout) -> bool {
        let new = &self.graph[value];
        let products =
            group.members.iter().filter(|member| matches!(self.graph[member.value].op(), Some(Op::Matmul(_))));
        let is_alike = |member: &Member| {
            let known = &self.graph[member.value];
            let ([left, right], [new_left, new_right]) = (known.inputs(), new.inputs()) else { return false };
            (known.op(), &member.at, left) == (new.op(), at, new_left)
                && (right.value, &right.layout) == (new_right.value, &new_right.layout)
                && self.graph[right.value].bytes() <= self.target.limits.binding_bytes
        };
        products.clone().count() < MAX_PRODUCTS && products.into_iter().all(is_alike)
    }

    /// Where in `value` each point of the group reads, if all its members agree and can compute it on the spot.
    fn only_use<'g>(&self, group: &'g Group, value: ValueId) -> Option<&'g Layout> {
        let mut found = None;
        for member in &group.members {
            let entry = &self.graph[member.value];
            for (input, edge) in entry.inputs().iter().enumerate().filter(|(_, edge)| edge.value == value) {
                let read = &member.reads[input];
                if !can_inline(self.graph, entry.op()?, input, edge) || *found.get_or_insert(read) != read {
                    return None;
                }
            }
        }
        found
    }
}

/// Makes rows of the axes along which `at` is broadcast.
fn as_rows(group: &Group, at: &Layout) -> Option<Group> {
    let (inner, mut order): (Dims, Dims) = (0..at.rank()).partition(|&axis| at.is_broadcast(axis));
    order.extend_from_slice(&inner);
    group.remap(Kind::Rows { axes: inner.len() }, &Layout::contiguous(group.space()).permute(&order))
}

/// From the index of a reduction's result to the row-major index in its domain, where the reduced axes come last.
fn with_inner_index(group: &Group, at: &Layout) -> Layout {
    let outer = at.rank() - group.kind.inner_axes();
    let mut layout = at.clone();
    layout.strides.iter_mut().for_each(|stride| *stride *= group.inner_len() as isize);
    layout.strides[outer..].copy_from_slice(&Layout::contiguous(&at.shape[outer..]).strides);
    layout
}
