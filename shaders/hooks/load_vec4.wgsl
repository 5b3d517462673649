// Four elements as one wide load: the vec4 with this index, or the one around an element.
fn vec4_of_{{N}}(index: u32) -> vec4<{{NUMBER}}> {
    let packed = buffer_{{N}}[index];
    return {{UNPACKED}};
}

fn load_vec4_{{N}}(at: u32) -> vec4<{{NUMBER}}> {
    return vec4_of_{{N}}(at >> 2u);
}
