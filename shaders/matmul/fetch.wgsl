// How one factor's shared tiles are fetched. An invocation keeps an address for each element of its vec4s, or only for
// the first if they are wide loads. A wide load brings SHARE vec4s, which all use the address of the first of them.
//
// Where k has one stride, those addresses are incremented from one shared tile to the next: `{factor}_step(k)` is k times
// that stride. In a convolution it is 0, and each k is taken apart into a channel and taps. The addresses of plain wide
// loads count whole loads, which `{factor}_units` sees to.

const {{FACTOR}}_SHARE = {{SHARE}}u;

var<private> {{FACTOR}}_addresses: array<array<{{ADDRESS}}, {{ELEMENTS}}>, {{FETCHES}} / {{FACTOR}}_SHARE>;
var<private> {{FACTOR}}_increment: {{ADDRESS}};

// The (line, k) within a shared tile at which an invocation's load `n` starts.
fn {{FACTOR}}_origin(n: u32, thread: u32) -> vec2u {
    return origin_of(n, thread, {{LINES}}, {{ALONG_K}}, 4u * {{FACTOR}}_SHARE);
}

fn {{FACTOR}}_depths(start: u32, n: u32, thread: u32) -> vec4u {
    return start + {{FACTOR}}_origin(n, thread).y + vec4u(0u, 1u, 2u, 3u) * u32({{ALONG_K}});
}

// Loads vec4 `f` of the first shared tile, which alone can begin before k = 0.
fn fetch_first_{{FACTOR}}(first_line: u32, f: u32, thread: u32) -> Vec4 {
    {{FACTOR}}_increment = {{FACTOR}}_units({{FACTOR}}_step(BK));
    let n = f / {{FACTOR}}_SHARE;
    let line = first_line + {{FACTOR}}_origin(n, thread).x;
    let depths = {{FACTOR}}_depths(first_k(), n, thread);
    // If there is no second tile, the addresses are used again as they are, and must be inside the array.
    let steps = select(depths, min(depths, vec4(p.k - 1u)), p.k <= BK);
    var at: array<{{ADDRESS}}, {{ELEMENTS}}>;
    @unroll for (var i = 0u; i < {{ELEMENTS}}u; i++) {
        let origin = {{FACTOR}}_units({{FACTOR}}_line(line + i * u32(!{{ALONG_K}})));
        at[i] = origin + {{FACTOR}}_units({{FACTOR}}_depth(depths[i]));
        {{FACTOR}}_addresses[n][i] = origin + {{FACTOR}}_units({{FACTOR}}_step(steps[i]));
    }
    return select({{FACTOR}}_vec4(at, f % {{FACTOR}}_SHARE), Vec4(0), depths >= vec4(p.k));
}

// The same for the next, which begins at k = `start`. After the last, it loads some of that one again.
fn fetch_next_{{FACTOR}}(start: u32, is_last: bool, f: u32, thread: u32) -> Vec4 {
    let n = f / {{FACTOR}}_SHARE;
    let part = f % {{FACTOR}}_SHARE;
    let step = select({{FACTOR}}_increment, {{ADDRESS}}(0), is_last | (part > 0u));
    let depths = {{FACTOR}}_depths(start, n, thread);
    var at: array<{{ADDRESS}}, {{ELEMENTS}}>;
    @unroll for (var i = 0u; i < {{ELEMENTS}}u; i++) {
        {{FACTOR}}_addresses[n][i] += step;
        let taps = select({{FACTOR}}_units({{FACTOR}}_depth(depths[i])), {{ADDRESS}}(0), {{IS_LINEAR}});
        at[i] = {{FACTOR}}_addresses[n][i] + taps;
    }
    return {{FACTOR}}_vec4(at, part);
}
