// For hardware. A workgroup of SIDE x SIDE invocations owns a square of TILE outputs a side, and each invocation keeps
// SPAN x SPAN of them in registers. Slabs of DEPTH along k pass through workgroup memory, so that each element is
// loaded from its buffer once per workgroup. There are two slabs for each operand: one is fetched and written while the
// other is multiplied, which hides the latency of the loads and takes one barrier a turn.
//
// Everything moves in quads, which are four neighbours along whichever of k and the line (a row of the left operand or
// a column of the right one) is contiguous, so either operand can be transposed. Each invocation fetches one quad of
// each slab. The four quads of a block of 4 lines by 4 k lie a stretch apart, so neighbours read neighbouring quads.

const THREADS = SIDE * SIDE;
const TILE = SIDE * SPAN;
const STRETCH = TILE / 4u;

alias Quad = vec4<Number>;

var<workgroup> left_slabs: array<array<Quad, THREADS>, 2>;
var<workgroup> right_slabs: array<array<Quad, THREADS>, 2>;

// The line and the k of each element of an invocation's quad, and the quad's place in its slab.
struct Fetch {
    lines: vec4u,
    depths: vec4u,
    place: u32,
}

fn fetch_of(thread: u32, along_k: bool) -> Fetch {
    const STEPS = vec4u(0u, 1u, 2u, 3u);
    if along_k {
        let line = thread / BLOCKS;
        let block = thread % BLOCKS;
        return Fetch(vec4u(line), block * 4u + STEPS, block * TILE + line % 4u * STRETCH + line / 4u);
    }
    return Fetch(thread % STRETCH * 4u + STEPS, vec4u(thread / STRETCH), thread);
}

// An invocation's lines come in fours, so that a row of invocations reads a slab without bank conflicts.
fn owned(position: u32, i: u32) -> u32 {
    return (i / 4u * SIDE + position) * 4u + i % 4u;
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
    let a = fetch_of(thread, LHS_ALONG_K);
    let b = fetch_of(thread, RHS_ALONG_K);
    var left_lines: vec4u;
    var right_lines: vec4u;
    for (var i = 0u; i < 4u; i++) { // unroll
        left_lines[i] = lhs_line(tile.row + a.lines[i]);
        right_lines[i] = rhs_line(tile.column + b.lines[i]);
    }

    var sums: array<array<Number, SPAN>, SPAN>;
    // Each turn fetches the slab at `start`, and multiplies the one before it.
    for (var start = 0u; start < p.k + DEPTH; start += DEPTH) {
        var left_at = left_lines;
        var right_at = right_lines;
        for (var i = 0u; i < 4u; i++) { // unroll
            left_at[i] += lhs_depth(start + a.depths[i]);
            right_at[i] += rhs_depth(start + b.depths[i]);
        }
        let next_left = select(Quad(), lhs_quad(left_at), start + a.depths < vec4(p.k));
        let next_right = select(Quad(), rhs_quad(right_at), start + b.depths < vec4(p.k));

        let next = start / DEPTH % 2u;
        if start > 0u {
            for (var block = 0u; block < BLOCKS; block++) { // unroll
                var left: array<Quad, SPAN>;
                var right: array<Quad, SPAN>;
                for (var i = 0u; i < SPAN; i++) { // unroll
                    const place = block * TILE + i % 4u * STRETCH + i / 4u * SIDE;
                    left[i] = left_slabs[1u - next][place + y];
                    right[i] = right_slabs[1u - next][place + x];
                }
                for (var k = 0u; k < 4u; k++) { // unroll
                    var across: array<Number, SPAN>;
                    for (var c = 0u; c < SPAN; c++) { // unroll
                        across[c] = select(right[c / 4u * 4u + k][c % 4u], right[c][k], RHS_ALONG_K);
                    }
                    for (var r = 0u; r < SPAN; r++) { // unroll
                        let down = select(left[r / 4u * 4u + k][r % 4u], left[r][k], LHS_ALONG_K);
                        for (var c = 0u; c < SPAN; c++) { // unroll
                            sums[r][c] = multiply_add(down, across[c], sums[r][c]);
                        }
                    }
                }
            }
        }
        left_slabs[next][a.place] = next_left;
        right_slabs[next][b.place] = next_right;
        workgroupBarrier();
    }

    for (var r = 0u; r < SPAN; r++) { // unroll
        for (var c = 0u; c < SPAN; c++) { // unroll
            results[r * SPAN + c] = sums[r][c];
        }
    }
    for (var i = 0u; i < SPAN * SPAN; i += PARTS) {
        finish_results(tile.row + owned(y, i / SPAN), tile.column + owned(x, i % SPAN), i);
    }
}
