// The gradient of the queries.

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(group);
    if tile.batch >= uniforms.batches {
        return;
    }
    enter(tile, thread);
    var sums: Sums;
    for (var head = 0u; head < uniforms.summed; head++) {
        locate_line(head);
        for (var start = 0u; start < others_of(tile).y; start += 64u) {
            sums = add_keys(sums, start, score_gradients(tile, start, weights_of(tile, start)));
        }
    }
    store_to_queries(tile, sums, vec4(scale()));
}
