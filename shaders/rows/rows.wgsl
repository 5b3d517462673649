// Runs a program with reductions over rows. A workgroup owns ROWS rows, and LANES invocations share each.
// With ACROSS, neighbouring invocations take neighbouring rows, which suits rows that are columns in memory.
// Invocations past the last row walk nothing but stay to the end, since every barrier needs all of them.

var<private> thread_number: u32;

@compute @workgroup_size(ROWS * LANES)
fn main(@builtin(workgroup_id) group: vec3u, {{BUILTINS}}) {
    {{NUMBERING}}
    let thread = thread_number;
    let lane = select(thread % LANES, thread / ROWS, ACROSS);
    let row = begin(group) * ROWS + select(thread / LANES, thread % ROWS, ACROSS);
    let length = select(0u, p.length, row < p.rows);
    locate(min(row, p.rows - 1u));

    {{PASSES}}
    if lane == 0u && row < p.rows {
        {{ROW_STORES}}
    }
}
