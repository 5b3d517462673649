//! What a matrix product should do to its results before it stores them.

use singlet_ir::{Processor, Target};

use crate::graph::Graph;
use crate::group::{Group, MAX_MEMBERS};

/// The registers that stay in use during an epilogue: the sixteen sums of the smallest tile, and their addresses.
const TILE_REGISTERS: usize = 24;

/// The most ops in a kernel with a product. At worst each holds a register until the end.
pub fn max_members(target: &Target) -> usize {
    target.registers.saturating_sub(TILE_REGISTERS).min(MAX_MEMBERS)
}

/// Whether the map `group` costs less as the epilogue of a product than as a kernel of its own.
pub fn pays(graph: &Graph, group: &Group, target: &Target) -> bool {
    let points: usize = group.space().iter().product();
    let mut loads: Vec<_> =
        group.reads(graph).map(|read| read.edge.value).filter(|&value| graph[value].len >= points).collect();
    loads.sort_unstable();
    loads.dedup();
    let streams = loads.len() + group.members.iter().filter(|member| member.stored).count();
    let most: usize = std::env::var("X_STREAMS").map_or(5, |text| text.parse().unwrap());
    target.processor != Processor::Software || streams <= most || points < 1 << 16
}
