// Sums a group of a line. LANES invocations own the group, and each of them a contiguous part of it. They add up their
// parts, and then exchange those sums in Hillis and Steele's scan, so that each knows the sum of the parts before its own.

var<workgroup> partial_sums: array<Number, THREADS>;

struct Part { group: u32, start: u32, end: u32 }

fn sum_of(part: Part) -> Number {
    var sum = Number(0);
    for (var i = part.start; i < part.end; i++) {
        sum += read_x(i);
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
    let item = begin(workgroup) * (THREADS / LANES) + thread / LANES;
    let lane = thread % LANES;
    // A spare invocation still takes part in the barriers.
    let group = locate_item(min(item, p.items - 1u));
    let group_end = min((group + 1u) * p.span, p.length);
    let start = min(group * p.span + lane * p.part_length, group_end);
    let part = Part(group, start, min(start + p.part_length, group_end));

    var sum = Number(0);
    var before = Number(0);
    if LANES > 1u || !WRITES_RUNNING_SUMS {
        sum = sum_of(part);
    }
    @unroll for (var power = 0u; power < LANE_BITS; power++) {
        partial_sums[thread] = sum;
        workgroupBarrier();
        if lane >= (1u << power) {
            let earlier = partial_sums[thread - (1u << power)];
            sum += earlier;
            before += earlier;
        }
        workgroupBarrier();
    }
    if item < p.items {
        finish(part, lane, before, sum);
    }
}
