// Threefry-2x32 with 13 rounds, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).
// It needs no wide multiplication and keeps no state, so the CPU gets the same bits in any order of evaluation.

fn threefry_round(state: vec2<u32>, rotation: u32) -> vec2<u32> {
    let sum = state.x + state.y;
    return vec2(sum, ((state.y << rotation) | (state.y >> (32u - rotation))) ^ sum);
}

fn threefry_four_rounds(state: vec2<u32>, rotations: vec4<u32>) -> vec2<u32> {
    let halfway = threefry_round(threefry_round(state, rotations.x), rotations.y);
    return threefry_round(threefry_round(halfway, rotations.z), rotations.w);
}

// The first output word for the counter (position, 0) under the key (key0, key1).
fn random_i32(position: i32, key0: i32, key1: i32) -> i32 {
    let key = bitcast<vec2<u32>>(vec2(key0, key1));
    let parity = 0x1bd11bdau ^ key.x ^ key.y;
    var state = vec2(bitcast<u32>(position), 0u) + key;
    state = threefry_four_rounds(state, vec4(13u, 15u, 26u, 6u)) + vec2(key.y, parity + 1u);
    state = threefry_four_rounds(state, vec4(17u, 29u, 16u, 24u)) + vec2(parity, key.x + 2u);
    state = threefry_four_rounds(state, vec4(13u, 15u, 26u, 6u)) + vec2(key.x, key.y + 3u);
    return bitcast<i32>(threefry_round(state, 17u).x);
}
