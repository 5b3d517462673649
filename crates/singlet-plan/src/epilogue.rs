//! What a matrix product should do to its results before it stores them.

use singlet_ir::{Processor, Target};

use crate::graph::Graph;
use crate::group::{Group, MAX_MEMBERS};

/// The registers that stay in use during an epilogue: the sixteen sums of the smallest tile, and their addresses.
const TILE_REGISTERS: usize = 24;
/// An epilogue saves two passes over memory: the product's store, and its load. But it goes through its other arrays a
/// tile at a time, which a processor does not prefetch, and which costs about two fifths more than a map's straight pass.
/// So on a processor it pays for up to five other arrays. Adam's update has six.
const MAX_OTHER_ARRAYS: usize = 5;
/// An array with fewer elements stays in a processor's cache, however it is walked.
const CACHED_ELEMENTS: usize = 1 << 16;

/// The most ops in a kernel with a product. At worst each holds a register until the end.
pub fn max_members(target: &Target) -> usize {
    target.registers.saturating_sub(TILE_REGISTERS).min(MAX_MEMBERS)
}

/// Whether the map `group`, which loads a product, costs less as the epilogue of that than as a kernel of its own.
pub fn pays(graph: &Graph, group: &Group, target: &Target) -> bool {
    let points: usize = group.space().iter().product();
    if target.processor != Processor::Software || points < CACHED_ELEMENTS {
        return true;
    }
    let mut loads: Vec<_> = group.reads(graph).map(|read| read.edge.value).collect();
    loads.retain(|&value| graph[value].len >= points);
    loads.sort_unstable();
    loads.dedup();
    let stores = group.members.iter().filter(|member| member.stored).count();
    loads.len() + stores <= 1 + MAX_OTHER_ARRAYS
}
