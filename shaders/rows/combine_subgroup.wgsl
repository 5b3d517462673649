// Combines the lanes of a row as a tree, and gives every lane the result. All invocations must call it together.
// The levels that fit in a subgroup are shuffles, with no memory and no barrier. The tree is the same whatever the
// subgroup's size, which is known only here, and so are the result's bits.
fn combine_{{FUNCTION}}(lane: u32, subgroup_width: u32, partial: {{TYPE}}) -> {{TYPE}} {
    var total = partial;
    if LANES > subgroup_width {
        partials_{{TYPE}}[thread_number] = partial;
        workgroupBarrier();
        for (var half = LANES / 2u; half >= subgroup_width; half /= 2u) {
            if lane < half {
                let other = partials_{{TYPE}}[thread_number + half];
                partials_{{TYPE}}[thread_number] = {{FUNCTION}}(partials_{{TYPE}}[thread_number], other);
            }
            workgroupBarrier();
        }
        total = partials_{{TYPE}}[thread_number - lane + lane % subgroup_width];
        // The next reduction reuses the array.
        workgroupBarrier();
    }
    for (var half = min(LANES, subgroup_width) / 2u; half > 0u; half /= 2u) {
        total = {{FUNCTION}}(total, subgroupShuffleXor(total, half));
    }
    return total;
}
