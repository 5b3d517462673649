// Writes the sums, each own line times its factor.
fn store_{{ARRAY}}(tile: Tile, sums: Sums, factors: vec4f) {
    @unroll for (var strip = 0u; strip < STRIPS; strip++) {
        @unroll for (var r = 0u; r < ROWS; r++) {
            let line = tile.first + y + 16u * r;
            @unroll for (var c = 0u; c < 4u; c++) {
                let column = strip * 64u + 4u * x + c;
                if line < p.{{LINES}} && column < p.{{WIDTH}} {
                    set_{{ARRAY}}(line, column, sums[strip][r][c] * factors[r]);
                }
            }
        }
    }
}
