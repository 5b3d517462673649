// Calls `compute(first, w)` once for every point `first + w` of a space. The space is cut into lines along its last axis, and lines into
// segments. The invocations of a segment take turns along it, WIDTH points at a time, so that neighbours touch
// neighbouring addresses. Each pays for `locate`, with its divisions, once for a whole run of points.
// The host guarantees that WIDTH divides p.length.

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let invocation = begin(group) * THREADS + thread;
    let segment = invocation >> p.lane_bits;
    if segment >= p.segments {
        return;
    }
    let line = {{LINE}};
    {{LOCATE}}(line);

    let start = (segment - line * p.segments_per_line) * p.segment_length;
    let end = min(start + p.segment_length, p.length);
    let lane = invocation - (segment << p.lane_bits);
    for (var i = start + lane * WIDTH; i < end; i += WIDTH << p.lane_bits) {
        @unroll for (var w = 0u; w < WIDTH; w++) {
            compute(i, w);
        }
    }
}
