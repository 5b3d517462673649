// The last dispatch of a pass. The count falls behind for good if any pass is cut short.
@group(0) @binding(1) var<storage, read_write> finished_passes: array<u32>;

@compute @workgroup_size(1)
fn main() {
    finished_passes[0] += 1u;
}
