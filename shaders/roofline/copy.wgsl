// As many bytes as the adapter can move: a workgroup copies one stretch, in the widest loads that WGSL has.

@group(0) @binding(1) var<storage, read> source: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> destination: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    @unroll for (var i = 0u; i < VECTORS; i++) {
        let at = (group.x * VECTORS + i) * THREADS + thread;
        destination[at] = source[at];
    }
}
