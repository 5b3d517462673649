// What the products for hardware share. A workgroup of THREADS invocations owns a square of TILE outputs a side.
//
// The factors pass through workgroup memory in slabs of DEPTH along k, so that each element is loaded from its buffer
// once per workgroup. They move in quads: four neighbours along whichever of k and the line (a row of the left factor
// or a column of the right one) is contiguous, so either factor can be transposed. An invocation fetches FETCHES quads
// of each slab into registers a turn ahead, which hides the latency of the loads.
//
// The sums leave through workgroup memory too, a band of rows at a time, so that neighbouring invocations finish
// neighbouring outputs. The template that follows says where: `staged(at)` is element `at` of the band.

alias Quad = vec4<Number>;

// The line and the k, within a slab, of the first element of a quad.
fn corner_of(number: u32, along_k: bool) -> vec2u {
    let deep = vec2u(number / (DEPTH / 4u), number % (DEPTH / 4u) * 4u);
    return select(vec2u(number % (TILE / 4u) * 4u, number / (TILE / 4u)), deep, along_k);
}

fn fetch_left(tile: Tile, start: u32, number: u32) -> Quad {
    let corner = corner_of(number, LHS_ALONG_K) + vec2u(tile.row, start);
    let lines = corner.x + vec4u(0u, 1u, 2u, 3u) * u32(!LHS_ALONG_K);
    let depths = corner.y + vec4u(0u, 1u, 2u, 3u) * u32(LHS_ALONG_K);
    var at: vec4u;
    for (var i = 0u; i < 4u; i++) { // unroll
        at[i] = lhs_line(lines[i]) + lhs_depth(depths[i]);
    }
    return select(Quad(), lhs_quad(at), depths < vec4(p.k));
}

fn fetch_right(tile: Tile, start: u32, number: u32) -> Quad {
    let corner = corner_of(number, RHS_ALONG_K) + vec2u(tile.column, start);
    let lines = corner.x + vec4u(0u, 1u, 2u, 3u) * u32(!RHS_ALONG_K);
    let depths = corner.y + vec4u(0u, 1u, 2u, 3u) * u32(RHS_ALONG_K);
    var at: vec4u;
    for (var i = 0u; i < 4u; i++) { // unroll
        at[i] = rhs_line(lines[i]) + rhs_depth(depths[i]);
    }
    return select(Quad(), rhs_quad(at), depths < vec4(p.k));
}

// Runs the program on a band of BAND rows. An invocation takes WIDTH outputs in turn, and so owns whole words of a
// half-precision result. `row_of(i, band)` is the row of the tile that row `i` of the band is.
fn finish_band(tile: Tile, band: u32, thread: u32) {
    const RUN = WIDTH * PARTS;
    for (var i = 0u; (i / WIDTH * THREADS + thread) * RUN < BAND * TILE; i++) {
        let at = (i / WIDTH * THREADS + thread) * RUN + i % WIDTH * PARTS;
        let row = tile.row + row_of(at / TILE, band);
        let column = tile.column + at % TILE;
        var products: Products;
        for (var part = 0u; part < PARTS; part++) { // unroll
            products[part] = staged(at + part);
        }
        if tile.batch < p.batches && row < p.m && column < p.n {
            finish(row, column, products);
        }
    }
}
