// What the products for hardware share. A workgroup of THREADS invocations owns a square of TILE outputs a side.
//
// The factors pass through workgroup memory in shared tiles, so that each element is loaded from its buffer once per
// workgroup. A shared tile has TILE lines (rows of the left factor, or columns of the right one) and DEPTH values of k.
// It is loaded as vec4s along whichever of the two is contiguous, so either factor can be transposed. An invocation
// prefetches FETCHES vec4s of the next shared tile into registers, which hides the latency of the loads.
//
// The sums leave through workgroup memory too, a strip of rows at a time, so that neighbouring invocations finish
// neighbouring outputs. The template that follows defines STRIP, `tile_row` and `strip_element`.

alias Vec4 = vec4<Number>;

// The (line, k) within a shared tile at which its vec4 `number` starts. They are numbered along the contiguous axis.
fn origin_of(number: u32, along_k: bool) -> vec2u {
    let if_along_k = vec2u(number / (DEPTH / 4u), number % (DEPTH / 4u) * 4u);
    return select(vec2u(number % (TILE / 4u) * 4u, number / (TILE / 4u)), if_along_k, along_k);
}

// Loads vec4 `number` of the shared tile that begins at k = `start`. Past the end of k it gives zeros.
fn fetch_left(tile: Tile, start: u32, number: u32) -> Vec4 {
    let origin = origin_of(number, LHS_ALONG_K) + vec2u(tile.row, start);
    let lines = origin.x + vec4u(0u, 1u, 2u, 3u) * u32(!LHS_ALONG_K);
    let depths = origin.y + vec4u(0u, 1u, 2u, 3u) * u32(LHS_ALONG_K);
    var at: vec4u;
    @unroll for (var i = 0u; i < 4u; i++) {
        at[i] = lhs_line(lines[i]) + lhs_depth(depths[i]);
    }
    return select(Vec4(), lhs_vec4(at), depths < vec4(p.k));
}

fn fetch_right(tile: Tile, start: u32, number: u32) -> Vec4 {
    let origin = origin_of(number, RHS_ALONG_K) + vec2u(tile.column, start);
    let lines = origin.x + vec4u(0u, 1u, 2u, 3u) * u32(!RHS_ALONG_K);
    let depths = origin.y + vec4u(0u, 1u, 2u, 3u) * u32(RHS_ALONG_K);
    var at: vec4u;
    @unroll for (var i = 0u; i < 4u; i++) {
        at[i] = rhs_line(lines[i]) + rhs_depth(depths[i]);
    }
    return select(Vec4(), rhs_vec4(at), depths < vec4(p.k));
}

// Runs the program on a strip of STRIP rows. An invocation takes WIDTH outputs in turn, and so owns whole words of a
// half-precision result.
fn finish_strip(tile: Tile, strip: u32, thread: u32) {
    const RUN = WIDTH * PARTS;
    for (var i = 0u; (i / WIDTH * THREADS + thread) * RUN < STRIP * TILE; i++) {
        let at = (i / WIDTH * THREADS + thread) * RUN + i % WIDTH * PARTS;
        let row = tile.row + tile_row(at / TILE, strip);
        let column = tile.column + at % TILE;
        var products: Products;
        @unroll for (var part = 0u; part < PARTS; part++) {
            products[part] = strip_element(at + part);
        }
        if tile.batch < p.batches && row < p.m && column < p.n {
            finish(row, column, products);
        }
    }
}
