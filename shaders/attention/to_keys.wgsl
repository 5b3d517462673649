// The gradients of the keys and the values. With grouped queries, a workgroup goes through all the heads of its group.

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(group);
    if tile.batch >= uniforms.batches {
        return;
    }
    enter(tile, thread);
    var to_keys: Sums;
    var to_values: Sums;
    for (var head = 0u; head < uniforms.summed; head++) {
        locate_line(head);
        for (var start = others_of(tile).x; start < uniforms.others; start += 64u) {
            let tile_weights = weights_of(tile, start);
            var kept: Scores;
            @unroll for (var r = 0u; r < ROWS; r++) {
                @unroll for (var c = 0u; c < 4u; c++) {
                    kept[r][c] = dropped(pair_of(tile, start, r, c), tile_weights[r][c]);
                }
            }
            to_values = add_gradient(to_values, start, kept);
            to_keys = add_queries(to_keys, start, score_gradients(tile, start, tile_weights));
        }
    }
    store_to_keys(tile, to_keys, vec4(scale()));
    store_to_values(tile, to_values, vec4(1.0));
}
