// The gradient of a bias. A workgroup owns one tile of it, and goes through all the heads that share that.

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(group);
    if tile.batch >= uniforms.batches {
        return;
    }
    enter(tile, thread);
    var sums: Scores;
    let heads = select(0u, uniforms.summed, tile.others < others_of(tile).y);
    for (var head = 0u; head < heads; head++) {
        locate_line(head);
        let terms = score_gradients(tile, tile.others, weights_of(tile, tile.others));
        @unroll for (var r = 0u; r < ROWS; r++) {
            sums[r] += terms[r];
        }
    }
    @unroll for (var r = 0u; r < ROWS; r++) {
        @unroll for (var c = 0u; c < 4u; c++) {
            let pair = pair_of(tile, tile.others, r, c);
            if all(clamped(pair) == pair) {
                set_to_bias(pair.x, pair.y, sums[r][c]);
            }
        }
    }
}
