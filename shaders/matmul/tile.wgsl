// What the matrix products share. They see p.batches products of p.m rows, p.n columns and a depth of p.k, through
// these generated hooks:
//
// - `lhs(lhs_line(row) + lhs_depth(k))` and `rhs(rhs_line(column) + rhs_depth(k))` are the factors' elements. The two
//   parts of an address are apart so that each is computed outside the other's loop. Either may walk several axes,
//   which is all that a convolution needs. Past an edge they give the last row, column or k. An address is an
//   LhsAddress or an RhsAddress, which for a padded input has its coordinates too.
// - `finish(row, column, products)` runs the fused program. If that needs several products, they are PARTS
//   neighbouring columns here, and one call takes them all.

alias Products = array<Number, PARTS>;

// Which tile of which matrix a workgroup owns. Tiles are numbered down the rows first, so that workgroups which run
// one after another share their columns of the right operand, which is usually the weights.
struct Tile {
    batch: u32,
    row: u32,
    column: u32,
}

fn tile_of(group: vec3u, rows: u32, columns: u32) -> Tile {
    let number = begin(group);
    let column_tile = number / uniforms.row_tiles;
    let row = number % uniforms.row_tiles * rows;
    return Tile(column_tile / uniforms.column_tiles, row, column_tile % uniforms.column_tiles * columns);
}

fn within_depth(element: Number, k: u32) -> Number {
    return select(Number(0), element, k < p.k);
}
