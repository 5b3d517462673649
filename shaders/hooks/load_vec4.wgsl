// The aligned four elements around `at`, as one wide load.
fn load_vec4_{{N}}(at: u32) -> vec4<{{NUMBER}}> {
    let packed = buffer_{{N}}[at >> 2u];
    return {{UNPACKED}};
}
