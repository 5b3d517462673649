// For hardware. Each of SIDE x SIDE invocations keeps SPAN x SPAN sums in registers. Its lines come in groups of four,
// so that it reads vec4s. The shared tiles are double-buffered: one pair is written while the other is multiplied,
// which takes one barrier an iteration.
//
// A shared tile is DEPTH rows of vec4s, and column `c` holds lines 4c to 4c + 3. What a row holds depends on the axis
// along which the factor is contiguous:
//
//   contiguous along    row                 the vec4 in column c
//   the lines           k                   lines 4c .. 4c + 3, at that k
//   k                   j * K_GROUPS + g    line 4c + j, at k = 4g .. 4g + 3
//
// Each row is padded by one vec4, so that invocations which write to neighbouring rows write to different banks.

const STRIP = SIDE;
const ROW_STRIDE = TILE / 4u + 1u;
const SHARED_LEN = DEPTH * ROW_STRIDE;

// The left and the right tile of one buffer, and then those of the other.
var<workgroup> shared_tiles: array<Vec4, 4u * SHARED_LEN>;

// The index in a shared tile at which its vec4 `number` is stored.
fn shared_index(number: u32, along_k: bool) -> u32 {
    let if_along_k = number % DEPTH * ROW_STRIDE + number / DEPTH;
    return select(number / (TILE / 4u) * ROW_STRIDE + number % (TILE / 4u), if_along_k, along_k);
}

// An invocation multiplies four values of k at a time, for which it reads SPAN vec4s of each factor: four for each of
// its groups of lines, which are SIDE columns apart. This is the index of vec4 `i` of those, for the invocation whose
// first column is 0. The others add their own first column.
fn fragment_index(k_group: u32, i: u32, along_k: bool) -> u32 {
    return select(k_group * 4u + i % 4u, i % 4u * K_GROUPS + k_group, along_k) * ROW_STRIDE + i / 4u * SIDE;
}

// The row of the output tile that row `i` of a strip holds. Strip `s` has row `s` of the sums of every invocation.
fn tile_row(i: u32, strip: u32) -> u32 {
    return (strip / 4u * SIDE + i) * 4u + strip % 4u;
}

fn strip_element(at: u32) -> Number {
    return shared_tiles[at / 4u][at % 4u];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(group, TILE, TILE);
    if tile.batch >= p.batches {
        return;
    }
    locate(tile.batch);
    // Four neighbours make a square, so that they read two vec4s of each shared tile and not four of one.
    let x = thread / 2u % SIDE;
    let y = thread / (2u * SIDE) * 2u + thread % 2u;

    var sums: array<array<Number, SPAN>, SPAN>;
    // Each iteration fetches the shared tiles at `start`, and multiplies those that the one before it fetched.
    for (var start = 0u; start < p.k + DEPTH; start += DEPTH) {
        var next_left: array<Vec4, FETCHES>;
        var next_right: array<Vec4, FETCHES>;
        @unroll for (var f = 0u; f < FETCHES; f++) {
            next_left[f] = fetch_left(tile, start, f * THREADS + thread);
            next_right[f] = fetch_right(tile, start, f * THREADS + thread);
        }

        let next = start / DEPTH % 2u * 2u * SHARED_LEN;
        if start > 0u {
            @unroll for (var k_group = 0u; k_group < K_GROUPS; k_group++) {
                var left: array<Vec4, SPAN>;
                var right: array<Vec4, SPAN>;
                @unroll for (var i = 0u; i < SPAN; i++) {
                    left[i] = shared_tiles[2u * SHARED_LEN - next + y + fragment_index(k_group, i, LHS_ALONG_K)];
                    right[i] = shared_tiles[3u * SHARED_LEN - next + x + fragment_index(k_group, i, RHS_ALONG_K)];
                }
                @unroll for (var k = 0u; k < 4u; k++) {
                    var across: array<Number, SPAN>;
                    @unroll for (var c = 0u; c < SPAN; c++) {
                        across[c] = select(right[c / 4u * 4u + k][c % 4u], right[c][k], RHS_ALONG_K);
                    }
                    @unroll for (var r = 0u; r < SPAN; r++) {
                        let down = select(left[r / 4u * 4u + k][r % 4u], left[r][k], LHS_ALONG_K);
                        @unroll for (var c = 0u; c < SPAN; c++) {
                            sums[r][c] = multiply_add(down, across[c], sums[r][c]);
                        }
                    }
                }
            }
        }
        @unroll for (var f = 0u; f < FETCHES; f++) {
            shared_tiles[next + shared_index(f * THREADS + thread, LHS_ALONG_K)] = next_left[f];
            shared_tiles[next + SHARED_LEN + shared_index(f * THREADS + thread, RHS_ALONG_K)] = next_right[f];
        }
        workgroupBarrier();
    }

    // The rows move up after each strip. Indexing them with a variable would take them out of registers.
    for (var strip = 0u; strip < SPAN; strip++) {
        @unroll for (var q = 0u; q < VECTORS; q++) {
            const c = 4u * q;
            shared_tiles[(y * VECTORS + q) * SIDE + x] =
                Vec4(sums[0][c], sums[0][c + 1u], sums[0][c + 2u], sums[0][c + 3u]);
        }
        workgroupBarrier();
        finish_strip(tile, strip, thread);
        workgroupBarrier();
        @unroll for (var r = 0u; r < SPAN; r++) {
            sums[r] = sums[(r + 1u) % SPAN];
        }
    }
}
