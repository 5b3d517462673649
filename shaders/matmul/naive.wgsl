// One invocation owns one output, and loads two elements for each multiply-add. It needs nothing of the adapter, so it
// is the last resort, and the yardstick for the others.

@compute @workgroup_size(SIDE, SIDE)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) thread: vec3u) {
    let tile = tile_of(group, SIDE, SIDE * PARTS);
    let row = tile.row + thread.y;
    let column = tile.column + thread.x * PARTS;
    if tile.batch >= p.batches || row >= p.m || column >= p.n {
        return;
    }
    locate(tile.batch);
    var sums: Products;
    for (var k = 0u; k < p.k; k++) {
        let left = lhs(lhs_line(row) + lhs_depth(k));
        @unroll for (var part = 0u; part < PARTS; part++) {
            sums[part] = multiply_add(left, rhs(rhs_line(column + part) + rhs_depth(k)), sums[part]);
        }
    }
    finish(row, column, sums);
}
