// For software adapters, where a workgroup is one SIMD register wide and loads cost far more than arithmetic.
// One invocation owns ROWS x COLUMNS outputs. All invocations of a workgroup have the same rows, so the driver sees
// that a load of the left operand is uniform, and makes it one scalar load instead of a gather.
// Rows and columns past the edge repeat the last one and are not stored, so the inner loop has no branch.

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = tile_of(group, ROWS, LANES * COLUMNS);
    if tile.batch >= p.batches {
        return;
    }
    locate(tile.batch);
    let column = tile.column + lane * COLUMNS;

    var sums: array<array<Number, COLUMNS>, ROWS>;
    for (var k = 0u; k < p.k; k++) {
        var right: array<Number, COLUMNS>;
        for (var c = 0u; c < COLUMNS; c++) { // unroll
            right[c] = rhs(k, min(column + c, p.n - 1u));
        }
        for (var r = 0u; r < ROWS; r++) { // unroll
            let left = lhs(min(tile.row + r, p.m - 1u), k);
            for (var c = 0u; c < COLUMNS; c++) { // unroll
                sums[r][c] = multiply_add(left, right[c], sums[r][c]);
            }
        }
    }

    // Indexing `sums` with a variable would move it out of registers for the whole kernel, so a copy takes that.
    var results: array<Number, ROWS * COLUMNS>;
    for (var r = 0u; r < ROWS; r++) { // unroll
        for (var c = 0u; c < COLUMNS; c++) { // unroll
            results[r * COLUMNS + c] = sums[r][c];
        }
    }
    for (var i = 0u; i < min(ROWS, p.m - tile.row) * COLUMNS; i++) {
        if column + i % COLUMNS < p.n {
            finish(tile.row + i / COLUMNS, column + i % COLUMNS, results[i]);
        }
    }
}
