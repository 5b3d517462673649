// The products of the own lines of one array with 64 lines of another. A chunk is 16 columns of each.
fn {{NAME}}(tile: Tile, start: u32) -> Scores {
    let line = y * 4u + x / 4u;
    let column = x % 4u * 4u;
    var next_own = {{OWN}}_row(tile.first + line % OWN, column);
    var next_other = {{OTHER}}_row(start + line, column);
    var sums: Scores;
    for (var chunk = 0u; chunk < uniforms.{{WIDTH}}; chunk += 16u) {
        workgroupBarrier();
        chunks[line * CHUNK_STRIDE + x % 4u] = next_own;
        chunks[(64u + line) * CHUNK_STRIDE + x % 4u] = next_other;
        next_own = {{OWN}}_row(tile.first + line % OWN, chunk + 16u + column);
        next_other = {{OTHER}}_row(start + line, chunk + 16u + column);
        workgroupBarrier();
        for (var j = 0u; j < 4u; j++) {
            var others: array<vec4f, 4>;
            @unroll for (var c = 0u; c < 4u; c++) {
                others[c] = chunks[(64u + x + 16u * c) * CHUNK_STRIDE + j];
            }
            @unroll for (var r = 0u; r < ROWS; r++) {
                let own = chunks[(y + 16u * r) * CHUNK_STRIDE + j];
                @unroll for (var i = 0u; i < 4u; i++) {
                    sums[r] = fma(vec4(own[i]), vec4(others[0][i], others[1][i], others[2][i], others[3][i]), sums[r]);
                }
            }
        }
    }
    return sums;
}
