// An axis of a dispatch holds at most 65,535 workgroups, so the host lays them out as a rectangle. That can leave a
// few too many: each kernel checks its own range.
fn group_number(group: vec3u) -> u32 {
    return group.y * p.grid_width + group.x;
}
