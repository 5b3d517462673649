//! Lets groups that do not depend on each other share a kernel, if they walk the same space.
//!
//! That is how the gradients of a norm's weight and bias take one pass over the activations, and how an optimizer
//! updates several large parameters in one dispatch without copying their gradients into one buffer.
//! A map also joins a row kernel that walks one of its inputs as it does, as a loss and its gradient do.

use singlet_ir::{DType, Layout, Limits, Op};

use crate::graph::Graph;
use crate::group::{Group, Kind, MAX_MEMBERS, Read};

/// The earlier sibling waits for the later one, and keeps its inputs in memory meanwhile. This bounds the wait, in groups.
/// A map and a row kernel that share an input may instead both run at the earlier one's place.
const MAX_WAIT: usize = 12;

/// `groups`, which are in an order in which they can run, with siblings merged.
pub fn merged(graph: &Graph, groups: Vec<Group>, limits: Limits) -> Vec<Group> {
    let mut done: Vec<Group> = Vec::with_capacity(groups.len());
    for group in groups {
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
