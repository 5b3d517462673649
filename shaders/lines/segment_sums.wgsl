// One invocation owns one key of a line, and sums the elements that have it. The keys ascend, so those are a range. Each
// whole group in the range is added as its total, which bounds the loop however many elements share a key.
// The host guarantees that p.span is a power of two.

// The first position whose key is at least `key`.
fn lower_bound(key: i32) -> u32 {
    var low = 0u;
    var high = p.length;
    while low < high {
        let middle = (low + high) / 2u;
        let is_before = read_key(middle) < key;
        low = select(low, middle + 1u, is_before);
        high = select(middle, high, is_before);
    }
    return low;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) thread: u32) {
    let item = begin(workgroup) * THREADS + thread;
    if item >= p.items {
        return;
    }
    let key = locate_item(item);
    let end = lower_bound(i32(key) + 1);
    var sum = Number(0);
    var i = lower_bound(i32(key));
    while i < end {
        if (i & (p.span - 1u)) == 0u && i + p.span <= end {
            sum += read_total(i / p.span);
            i += p.span;
        } else {
            sum += read_x(i);
            i++;
        }
    }
    write_sum(key, sum);
}
