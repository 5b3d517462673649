// Two {{DTYPE}} elements share a word, the even one in its low half.
fn load_{{N}}(at: u32) -> f32 {
    return from_{{DTYPE}}_bits(({{WORD}} >> ((at & 1u) * 16u)) & 0xffffu);
}
