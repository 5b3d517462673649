// As many multiply-adds as the adapter can do: sixteen chains that do not wait for each other, and no memory until
// the end. An iteration has many rounds, so that the loop itself costs next to nothing.

@group(0) @binding(1) var<storage, read> source: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> destination: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let factor = source[0].x;
    let term = source[0].y;
    var chains: array<vec4f, 4>;
    @unroll for (var c = 0u; c < 4u; c++) {
        chains[c] = source[thread.x + c];
    }
    for (var turn = 0u; turn < TURNS; turn++) {
        @unroll for (var round = 0u; round < ROUNDS; round++) {
            @unroll for (var c = 0u; c < 4u; c++) {
                chains[c] = fma(chains[c], vec4(factor), vec4(term));
            }
        }
    }
    destination[thread.x] = chains[0] + chains[1] + chains[2] + chains[3];
}
