// A masked factor's address comes with the coordinates that say whether it is inside its array. Outside, the load goes
// to an element that every binding has, and its value is dropped.
fn {{FACTOR}}_is_inside(at: vec3u) -> bool {
    return {{INSIDE}};
}

fn {{FACTOR}}(at: vec3u) -> Number {
    return select(Number(0), {{LOAD}}(select(0u, at.x, {{FACTOR}}_is_inside(at))), {{FACTOR}}_is_inside(at));
}
