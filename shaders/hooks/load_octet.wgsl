// Eight f16 elements are one 16-byte load. This is the first or the second vec4 of the octet with this index.
fn half_of_octet_{{N}}(index: u32, half: u32) -> vec4f {
    let octet = buffer_{{N}}[index];
    let words = select(octet.xy, octet.zw, half == 1u);
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn load_{{N}}(at: u32) -> f32 {
    return unpack2x16float(buffer_{{N}}[at >> 3u][(at >> 1u) & 3u])[at & 1u];
}
