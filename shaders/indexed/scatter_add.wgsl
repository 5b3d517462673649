// One invocation owns one line of the output, such as one column of an embedding's gradient, or every p.shares-th
// element of it, and adds those entries in order. No two invocations meet, so there are no atomics and the sum has the
// same bits on every run, however many share a line. An entry of another's costs only the load of its index, which is
// cached, where one's own waits for memory. The host bounds p.entries, and p.shares is a power of two.

var<private> share: u32;

fn locate_share(line: u32) {
    share = line % p.shares;
    locate(line / p.shares);
}

fn compute(i: u32, w: u32) {
    for (var entry = 0u; entry < p.entries; entry++) {
        let choice = u32({{LOAD_INDEX}}({{INDEX_AT}})) - {{FIRST}};
        if choice < p.choices && (choice & (p.shares - 1u)) == share {
            let at = {{OUT_AT}};
            {{STORE_OUT}}(at, {{LOAD_OUT}}(at) + {{LOAD_TABLE}}({{TABLE_AT}}));
        }
    }
}
