// Which tile of which matrix a workgroup owns. Tiles are numbered down the rows first, so that workgroups which run
// one after another share their columns of the right operand, which is usually the weights.
struct Tile {
    batch: u32,
    row: u32,
    column: u32,
}

fn tile_of(group: vec3u, rows: u32, columns: u32) -> Tile {
    let number = group_number(group);
    let strip = number / p.row_tiles;
    return Tile(strip / p.column_tiles, number % p.row_tiles * rows, strip % p.column_tiles * columns);
}
