// For tensor cores and their kin, which multiply f16 matrices of SIZE x SIZE into f32 ones with a whole subgroup.
// A workgroup owns a square of TILE outputs a side, and four of its subgroups each own a quarter, as SPAN x SPAN
// matrices. The host gives it four of the adapter's largest subgroups; if they turn out smaller, the others repeat the
// first four's work, because naga lets no branch or return come before a matrix operation.
// Operands are staged in workgroup memory, which gives the matrices their layout whatever the strides are, and pads
// them at the edges. The sums go back through it too, since no invocation knows which elements it holds.

const QUARTER = SPAN * SIZE;
const TILE = 2u * QUARTER;

alias Left = {{MATRIX}}<f16, A>;
alias Right = {{MATRIX}}<f16, B>;
alias Sums = {{MATRIX}}<f32, C>;

// Both slabs are lines of DEPTH elements.
var<workgroup> left_slab: array<f16, TILE * DEPTH>;
var<workgroup> right_slab: array<f16, TILE * DEPTH>;
var<workgroup> totals: array<f32, TILE * TILE>;

// The line and the k of an element of a slab. Neighbours take whichever is contiguous.
fn slab_place(number: u32, along_k: bool) -> vec2u {
    return select(vec2u(number % TILE, number / TILE), vec2u(number / DEPTH, number % DEPTH), along_k);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
) {
    let tile = tile_of(group, TILE, TILE);
    locate(min(tile.batch, p.batches - 1u));
    let corner = vec2u(subgroup / 2u % 2u, subgroup % 2u) * QUARTER;

    var sums: array<array<Sums, SPAN>, SPAN>;
    for (var start = 0u; start < p.k; start += DEPTH) {
        for (var number = thread; number < TILE * DEPTH; number += THREADS) {
            let a = slab_place(number, LHS_ALONG_K);
            let b = slab_place(number, RHS_ALONG_K);
            let left = lhs(lhs_line(tile.row + a.x) + lhs_depth(start + a.y));
            let right = rhs(rhs_line(tile.column + b.x) + rhs_depth(start + b.y));
            left_slab[a.x * DEPTH + a.y] = f16(within_depth(left, start + a.y));
            right_slab[b.x * DEPTH + b.y] = f16(within_depth(right, start + b.y));
        }
        workgroupBarrier();
        for (var k = 0u; k < DEPTH; k += SIZE) {
            for (var r = 0u; r < SPAN; r++) { // unroll
                let left = coopLoadT<Left>(&left_slab[(corner.x + r * SIZE) * DEPTH + k], DEPTH);
                for (var c = 0u; c < SPAN; c++) { // unroll
                    let right = coopLoad<Right>(&right_slab[(corner.y + c * SIZE) * DEPTH + k], DEPTH);
                    sums[r][c] = coopMultiplyAdd(left, right, sums[r][c]);
                }
            }
        }
        workgroupBarrier();
    }

    for (var r = 0u; r < SPAN; r++) { // unroll
        for (var c = 0u; c < SPAN; c++) { // unroll
            coopStoreT(sums[r][c], &totals[(corner.x + r * SIZE) * TILE + corner.y + c * SIZE], TILE);
        }
    }
    workgroupBarrier();
    if tile.batch >= p.batches {
        return;
    }
    // An invocation takes four neighbours at a time, and so owns whole words of a half-precision output.
    for (var first = thread * 4u; first < TILE * TILE; first += THREADS * 4u) {
        for (var i = 0u; i < 4u; i++) { // unroll
            results[i] = totals[first + i];
        }
        for (var i = 0u; i < 4u; i += PARTS) {
            finish_results(tile.row + first / TILE, tile.column + first % TILE + i, i);
        }
    }
}
