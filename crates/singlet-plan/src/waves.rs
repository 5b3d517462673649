//! Orders groups so that small kernels which do not depend on each other are neighbours: a *wave*, which a GPU can run
//! side by side. `barriers` then keeps wgpu from putting a barrier between them.

use std::collections::VecDeque;

use singlet_ir::Target;

use crate::graph::{Graph, ValueId};
use crate::group::Group;

/// How many groups ahead a wave looks. A group that runs early keeps its results in memory meanwhile.
const LOOKAHEAD: usize = 8;

/// The groups in an order in which they can run, each with whether it is in the same wave as the one before it.
pub fn ordered(graph: &Graph, groups: Vec<Group>, target: &Target) -> Vec<(Group, bool)> {
    if !target.is_hardware() {
        return groups.into_iter().map(|group| (group, false)).collect();
    }
    // A kernel with more results than this has the card to itself anyway.
    let is_small = |group: &Group| graph[group.root()].len <= 4 * target.busy_outputs();
    let (mut waiting, mut done) = (VecDeque::from(groups), Vec::new());
    while let Some(first) = waiting.pop_front() {
        let start = done.len();
        done.push((first, false));
        let mut passed = 0;
        for _ in 0..LOOKAHEAD.min(waiting.len()) {
            let group = &waiting[passed];
            let can_join = is_small(group)
                && !done[start..].iter().any(|(earlier, _)| group.needs(graph, earlier))
                && !waiting
                    .range(..passed)
                    .any(|earlier| group.needs(graph, earlier) || may_overwrite(graph, group, earlier));
            if can_join {
                done.extend(waiting.remove(passed).map(|group| (group, true)));
            } else {
                passed += 1;
            }
        }
    }
    done
}

/// Whether `group` might write in place over something that `earlier` loads. It could not if it ran first.
fn may_overwrite(graph: &Graph, group: &Group, earlier: &Group) -> bool {
    let stored = || group.members.iter().filter(|member| member.stored);
    let is_candidate =
        |value: ValueId| !graph[value].live && stored().any(|member| graph[member.value].len == graph[value].len);
    group.inputs(graph).any(|value| is_candidate(value) && earlier.inputs(graph).any(|other| other == value))
}
