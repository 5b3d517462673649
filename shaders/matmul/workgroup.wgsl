// For hardware. A workgroup of SIDE x SIDE invocations owns a square of TILE outputs a side, and each invocation keeps
// SPAN x SPAN of them in registers. Slabs of DEPTH along k pass through workgroup memory, so that each element is
// loaded from the buffer once per workgroup. The next slab is fetched into registers while this one is multiplied,
// FETCHES elements an invocation, which hides the latency of the loads. Fetches walk whichever axis is contiguous, so
// either operand can be transposed.

const THREADS = SIDE * SIDE;
const TILE = SIDE * SPAN;
// The padding spreads writes along k over the memory banks, and keeps rows aligned for vector reads.
const PITCH = TILE + 4u;

var<workgroup> left_slab: array<Number, DEPTH * PITCH>;
var<workgroup> right_slab: array<Number, DEPTH * PITCH>;

// The place in a slab, as (row or column, k), of an invocation's fetch.
fn slab_place(thread: u32, fetch: u32, along_k: bool) -> vec2u {
    let number = fetch * THREADS + thread;
    return select(vec2u(number % TILE, number / TILE), vec2u(number / DEPTH, number % DEPTH), along_k);
}

// An invocation's columns come in fours, a stretch apart, so that a row of invocations reads a slab without conflicts.
fn owned(position: u32, i: u32) -> u32 {
    return i / 4u * SIDE * 4u + position * 4u + i % 4u;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(group, TILE, TILE);
    if tile.batch >= p.batches {
        return;
    }
    locate(tile.batch);
    let x = thread % SIDE;
    let y = thread / SIDE;

    var sums: array<array<Number, SPAN>, SPAN>;
    var next_left: array<Number, FETCHES>;
    var next_right: array<Number, FETCHES>;
    // Each turn fetches the slab at `start`, and multiplies the one before it.
    for (var start = 0u; start < p.k + DEPTH; start += DEPTH) {
        for (var f = 0u; f < FETCHES; f++) { // unroll
            let a = slab_place(thread, f, LHS_ALONG_K);
            let b = slab_place(thread, f, RHS_ALONG_K);
            let left = lhs(min(tile.row + a.x, p.m - 1u), min(start + a.y, p.k - 1u));
            let right = rhs(min(start + b.y, p.k - 1u), min(tile.column + b.x, p.n - 1u));
            next_left[f] = select(Number(), left, start + a.y < p.k);
            next_right[f] = select(Number(), right, start + b.y < p.k);
        }
        if start > 0u {
            for (var k = 0u; k < DEPTH; k++) { // unroll
                var right: array<Number, SPAN>;
                for (var c = 0u; c < SPAN; c++) { // unroll
                    right[c] = right_slab[k * PITCH + owned(x, c)];
                }
                for (var r = 0u; r < SPAN; r++) { // unroll
                    let left = left_slab[k * PITCH + owned(y, r)];
                    for (var c = 0u; c < SPAN; c++) { // unroll
                        sums[r][c] = multiply_add(left, right[c], sums[r][c]);
                    }
                }
            }
        }
        workgroupBarrier();
        for (var f = 0u; f < FETCHES; f++) { // unroll
            let a = slab_place(thread, f, LHS_ALONG_K);
            let b = slab_place(thread, f, RHS_ALONG_K);
            left_slab[a.y * PITCH + a.x] = next_left[f];
            right_slab[b.y * PITCH + b.x] = next_right[f];
        }
        workgroupBarrier();
    }

    // Indexing `sums` with a variable would move it out of registers for the whole kernel, so a copy takes that.
    var results: array<Number, SPAN * SPAN>;
    for (var r = 0u; r < SPAN; r++) { // unroll
        for (var c = 0u; c < SPAN; c++) { // unroll
            results[r * SPAN + c] = sums[r][c];
        }
    }
    for (var i = 0u; i < SPAN * SPAN; i++) {
        let row = tile.row + owned(y, i / SPAN);
        let column = tile.column + owned(x, i % SPAN);
        if row < p.m && column < p.n {
            finish(row, column, results[i]);
        }
    }
}
