// For software adapters, where a workgroup is one SIMD register wide and a load costs as much as thirty multiply-adds.
// One invocation owns ROWS x COLUMNS outputs, and all invocations of a workgroup have the same rows. SHARERS of them
// each load other rows of the left operand and pass them round, which turns eight loads into one. Without subgroups
// SHARERS is 1: the driver then sees that such a load is uniform, and at least makes no gather of it.
// Every turn of a loop also blends each sum under the driver's execution mask, so a turn takes STEPS along k.
// Past an edge the operands repeat their last row or column, or give zeros along k, so the loop has no branch.

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = tile_of(group, ROWS, LANES * COLUMNS);
    if tile.batch >= p.batches {
        return;
    }
    locate(tile.batch);
    let column = tile.column + lane * COLUMNS;

    var left_lines: array<u32, FETCHES>;
    var right_lines: array<u32, COLUMNS>;
    for (var f = 0u; f < FETCHES; f++) { // unroll
        left_lines[f] = lhs_line(tile.row + f * SHARERS + lane % SHARERS);
    }
    for (var c = 0u; c < COLUMNS; c++) { // unroll
        right_lines[c] = rhs_line(column + c);
    }

    var sums: array<array<Number, COLUMNS>, ROWS>;
    for (var start = 0u; start < p.k; start += STEPS) {
        var right: array<array<Number, COLUMNS>, STEPS>;
        for (var k = 0u; k < STEPS; k++) { // unroll
            for (var c = 0u; c < COLUMNS; c++) { // unroll
                right[k][c] = within_depth(rhs(right_lines[c] + rhs_depth(start + k)), start + k);
            }
        }
        for (var f = 0u; f < FETCHES; f++) { // unroll
            var fetched: array<Number, STEPS>;
            for (var k = 0u; k < STEPS; k++) { // unroll
                fetched[k] = within_depth(lhs(left_lines[f] + lhs_depth(start + k)), start + k);
            }
            for (var sharer = 0u; sharer < SHARERS; sharer++) { // unroll
                const r = f * SHARERS + sharer;
                for (var k = 0u; k < STEPS; k++) { // unroll
                    let left = {{FETCHED_BY_SHARER}};
                    for (var c = 0u; c < COLUMNS; c++) { // unroll
                        sums[r][c] = multiply_add(left, right[k][c], sums[r][c]);
                    }
                }
            }
        }
    }

    for (var r = 0u; r < ROWS; r++) { // unroll
        for (var c = 0u; c < COLUMNS; c++) { // unroll
            results[r * COLUMNS + c] = sums[r][c];
        }
    }
    for (var i = 0u; i < min(ROWS, p.m - tile.row) * COLUMNS; i += PARTS) {
        finish_results(tile.row + i / COLUMNS, column + i % COLUMNS, i);
    }
}
