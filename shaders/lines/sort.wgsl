// One workgroup owns one group of a line, and writes its first p.keep entries in order. It sorts a tile in workgroup
// memory with a bitonic network. If the group is longer than the tile, each further round keeps the first p.keep entries
// and fills the rest of the tile anew. The host guarantees that p.tile is a power of two, up to CAPACITY.

// A key and its position. The position breaks ties, which makes the sort stable and leaves the padding last.
var<workgroup> entries: array<vec2i, CAPACITY>;

const LAST = 0x7fffffff;

fn key_of_i32(x: i32) -> i32 { return x; }

// Flipping the bits of negative floats makes their order that of integers. -0 equals 0, and NaN comes last.
fn key_of_f32(x: f32) -> i32 {
    let size = i32(magnitude_bits(x));
    return select(select(size, -size, sign_bit(x) != 0u), LAST, is_nan_f32(x));
}

fn entry_at(i: u32, end: u32) -> vec2i {
    if i >= end {
        return vec2i(LAST);
    }
    return vec2i({{KEY_OF}}(read_x(i)) ^ i32(p.flipped_bits), read_origin(i));
}

fn sort_tile(thread: u32) {
    for (var run = 1u; run < uniforms.tile; run <<= 1u) {
        for (var gap = run; gap > 0u; gap >>= 1u) {
            workgroupBarrier();
            for (var pair = thread; pair < p.tile / 2u; pair += THREADS) {
                let low = 2u * pair - (pair & (gap - 1u));
                // Two runs are merged by first comparing one with the mirror image of the other.
                let high = low ^ select(gap, 2u * run - 1u, gap == run);
                let a = entries[low];
                let b = entries[high];
                if (b.x < a.x) | ((b.x == a.x) & (b.y < a.y)) {
                    entries[low] = b;
                    entries[high] = a;
                }
            }
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
    let item = begin(workgroup);
    let group = locate_item(min(item, p.items - 1u));
    let start = group * p.span;
    let end = min(start + p.span, p.length);
    for (var turn = 0u; turn < uniforms.rounds; turn++) {
        let first = start + turn * (p.tile - p.keep);
        for (var slot = select(p.keep, 0u, turn == 0u) + thread; slot < p.tile; slot += THREADS) {
            entries[slot] = entry_at(first + slot, end);
        }
        sort_tile(thread);
    }
    let kept = select(0u, min(p.keep, end - start), item < p.items);
    for (var slot = thread; slot < kept; slot += THREADS) {
        write_key(group * p.keep + slot, entries[slot].x);
        write_position(group * p.keep + slot, entries[slot].y);
    }
}
