//! The order of the examples, and the seeds of a run.
//!
//! Both are functions of the run's seed and a position alone, so no state has to be carried from step to step.

/// The `index`th output of the SplitMix64 generator that starts at `seed`.
pub(crate) fn derive(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The seed of one rank's dropout, in the step that follows `done` others.
pub(crate) fn seed_of_step(seed: u64, done: usize, rank: usize) -> u64 {
    let first = derive(seed, done as u64);
    if rank == 0 { first } else { derive(first, rank as u64) }
}

/// The numbers below `count`, shuffled afresh for each epoch.
pub(crate) fn shuffled(count: usize, seed: u64, epoch: usize) -> Vec<usize> {
    // The complement keeps these draws apart from the steps' seeds.
    let seed = derive(!seed, epoch as u64);
    let mut order: Vec<usize> = (0..count).collect();
    for last in 1..count as u64 {
        order.swap(last as usize, (derive(seed, last) % (last + 1)) as usize);
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_epoch_and_seed_has_its_own_permutation() {
        let mut order = shuffled(50, 0, 0);
        assert_ne!(order, shuffled(50, 0, 1));
        assert_ne!(order, shuffled(50, 1, 0));
        order.sort();
        assert_eq!(order, (0..50).collect::<Vec<_>>());
    }
}
