// What the products for hardware share. A workgroup of THREADS invocations owns BM rows and BN columns of the output.
//
// The factors pass through workgroup memory in shared tiles, so that each element is loaded from its buffer once per
// workgroup. A shared tile has BM or BN lines (rows of the left factor, or columns of the right one) and BK values of k.
// It is loaded as vec4s along whichever of the two is contiguous, so either factor can be transposed. An invocation
// prefetches its vec4s of the next shared tiles into registers while the present ones are multiplied.
//
// If BK does not divide the depth, it is the first shared tile that is short, and padded in front with zeros. The loop
// over the others then has no mask and no branch, and the terms are still added in order.
//
// The sums leave through workgroup memory too, a strip of rows at a time, so that neighbouring invocations finish
// neighbouring outputs. The template that follows defines STRIP, `tile_row` and `strip_element`.

alias Vec4 = vec4<Number>;

// The (line, k) within a shared tile at which an invocation's run `n` of `length` elements starts. Neighbouring
// invocations take neighbours along the contiguous axis, and each run of one invocation is at the same place along that axis.
fn origin_of(n: u32, thread: u32, lines: u32, along_k: bool, length: u32) -> vec2u {
    let runs = select(lines, BK, along_k) / length;
    let origin = vec2u(thread % runs * length, thread / runs + n * (THREADS / runs));
    return select(origin, origin.yx, along_k);
}

// Where the first shared tile begins: at 0, or before it. The last ends at p.k.
fn first_k() -> u32 {
    return 0u - (0u - uniforms.k) % BK;
}

// An invocation's share of a pair of shared tiles.
struct Fetched {
    left: array<Vec4, LEFT_FETCHES>,
    right: array<Vec4, RIGHT_FETCHES>,
}

fn fetch_first(tile: Tile, thread: u32) -> Fetched {
    var fetched: Fetched;
    @unroll for (var f = 0u; f < LEFT_FETCHES; f++) {
        fetched.left[f] = fetch_first_lhs(tile.row, f, thread);
    }
    @unroll for (var f = 0u; f < RIGHT_FETCHES; f++) {
        fetched.right[f] = fetch_first_rhs(tile.column, f, thread);
    }
    return fetched;
}

fn fetch_next(start: u32, is_last: bool, thread: u32) -> Fetched {
    var fetched: Fetched;
    @unroll for (var f = 0u; f < LEFT_FETCHES; f++) {
        fetched.left[f] = fetch_next_lhs(start, is_last, f, thread);
    }
    @unroll for (var f = 0u; f < RIGHT_FETCHES; f++) {
        fetched.right[f] = fetch_next_rhs(start, is_last, f, thread);
    }
    return fetched;
}

// Runs the program on a strip of STRIP rows. An invocation takes WIDTH outputs in turn, and so owns whole words of a
// half-precision result.
fn finish_strip(tile: Tile, strip: u32, thread: u32) {
    const RUN = WIDTH * PARTS;
    for (var i = 0u; (i / WIDTH * THREADS + thread) * RUN < STRIP * BN; i++) {
        let at = (i / WIDTH * THREADS + thread) * RUN + i % WIDTH * PARTS;
        let row = tile.row + tile_row(at / BN, strip);
        let column = tile.column + at % BN;
        var products: Products;
        @unroll for (var part = 0u; part < PARTS; part++) {
            products[part] = strip_element(at + part);
        }
        if tile.batch < p.batches && row < p.m && column < p.n {
            finish(row, column, products);
        }
    }
}
