// For hardware, when the output has too few rows or columns to fill a square tile: decoding, or a classifier's head.
// A workgroup owns ROWS x COLUMNS outputs and finds its parallelism along k, which SLICES invocations share for each
// column. Neighbouring invocations take whichever of k and the column is contiguous in the right operand.

var<workgroup> partials: array<array<Number, COLUMNS * SLICES>, ROWS>;

@compute @workgroup_size(COLUMNS * SLICES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(group, ROWS, COLUMNS);
    if tile.batch >= p.batches {
        return;
    }
    locate(tile.batch);
    let slice = select(thread / COLUMNS, thread % SLICES, RHS_ALONG_K);
    let column = select(thread % COLUMNS, thread / SLICES, RHS_ALONG_K);

    var sums: array<Number, ROWS>;
    for (var k = slice; k < p.k; k += SLICES) {
        let right = rhs(k, min(tile.column + column, p.n - 1u));
        for (var r = 0u; r < ROWS; r++) { // unroll
            sums[r] = multiply_add(lhs(min(tile.row + r, p.m - 1u), k), right, sums[r]);
        }
    }
    for (var r = 0u; r < ROWS; r++) { // unroll
        partials[r][slice * COLUMNS + column] = sums[r];
    }
    workgroupBarrier();

    // The first ROWS x COLUMNS invocations each add up one output's slices, in order.
    let out = vec2u(thread / COLUMNS, thread % COLUMNS);
    if out.x < ROWS && tile.row + out.x < p.m && tile.column + out.y < p.n {
        var total = Number();
        for (var s = 0u; s < SLICES; s++) {
            total += partials[out.x][s * COLUMNS + out.y];
        }
        finish(tile.row + out.x, tile.column + out.y, total);
    }
}
