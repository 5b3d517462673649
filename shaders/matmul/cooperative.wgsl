// For tensor cores and their kin, which multiply f16 matrices of SIZE x SIZE into f32 ones with a whole subgroup.
// Four subgroups each own a quarter of the tile, as SPAN x SPAN matrices. The host gives a workgroup four of the
// adapter's largest subgroups; if they turn out smaller, the others repeat the first four's work, because naga lets no
// branch or return come before a matrix operation.
//
// A shared tile keeps its factor's memory order, and matrices are loaded from it as row-major or column-major to match.
// Its rows are padded by 16 bytes, which avoids bank conflicts.

const QUARTER = SPAN * SIZE;
const STRIP = 2u * SIZE;
const LEFT_STRIDE = select(TILE, DEPTH, LHS_ALONG_K) + 8u;
const RIGHT_STRIDE = select(TILE, DEPTH, RHS_ALONG_K) + 8u;

alias Left = {{MATRIX}}<f16, A>;
alias Right = {{MATRIX}}<f16, B>;
alias Sums = {{MATRIX}}<f32, C>;

var<workgroup> left_shared: array<f16, LEFT_STRIDE * select(DEPTH, TILE, LHS_ALONG_K)>;
var<workgroup> right_shared: array<f16, RIGHT_STRIDE * select(DEPTH, TILE, RHS_ALONG_K)>;
var<workgroup> totals: array<f32, STRIP * TILE>;

// The index in a shared tile of the element at (line, k).
fn shared_index(at: vec2u, along_k: bool) -> u32 {
    return select(at.y * (TILE + 8u) + at.x, at.x * (DEPTH + 8u) + at.y, along_k);
}

// The row of the output tile that row `i` of a strip holds. A strip is one row of matrices from the upper two
// quarters, followed by the same row from the lower two.
fn tile_row(i: u32, strip: u32) -> u32 {
    return i / SIZE * QUARTER + strip * SIZE + i % SIZE;
}

fn strip_element(at: u32) -> Number {
    return totals[at];
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let tile = tile_of(group, TILE, TILE);
    locate(min(tile.batch, p.batches - 1u));
    let quarter = vec2u(subgroup / 2u % 2u, subgroup % 2u);

    var next_left: array<vec4h, FETCHES>;
    var next_right: array<vec4h, FETCHES>;
    @unroll for (var f = 0u; f < FETCHES; f++) {
        next_left[f] = vec4h(fetch_left(tile, 0u, f * THREADS + thread));
        next_right[f] = vec4h(fetch_right(tile, 0u, f * THREADS + thread));
    }

    var sums: array<array<Sums, SPAN>, SPAN>;
    for (var start = 0u; start < p.k; start += DEPTH) {
        @unroll for (var f = 0u; f < FETCHES; f++) {
            const first = f * THREADS;
            @unroll for (var i = 0u; i < 4u; i++) {
                left_shared[shared_index(origin_of(first + thread, LHS_ALONG_K), LHS_ALONG_K) + i] = next_left[f][i];
                right_shared[shared_index(origin_of(first + thread, RHS_ALONG_K), RHS_ALONG_K) + i] = next_right[f][i];
            }
        }
        workgroupBarrier();
        @unroll for (var f = 0u; f < FETCHES; f++) {
            next_left[f] = vec4h(fetch_left(tile, start + DEPTH, f * THREADS + thread));
            next_right[f] = vec4h(fetch_right(tile, start + DEPTH, f * THREADS + thread));
        }
        for (var k = 0u; k < DEPTH; k += SIZE) {
            var right: array<Right, SPAN>;
            @unroll for (var c = 0u; c < SPAN; c++) {
                let at = shared_index(vec2u(quarter.y * QUARTER + c * SIZE, k), RHS_ALONG_K);
                right[c] = {{LOAD_RIGHT}}<Right>(&right_shared[at], RIGHT_STRIDE);
            }
            @unroll for (var r = 0u; r < SPAN; r++) {
                let at = shared_index(vec2u(quarter.x * QUARTER + r * SIZE, k), LHS_ALONG_K);
                let left = {{LOAD_LEFT}}<Left>(&left_shared[at], LEFT_STRIDE);
                @unroll for (var c = 0u; c < SPAN; c++) {
                    sums[r][c] = coopMultiplyAdd(left, right[c], sums[r][c]);
                }
            }
        }
        workgroupBarrier();
    }

    // The rows move up after each strip. Indexing them with a variable would take them out of registers.
    for (var strip = 0u; strip < SPAN; strip++) {
        @unroll for (var c = 0u; c < SPAN; c++) {
            coopStoreT(sums[0][c], &totals[quarter.x * SIZE * TILE + quarter.y * QUARTER + c * SIZE], TILE);
        }
        workgroupBarrier();
        finish_strip(tile, strip, thread);
        workgroupBarrier();
        @unroll for (var r = 0u; r < SPAN; r++) {
            sums[r] = sums[(r + 1u) % SPAN];
        }
    }
}
