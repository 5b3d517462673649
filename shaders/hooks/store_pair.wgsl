// This invocation owns the whole word: the host guarantees that it stores the even element, and then the odd one.
var<private> even_{{N}}: u32;

fn store_{{N}}(at: u32, value: f32) {
    if (at & 1u) == 0u {
        even_{{N}} = {{DTYPE}}_bits(value);
    } else {
        buffer_{{N}}[at >> 1u] = even_{{N}} | ({{DTYPE}}_bits(value) << 16u);
    }
}
