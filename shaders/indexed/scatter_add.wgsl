// One invocation owns one line of the output, such as one column of an embedding's gradient, and adds that line's
// entries in order. No two invocations meet, so there are no atomics and the sum has the same bits on every run.
// The host bounds p.entries.
fn compute(i: u32) {
    for (var entry = 0u; entry < p.entries; entry++) {
        let choice = u32({{LOAD_INDEX}}({{INDEX_AT}})) - {{FIRST}};
        if choice < p.choices {
            let at = {{OUT_AT}};
            {{STORE_OUT}}(at, {{LOAD_OUT}}(at) + {{LOAD_TABLE}}({{TABLE_AT}}));
        }
    }
}
