// For tensor cores and their kin, which multiply f16 matrices of SIZE x SIZE into f32 ones with a whole subgroup.
// Four subgroups each own a quarter of the tile, as SPAN x SPAN matrices. The host gives a workgroup four of the
// widest subgroups that it may get; if they turn out smaller, the others repeat the first four's work, because naga lets no
// branch or return come before a matrix operation.
//
// A shared tile keeps its factor's memory order, and matrices are loaded from it as row-major or column-major to match.
// An invocation stages an aligned factor 16 bytes at a time. Rows are padded by as much, which avoids bank conflicts.

const TILE = BM;
const QUARTER = SPAN * SIZE;
const STRIP = 2u * SIZE;
const LEFT_STRIDE = select(TILE, BK, LHS_ALONG_K) + 8u;
const RIGHT_STRIDE = select(TILE, BK, RHS_ALONG_K) + 8u;

alias Left = {{MATRIX}}<f16, A>;
alias Right = {{MATRIX}}<f16, B>;
alias Sums = {{MATRIX}}<f32, C>;

var<workgroup> left_shared: array<f16, LEFT_STRIDE * select(BK, TILE, LHS_ALONG_K)>;
var<workgroup> right_shared: array<f16, RIGHT_STRIDE * select(BK, TILE, RHS_ALONG_K)>;
var<workgroup> totals: array<f32, STRIP * TILE>;

// The index in a shared tile of the element at (line, k).
fn shared_index(at: vec2u, along_k: bool) -> u32 {
    return select(at.y * (TILE + 8u) + at.x, at.x * (BK + 8u) + at.y, along_k);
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
    let tile = tile_of(group, BM, BN);
    locate(min(tile.batch, p.batches - 1u));
    let quarter = vec2u(subgroup / 2u % 2u, subgroup % 2u);

    var next = fetch_first(tile, thread);
    var sums: array<array<Sums, SPAN>, SPAN>;
    for (var start = first_k(); start != uniforms.k; start += BK) {
        // One tile at a time, so that a compiler can merge neighbouring stores into wide ones.
        @unroll for (var f = 0u; f < LEFT_FETCHES; f++) {
            let at = shared_index(lhs_origin(f / lhs_SHARE, thread), LHS_ALONG_K) + f % lhs_SHARE * 4u;
            @unroll for (var i = 0u; i < 4u; i++) {
                left_shared[at + i] = f16(next.left[f][i]);
            }
        }
        @unroll for (var f = 0u; f < RIGHT_FETCHES; f++) {
            let at = shared_index(rhs_origin(f / rhs_SHARE, thread), RHS_ALONG_K) + f % rhs_SHARE * 4u;
            @unroll for (var i = 0u; i < 4u; i++) {
                right_shared[at + i] = f16(next.right[f][i]);
            }
        }
        next = fetch_next(start + BK, start + BK == uniforms.k, thread);
        workgroupBarrier();
        for (var k = 0u; k < BK; k += SIZE) {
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
