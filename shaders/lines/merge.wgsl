// Merges the two sorted halves of each group of a line. One invocation owns RUN entries of the result. It finds by a
// binary search how many of those before them come from each half, and merges from there ("merge path"). A tie goes to
// the left half, whose positions are all smaller.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
    let item = begin(workgroup) * THREADS + thread;
    if item >= p.items {
        return;
    }
    let run = locate_item(item);
    let group = run / p.runs_in_group;
    let left = group * p.span;
    let end = min(left + p.span, p.length);
    let right = min(left + p.span / 2u, end);
    let kept = min(p.keep, end - left);
    let first = min((run % p.runs_in_group) * RUN, kept);

    var low = first - min(first, end - right);
    var high = min(first, right - left);
    while low < high {
        let middle = (low + high) / 2u;
        let is_taken = read_x(left + middle) <= read_x(right + first - 1u - middle);
        low = select(low, middle + 1u, is_taken);
        high = select(middle, high, is_taken);
    }

    var next = vec2u(left + low, right + first - low);
    for (var i = first; i < min(first + RUN, kept); i++) {
        let keys = vec2i(read_x(min(next.x, end - 1u)), read_x(min(next.y, end - 1u)));
        let is_left = (next.y == end) | ((next.x < right) & (keys.x <= keys.y));
        write_key(group * p.keep + i, select(keys.y, keys.x, is_left));
        write_position(group * p.keep + i, read_origin(select(next.y, next.x, is_left)));
        next += vec2u(u32(is_left), u32(!is_left));
    }
}
