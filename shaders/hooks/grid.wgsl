// Every kernel begins with this call, which returns its workgroup's number. An axis of a dispatch holds at most 65,535
// workgroups, so the host lays them out as a rectangle. That can leave a few too many: each kernel checks its own range.
fn begin(group: vec3u) -> u32 {
    // llvmpipe moves no load out of a loop, so the uniforms are copied once. A branch or a loop around a barrier reads
    // the original, since WGSL does not count a copy as uniform.
    p = uniforms;
    hidden_zero = p.zero;
    return group.y * uniforms.grid_width + group.x;
}
