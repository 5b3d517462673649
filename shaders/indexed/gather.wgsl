// One invocation copies one element. An index outside this dispatch's choices is for another sub-kernel to read,
// or is wrong and reported by the op's own check; either way nothing is read or written.
fn compute(i: u32, w: u32) {
    let choice = u32({{LOAD_INDEX}}({{INDEX_AT}})) - {{FIRST}};
    if choice < p.choices {
        {{STORE_OUT}}({{OUT_AT}}, {{LOAD_TABLE}}({{TABLE_AT}}));
    }
}
