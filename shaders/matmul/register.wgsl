// For software adapters, where a workgroup is one SIMD register wide and a load costs as much as thirty multiply-adds.
// One invocation owns ROWS x COLUMNS outputs, and all invocations of a workgroup have the same rows. SHARERS of them
// each load other rows of the left operand and pass them round, which turns eight loads into one. Without subgroups
// SHARERS is 1: the driver then sees that such a load is uniform, and at least makes no gather of it.
// Every iteration of a loop also blends each sum under the driver's execution mask, so one covers STEPS values of k.
// Past an edge the operands repeat their last row or column, or give zeros along k, so the loop has no branch.

// The program is compiled once and run in a loop over an invocation's results. Indexing the sums with a variable would
// move them out of registers for the whole kernel, so that loop indexes this copy of them.
var<private> results: array<Number, ROWS * COLUMNS>;

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tile = tile_of(group, ROWS, LANES * COLUMNS);
    if tile.batch >= uniforms.batches {
        return;
    }
    locate(tile.batch);
    let column = tile.column + lane * COLUMNS;

    var left_lines: array<LhsAddress, FETCHES>;
    var right_lines: array<RhsAddress, COLUMNS>;
    @unroll for (var f = 0u; f < FETCHES; f++) {
        left_lines[f] = lhs_line(tile.row + f * SHARERS + lane % SHARERS);
    }
    @unroll for (var c = 0u; c < COLUMNS; c++) {
        right_lines[c] = rhs_line(column + c);
    }

    let depth = uniforms.k;
    var sums: array<array<Number, COLUMNS>, ROWS>;
    for (var start = 0u; start < depth; start += STEPS) {
        var right: array<array<Number, COLUMNS>, STEPS>;
        // Loads that share cache lines follow each other. Lines a power of two apart would evict each other in between.
        @unroll for (var i = 0u; i < RIGHT_LOADS; i++) {
            const k = select(i / COLUMNS, i % STEPS, RHS_ALONG_K);
            const c = select(i % COLUMNS, i / STEPS, RHS_ALONG_K);
            right[k][c] = within_depth(rhs(right_lines[c] + rhs_depth(start + k)), start + k);
        }
        @unroll for (var f = 0u; f < FETCHES; f++) {
            var fetched: array<Number, STEPS>;
            @unroll for (var k = 0u; k < STEPS; k++) {
                fetched[k] = within_depth(lhs(left_lines[f] + lhs_depth(start + k)), start + k);
            }
            @unroll for (var sharer = 0u; sharer < SHARERS; sharer++) {
                const r = f * SHARERS + sharer;
                @unroll for (var k = 0u; k < STEPS; k++) {
                    let left = {{FETCHED_BY_SHARER}};
                    @unroll for (var c = 0u; c < COLUMNS; c++) {
                        sums[r][c] = multiply_add(left, right[k][c], sums[r][c]);
                    }
                }
            }
        }
    }

    @unroll for (var r = 0u; r < ROWS; r++) {
        @unroll for (var c = 0u; c < COLUMNS; c++) {
            results[r * COLUMNS + c] = sums[r][c];
        }
    }
    for (var i = 0u; i < min(ROWS, p.m - tile.row) * COLUMNS; i += PARTS) {
        var products: Products;
        @unroll for (var part = 0u; part < PARTS; part++) {
            products[part] = results[i + part];
        }
        if column + i % COLUMNS < p.n {
            finish(tile.row + i / COLUMNS, column + i % COLUMNS, products);
        }
    }
}
