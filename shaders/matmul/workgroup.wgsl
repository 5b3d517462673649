// For hardware. Each of SIDE x SIDE invocations keeps TM x TN sums in registers. Its lines come in groups of four, so
// that it reads vec4s. The shared tiles are double-buffered: one pair is written while the other is multiplied, which
// takes one barrier an iteration.
//
// A shared tile is BK rows of vec4s, and column `c` holds lines 4c to 4c + 3. What a row holds depends on the axis
// along which the factor is contiguous:
//
//   contiguous along    row                 the vec4 in column c
//   the lines           k                   lines 4c .. 4c + 3, at that k
//   k                   j * K_GROUPS + g    line 4c + j, at k = 4g .. 4g + 3
//
// Each row is padded by one vec4, so that invocations which write to neighbouring rows write to different banks.

const STRIP = SIDE;
const K_GROUPS = BK / 4u;
const LEFT_LEN = BK * (BM / 4u + 1u);
const PAIR_LEN = LEFT_LEN + BK * (BN / 4u + 1u);

// The left and the right tile of one buffer, and then those of the other.
var<workgroup> shared_tiles: array<Vec4, 2u * PAIR_LEN>;

// The index in a shared tile of so many lines at which an invocation stores its vec4 `f`.
fn shared_index(f: u32, thread: u32, lines: u32, along_k: bool) -> u32 {
    let columns = lines / 4u;
    let if_along_k = thread % BK * (columns + 1u) + thread / BK + f * (THREADS / BK);
    let first = thread / columns * (columns + 1u) + thread % columns;
    return select(first + f * (THREADS / columns * (columns + 1u)), if_along_k, along_k);
}

fn stage(fetched: Fetched, buffer: u32, thread: u32) {
    @unroll for (var f = 0u; f < LEFT_FETCHES; f++) {
        shared_tiles[buffer + shared_index(f, thread, BM, LHS_ALONG_K)] = fetched.left[f];
    }
    @unroll for (var f = 0u; f < RIGHT_FETCHES; f++) {
        shared_tiles[buffer + LEFT_LEN + shared_index(f, thread, BN, RHS_ALONG_K)] = fetched.right[f];
    }
}

// An invocation multiplies four values of k at a time, for which it reads four vec4s for each of its groups of lines.
// Those groups are SIDE columns apart. This is the index of vec4 `i` of them all, counted from its first column.
fn fragment_index(k_group: u32, i: u32, lines: u32, along_k: bool) -> u32 {
    return select(k_group * 4u + i % 4u, i % 4u * K_GROUPS + k_group, along_k) * (lines / 4u + 1u) + i / 4u * SIDE;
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
    let tile = tile_of(group, BM, BN);
    if tile.batch >= uniforms.batches {
        return;
    }
    locate(tile.batch);
    // Four neighbours make a square, so that they read two vec4s of each shared tile and not four of one.
    let x = thread / 2u % SIDE;
    let y = thread / (2u * SIDE) * 2u + thread % 2u;

    stage(fetch_first(tile, thread), 0u, thread);
    var sums: array<array<Vec4, COLUMN_GROUPS>, TM>;
    var buffer = 0u;
    var end = first_k();
    loop {
        end += BK;
        let is_last = end == uniforms.k;
        workgroupBarrier();
        let next = fetch_next(end, is_last, thread);
        for (var k_group = 0u; k_group < K_GROUPS; k_group++) {
            var right: array<Vec4, TN>;
            @unroll for (var i = 0u; i < TN; i++) {
                right[i] = shared_tiles[buffer + LEFT_LEN + x + fragment_index(k_group, i, BN, RHS_ALONG_K)];
            }
            @unroll for (var g = 0u; g < ROW_GROUPS; g++) {
                var left: array<Vec4, 4>;
                @unroll for (var i = 0u; i < 4u; i++) {
                    left[i] = shared_tiles[buffer + y + fragment_index(k_group, 4u * g + i, BM, LHS_ALONG_K)];
                }
                @unroll for (var k = 0u; k < 4u; k++) {
                    @unroll for (var q = 0u; q < COLUMN_GROUPS; q++) {
                        const c = 4u * q;
                        let turned = Vec4(right[c][k], right[c + 1u][k], right[c + 2u][k], right[c + 3u][k]);
                        let across = select(right[c + k], turned, RHS_ALONG_K);
                        @unroll for (var r = 0u; r < 4u; r++) {
                            let down = select(left[k][r], left[r][k], LHS_ALONG_K);
                            sums[4u * g + r][q] = multiply_add4(Vec4(down), across, sums[4u * g + r][q]);
                        }
                    }
                }
            }
        }
        buffer = PAIR_LEN - buffer;
        stage(next, buffer, thread);
        if is_last {
            break;
        }
    }

    // The rows move up after each strip. Indexing them with a variable would take them out of registers.
    for (var strip = 0u; strip < uniforms.strips; strip++) {
        workgroupBarrier();
        @unroll for (var q = 0u; q < COLUMN_GROUPS; q++) {
            shared_tiles[(y * COLUMN_GROUPS + q) * SIDE + x] = sums[0][q];
        }
        workgroupBarrier();
        finish_strip(tile, strip, thread);
        @unroll for (var r = 0u; r < TM; r++) {
            sums[r] = sums[(r + 1u) % TM];
        }
    }
}
