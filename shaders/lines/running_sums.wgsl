// The part's own sum starts from 0, so that its small terms are not rounded away beside a large carry.
fn finish(part: Part, lane: u32, before: Number, sum: Number) {
    var earlier = before;
    if part.group > 0u {
        earlier += read_carry(part.group - 1u);
    }
    var own = Number(0);
    for (var i = part.start; i < part.end; i++) {
        own += read_x(i);
        write_sum(i, earlier + own);
    }
}
