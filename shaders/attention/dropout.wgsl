// The same draw as that of `Dropout` in primitives.
fn dropped(pair: vec2u, value: f32) -> f32 {
    let bits = random_i32(position_at(pair.x, pair.y), {{LOW}}, {{HIGH}});
    let fraction = f32(mul_i32(bits, 256)) * 0x1p-32f + 0.5;
    return select(0.0, value * {{GAIN}}, fraction < {{CHANCE}});
}
