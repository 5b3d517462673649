// How one factor's shared tiles are fetched. An invocation keeps an address for each element of its vec4s, or only for
// the first if they are wide loads.
//
// Where k has one stride, those addresses are incremented from one shared tile to the next: `{factor}_step(k)` is k times
// that stride. In a convolution it is 0, and each k is taken apart into a channel and taps. The addresses of plain wide
// loads count vec4s, which `{factor}_units` sees to.

var<private> {{FACTOR}}_addresses: array<array<{{ADDRESS}}, {{ELEMENTS}}>, {{FETCHES}}>;
var<private> {{FACTOR}}_increment: {{ADDRESS}};

fn {{FACTOR}}_depths(start: u32, f: u32, thread: u32) -> vec4u {
    return start + origin_of(f, thread, {{LINES}}, {{ALONG_K}}).y + vec4u(0u, 1u, 2u, 3u) * u32({{ALONG_K}});
}

// Loads vec4 `f` of the first shared tile, which alone can begin before k = 0.
fn fetch_first_{{FACTOR}}(first_line: u32, f: u32, thread: u32) -> Vec4 {
    {{FACTOR}}_increment = {{FACTOR}}_units({{FACTOR}}_step(BK));
    let line = first_line + origin_of(f, thread, {{LINES}}, {{ALONG_K}}).x;
    let depths = {{FACTOR}}_depths(first_k(), f, thread);
    // If there is no second tile, the addresses are used again as they are, and must be inside the array.
    let steps = select(depths, min(depths, vec4(p.k - 1u)), p.k <= BK);
    var at: array<{{ADDRESS}}, {{ELEMENTS}}>;
    @unroll for (var i = 0u; i < {{ELEMENTS}}u; i++) {
        let origin = {{FACTOR}}_units({{FACTOR}}_line(line + i * u32(!{{ALONG_K}})));
        at[i] = origin + {{FACTOR}}_units({{FACTOR}}_depth(depths[i]));
        {{FACTOR}}_addresses[f][i] = origin + {{FACTOR}}_units({{FACTOR}}_step(steps[i]));
    }
    return select({{FACTOR}}_vec4(at), Vec4(), depths >= vec4(p.k));
}

// The same for the next, which begins at k = `start`. After the last, it loads some of that one again.
fn fetch_next_{{FACTOR}}(start: u32, is_last: bool, f: u32, thread: u32) -> Vec4 {
    let step = select({{FACTOR}}_increment, {{ADDRESS}}(), is_last);
    let depths = {{FACTOR}}_depths(start, f, thread);
    var at: array<{{ADDRESS}}, {{ELEMENTS}}>;
    @unroll for (var i = 0u; i < {{ELEMENTS}}u; i++) {
        {{FACTOR}}_addresses[f][i] += step;
        let taps = select({{FACTOR}}_units({{FACTOR}}_depth(depths[i])), {{ADDRESS}}(), {{IS_LINEAR}});
        at[i] = {{FACTOR}}_addresses[f][i] + taps;
    }
    return {{FACTOR}}_vec4(at);
}
