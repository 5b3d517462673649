// The host guarantees that this invocation stores the four elements from `at` on in turn. They leave as one wide store.
var<private> pending_{{N}}: vec4<{{NUMBER}}>;

fn store_vec4_{{N}}(at: u32, part: u32, value: {{NUMBER}}) {
    let all = select(pending_{{N}}, vec4(value), vec4(part) == vec4u(0u, 1u, 2u, 3u));
    pending_{{N}} = all;
    if part == 3u {
        buffer_{{N}}[at >> 2u] = {{PACKED}};
    }
}
