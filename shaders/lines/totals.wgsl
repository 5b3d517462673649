// The last lane has the sum of the whole group.
fn finish(part: Part, lane: u32, before: Number, sum: Number) {
    if lane == LANES - 1u {
        write_total(part.group, sum);
    }
}
