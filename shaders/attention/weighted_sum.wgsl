// Adds 64 lines of an array to the sums, each times its factor. Chunk `i` is a strip of the 16 lines whose factors the
// invocations with x from 4i to 4i + 3 have brought.
fn add_{{ARRAY}}(earlier: Sums, start: u32, factors: Scores) -> Sums {
    var sums = earlier;
    workgroupBarrier();
    @unroll for (var r = 0u; r < ROWS; r++) {
        weights[(y + 16u * r) * WEIGHTS_STRIDE + x] = factors[r];
    }
    let line = start + y % 4u + y / 4u * 16u;
    @unroll for (var strip = 0u; strip < STRIPS; strip++) {
        var next = {{ARRAY}}_row(line, strip * 64u + 4u * x);
        for (var chunk = 0u; chunk < uniforms.chunks; chunk++) {
            workgroupBarrier();
            chunks[y * 16u + x] = next;
            next = {{ARRAY}}_row(line + 4u * (chunk + 1u), strip * 64u + 4u * x);
            workgroupBarrier();
            for (var j = 0u; j < 4u; j++) {
                var lines: array<vec4f, 4>;
                @unroll for (var c = 0u; c < 4u; c++) {
                    lines[c] = chunks[(c * 4u + j) * 16u + x];
                }
                @unroll for (var r = 0u; r < ROWS; r++) {
                    let four = weights[(y + 16u * r) * WEIGHTS_STRIDE + chunk * 4u + j];
                    @unroll for (var c = 0u; c < 4u; c++) {
                        sums[strip][r] = fma(vec4(four[c]), lines[c], sums[strip][r]);
                    }
                }
            }
        }
    }
    return sums;
}
