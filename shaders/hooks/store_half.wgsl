// Another invocation may own the other half of the word. Atomics that leave its bits alone commute with its own, so
// the result does not depend on who comes first.
fn store_{{N}}(at: u32, value: f32) {
    let shift = (at & 1u) * 16u;
    atomicAnd(&buffer_{{N}}[at >> 1u], ~(0xffffu << shift));
    atomicOr(&buffer_{{N}}[at >> 1u], {{DTYPE}}_bits(value) << shift);
}
