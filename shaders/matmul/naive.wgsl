// One invocation owns one output, and loads two elements for each multiply-add. It needs nothing of the adapter, so it
// is the last resort, and the yardstick for the others.

@compute @workgroup_size(SIDE, SIDE)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) thread: vec3u) {
    let tile = tile_of(group, SIDE, SIDE);
    let row = tile.row + thread.y;
    let column = tile.column + thread.x;
    if tile.batch >= p.batches || row >= p.m || column >= p.n {
        return;
    }
    locate(tile.batch);
    var sum = Number();
    for (var k = 0u; k < p.k; k++) {
        sum = multiply_add(lhs(row, k), rhs(k, column), sum);
    }
    finish(row, column, sum);
}
