// For hardware. Each of SIDE x SIDE invocations keeps SPAN x SPAN sums in registers, and its lines come in fours, so that
// it reads quads. There are two slabs for each factor: one is written while the other is multiplied, which takes one
// barrier a turn.
//
// A slab is DEPTH shelves, each with a quad for every four lines. A shelf is one quad longer than that, so that
// invocations which write to neighbouring shelves write to different banks.

const BAND = SIDE;
const SHELF = TILE / 4u + 1u;
const SLAB = DEPTH * SHELF;

var<workgroup> slabs: array<Quad, 4u * SLAB>;

fn place_of(number: u32, along_k: bool) -> u32 {
    let deep = number % DEPTH * SHELF + number / DEPTH;
    return select(number / (TILE / 4u) * SHELF + number % (TILE / 4u), deep, along_k);
}

// Where quad `i` is of those that hold 4 k of the lines at position 0.
fn place_in_block(block: u32, i: u32, along_k: bool) -> u32 {
    return select(block * 4u + i % 4u, i % 4u * BLOCKS + block, along_k) * SHELF + i / 4u * SIDE;
}

fn row_of(i: u32, band: u32) -> u32 {
    return (band / 4u * SIDE + i) * 4u + band % 4u;
}

fn staged(at: u32) -> Number {
    return slabs[at / 4u][at % 4u];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(group, TILE, TILE);
    if tile.batch >= p.batches {
        return;
    }
    locate(tile.batch);
    // Four neighbours make a square, so that they read two quads of each slab and not four of one.
    let x = thread / 2u % SIDE;
    let y = thread / (2u * SIDE) * 2u + thread % 2u;

    var sums: array<array<Number, SPAN>, SPAN>;
    // Each turn fetches the slabs at `start`, and multiplies those before them.
    for (var start = 0u; start < p.k + DEPTH; start += DEPTH) {
        var next_left: array<Quad, FETCHES>;
        var next_right: array<Quad, FETCHES>;
        for (var f = 0u; f < FETCHES; f++) { // unroll
            next_left[f] = fetch_left(tile, start, f * THREADS + thread);
            next_right[f] = fetch_right(tile, start, f * THREADS + thread);
        }

        let next = start / DEPTH % 2u * 2u * SLAB;
        if start > 0u {
            for (var block = 0u; block < BLOCKS; block++) { // unroll
                var left: array<Quad, SPAN>;
                var right: array<Quad, SPAN>;
                for (var i = 0u; i < SPAN; i++) { // unroll
                    left[i] = slabs[2u * SLAB - next + y + place_in_block(block, i, LHS_ALONG_K)];
                    right[i] = slabs[3u * SLAB - next + x + place_in_block(block, i, RHS_ALONG_K)];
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
        for (var f = 0u; f < FETCHES; f++) { // unroll
            slabs[next + place_of(f * THREADS + thread, LHS_ALONG_K)] = next_left[f];
            slabs[next + SLAB + place_of(f * THREADS + thread, RHS_ALONG_K)] = next_right[f];
        }
        workgroupBarrier();
    }

    // The rows move up after each band. Indexing them with a variable would take them out of registers.
    for (var band = 0u; band < SPAN; band++) {
        for (var q = 0u; q < QUADS; q++) { // unroll
            const c = 4u * q;
            slabs[(y * QUADS + q) * SIDE + x] = Quad(sums[0][c], sums[0][c + 1u], sums[0][c + 2u], sums[0][c + 3u]);
        }
        workgroupBarrier();
        finish_band(tile, band, thread);
        workgroupBarrier();
        for (var r = 0u; r < SPAN; r++) { // unroll
            sums[r] = sums[(r + 1u) % SPAN];
        }
    }
}
