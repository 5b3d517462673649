// Combines the lanes of a row as a tree, and gives every lane the result. All invocations must call it together.
fn combine_{{FUNCTION}}(lane: u32, partial: {{TYPE}}) -> {{TYPE}} {
    let spacing = select(1u, ROWS, ACROSS);
    partials_{{TYPE}}[thread_number] = partial;
    workgroupBarrier();
    for (var half = LANES / 2u; half > 0u; half /= 2u) {
        if lane < half {
            let other = partials_{{TYPE}}[thread_number + half * spacing];
            partials_{{TYPE}}[thread_number] = {{FUNCTION}}(partials_{{TYPE}}[thread_number], other);
        }
        workgroupBarrier();
    }
    let total = partials_{{TYPE}}[thread_number - lane * spacing];
    // The next reduction reuses the array.
    workgroupBarrier();
    return total;
}
