//! Lets groups that do not depend on each other share a kernel, if they walk the same space.
//!
//! That is how the gradients of a norm's weight and bias take one pass over the activations, and how an optimizer
//! updates several large parameters in one dispatch without copying their gradients into one buffer.
//! A map also joins a row kernel that walks one of its inputs as it does, as a loss and its gradient do.
//! So does an update that only copies what a row kernel has made of each row, such as a batch norm's gradients.

use singlet_ir::{DType, Layout, Limits, Op};

use crate::graph::{Entry, Graph};
use crate::group::{Group, Kind, MAX_MEMBERS, Read, outer_index};

/// The earlier sibling waits for the later one, and keeps its inputs in memory meanwhile. This bounds the wait, in groups.
/// A map and a row kernel that share an input may instead both run at the earlier one's place.
const MAX_WAIT: usize = 12;

/// `groups`, which are in an order in which they can run, with siblings merged.
pub fn merged(graph: &Graph, groups: Vec<Group>, limits: Limits) -> Vec<Group> {
    let mut done: Vec<Group> = Vec::with_capacity(groups.len());
    let mut uses = vec![0; graph.entries.len()];
    graph.entries.iter().flat_map(Entry::inputs).for_each(|edge| uses[edge.value] += 1);
    for group in groups {
        if let Some(both) = done.last().and_then(|last| with_update(graph, last, &group, &uses, limits)) {
            done.pop();
            done.push(both);
            continue;
        }
        let recent = (done.len().saturating_sub(MAX_WAIT)..done.len()).rev();
        let mut siblings = recent.filter(|&earlier| are_alike(graph, &done[earlier], &group));
        let found = siblings.find_map(|earlier| {
            let first = &done[earlier];
            let can_wait = !done[earlier + 1..].iter().chain([&group]).any(|later| later.needs(graph, first));
            let can_hurry = || first.kind != group.kind && !done[earlier..].iter().any(|it| group.needs(graph, it));
            if !can_wait && !can_hurry() {
                return None;
            }
            let both = match (first.kind, group.kind) {
                (Kind::Map, Kind::Rows { .. }) => union(graph, &along_rows(graph, first, &group)?, &group, limits),
                (Kind::Rows { .. }, Kind::Map) => union(graph, first, &along_rows(graph, &group, first)?, limits),
                _ => union(graph, first, &group, limits),
            };
            Some((earlier, both?, can_wait))
        });
        match found {
            Some((earlier, both, true)) => {
                done.remove(earlier);
                done.push(both);
            }
            Some((earlier, both, false)) => done[earlier] = both,
            None => done.push(group),
        }
    }
    done
}

/// `rows`, and then `update` if that only copies values that `rows` has for each row. `uses` counts each value's edges.
fn with_update(graph: &Graph, rows: &Group, update: &Group, uses: &[usize], limits: Limits) -> Option<Group> {
    let (Kind::Rows { axes }, [only]) = (rows.kind, &update.members[..]) else { return None };
    let is_plain = !graph[rows.root()].op().is_some_and(Op::is_update);
    if !is_plain
        || graph[only.value].op() != Some(Op::SliceUpdate)
        || only.at.len() * rows.inner_len() != rows.members[0].at.len()
    {
        return None;
    }
    let update = update.remap(rows.kind, &outer_index(rows.space(), axes))?;
    let parts = graph[only.value].inputs().iter().zip(&update.members[0].reads).skip(1).step_by(2);
    let mut copied =
        parts.map(|(edge, read)| rows.member(edge.value).filter(|made| edge.offset.is_none() && made.at == *read));
    if !copied.all(|made| made.is_some()) {
        return None;
    }
    let mut both = union(graph, rows, &update, limits)?;
    let edges: Vec<_> = both.members.iter().flat_map(|member| graph[member.value].inputs()).collect();
    for member in &mut both.members[1..] {
        let is_used_elsewhere = edges.iter().filter(|edge| edge.value == member.value).count() < uses[member.value];
        member.stored &= is_used_elsewhere || graph[member.value].live;
    }
    // An update in place must not load the array that it writes.
    let base = graph[only.value].inputs()[0].value;
    let loads_base = rows.member(base).is_some() || rows.reads(graph).any(|read| read.edge.value == base);
    (!loads_base).then_some(both)
}

fn are_alike(graph: &Graph, a: &Group, b: &Group) -> bool {
    // An update must stay the root of its group, and a group with f64 might drag its sibling to the CPU.
    let is_plain = |group: &Group| {
        let members = group.members.iter().map(|member| member.value);
        !graph[group.root()].op().is_some_and(Op::is_update)
            && members
                .chain(group.reads(graph).map(|read| read.edge.value))
                .all(|value| graph[value].dtype != DType::F64)
    };
    let walk_alike = match (a.kind, b.kind) {
        (Kind::Map, Kind::Rows { .. }) | (Kind::Rows { .. }, Kind::Map) => {
            a.members[0].at.len() == b.members[0].at.len()
        }
        (Kind::Map | Kind::Rows { .. }, _) => (a.kind, a.space()) == (b.kind, b.space()),
        _ => false,
    };
    walk_alike && is_plain(a) && is_plain(b)
}

/// `map` over the space of `rows`, if both then load a whole array in the same way.
fn along_rows(graph: &Graph, map: &Group, rows: &Group) -> Option<Group> {
    let space = Layout::contiguous(rows.space());
    let map = map.remap(rows.kind, &space)?;
    let is_shared = |read: Read<'_>| rows.reads(graph).any(|other| other.addresses_like(&read));
    let shares = map.reads(graph).filter(|read| graph[read.edge.value].len == space.len()).any(is_shared);
    shares.then_some(map)
}

fn union(graph: &Graph, earlier: &Group, later: &Group, limits: Limits) -> Option<Group> {
    let mut both = later.clone();
    for member in &earlier.members {
        // A value that is cheap to compute may be in both, and a kernel has one register for it.
        match later.member(member.value) {
            Some(twin) if twin.at != member.at => return None,
            Some(_) => {}
            None => both.members.push(member.clone()),
        }
    }
    both.members.sort_by_key(|member| std::cmp::Reverse(member.value));
    let fits = both.members.len() <= MAX_MEMBERS && both.can_bind(graph, limits);
    fits.then_some(both)
}
