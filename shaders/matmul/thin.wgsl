// For hardware, when the output has too few rows or columns to fill a square tile: decoding, or a classifier's head.
// A workgroup owns ROWS x COLUMNS outputs and finds its parallelism along k, which SLICES invocations share for each
// column. Neighbouring invocations take whichever of k and the column is contiguous in the right operand.

var<workgroup> partials: array<array<Number, COLUMNS * SLICES>, ROWS>;

@compute @workgroup_size(COLUMNS * SLICES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(group, ROWS, COLUMNS);
    if tile.batch >= uniforms.batches {
        return;
    }
    locate(tile.batch);
    let slice = select(thread / COLUMNS, thread % SLICES, RHS_ALONG_K);
    let column = select(thread % COLUMNS, thread / SLICES, RHS_ALONG_K);
    let right_line = rhs_line(tile.column + column);
    var left_lines: array<LhsAddress, ROWS>;
    @unroll for (var r = 0u; r < ROWS; r++) {
        left_lines[r] = lhs_line(tile.row + r);
    }

    var sums: array<Number, ROWS>;
    for (var k = slice; k < p.k; k += SLICES) {
        let right = rhs(right_line + rhs_depth(k));
        @unroll for (var r = 0u; r < ROWS; r++) {
            sums[r] = multiply_add(lhs(left_lines[r] + lhs_depth(k)), right, sums[r]);
        }
    }
    @unroll for (var r = 0u; r < ROWS; r++) {
        partials[r][slice * COLUMNS + column] = sums[r];
    }
    workgroupBarrier();

    // The first invocations each add up the slices of one output, in order.
    let out = vec2u(thread * PARTS / COLUMNS, thread * PARTS % COLUMNS);
    if out.x < ROWS && tile.row + out.x < p.m && tile.column + out.y < p.n {
        var totals: Products;
        for (var s = 0u; s < SLICES; s++) {
            @unroll for (var part = 0u; part < PARTS; part++) {
                totals[part] += partials[out.x][s * COLUMNS + out.y + part];
            }
        }
        finish(tile.row + out.x, tile.column + out.y, totals);
    }
}
