// What the passes of flash attention share. A workgroup of 16 x 16 invocations owns OWN lines, which are keys if
// OWNS_KEYS and otherwise queries, and walks the other lines 64 at a time. Invocation (x, y) holds
//
//   of a tile of scores:   own lines y, y + 16, ..   by other lines x, x + 16, x + 32 and x + 48
//   of the sums:           the same own lines        by columns 4x to 4x + 3 of each strip of 64 columns
//
// Rows pass through workgroup memory in small chunks, so that the widest head needs no more of it than the narrowest.
// The generated hooks are `{array}_row(line, column)`, which gives four columns and zeros past either edge,
// `{array}_at(row, column)` and `set_{array}(row, column, value)`.

const OWN = 16u * ROWS;

// A vec4 for each own line of an invocation.
alias Scores = array<vec4f, ROWS>;
alias Sums = array<Scores, STRIPS>;

// One vec4 of padding in each line keeps neighbouring lines in different banks.
const CHUNK_STRIDE = 5u;
const WEIGHTS_STRIDE = 17u;
var<workgroup> chunks: array<vec4f, 2u * 64u * CHUNK_STRIDE>;
var<workgroup> weights: array<vec4f, OWN * WEIGHTS_STRIDE>;

var<private> x: u32;
var<private> y: u32;

// Which lines of which batch a workgroup owns. Only the pass for a bias has `others`, the first of its 64.
struct Tile {
    batch: u32,
    first: u32,
    others: u32,
}

fn tile_of(group: vec3u) -> Tile {
    let number = begin(group);
    let own_tile = number / uniforms.other_tiles;
    return Tile(own_tile / uniforms.own_tiles, own_tile % uniforms.own_tiles * OWN, number % uniforms.other_tiles * 64u);
}

fn enter(tile: Tile, thread: u32) {
    x = thread % 16u;
    y = thread / 16u;
    locate(tile.batch);
}

// The first and the end of the other lines that a tile has to visit. Under a causal mask that is about half of them.
fn others_of(tile: Tile) -> vec2u {
    let lead = bitcast<i32>(uniforms.{{LEAD}});
    if !IS_CAUSAL {
        return vec2u(0u, uniforms.others);
    }
    if OWNS_KEYS {
        return vec2u(u32(max(i32(tile.first) - lead, 0)), uniforms.others);
    }
    return vec2u(0u, min(u32(lead) + tile.first + OWN, uniforms.others));
}

// The query and the key of this invocation's score [r][c], in the tile whose other lines begin at `start`.
fn pair_of(tile: Tile, start: u32, r: u32, c: u32) -> vec2u {
    let pair = vec2u(tile.first + y + 16u * r, start + x + 16u * c);
    return select(pair, pair.yx, OWNS_KEYS);
}

// The nearest pair that exists.
fn clamped(pair: vec2u) -> vec2u {
    return min(pair, vec2u(p.queries, p.keys) - 1u);
}

// What goes into the softmax: minus infinity where the query does not see the key, or either does not exist.
fn score_of(pair: vec2u, product: f32) -> f32 {
    let at = clamped(pair);
    let is_future = IS_CAUSAL && bitcast<i32>(p.{{LEAD}} + at.x - at.y) < 0;
    let is_hidden = any(at != pair) | is_future | (mask_at(at.x, at.y) == 0);
    return select_special(product * scale() + bias_at(at.x, at.y), F32_SIGN | F32_INF, is_hidden);
}
