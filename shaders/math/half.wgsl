// f16 and bf16, each held in the low 16 bits of a u32. Conversions round to nearest, ties to even, overflow to
// infinity, and keep subnormals and NaN. They are integer code because some cards truncate, and saturate at 65504.

// value / 2^shift to nearest, ties to even, for shift in [1, 31].
fn shift_right_rounding(value: u32, shift: u32) -> u32 {
    let just_under_half = (1u << (shift - 1u)) - 1u;
    return (value + just_under_half + ((value >> shift) & 1u)) >> shift;
}

// The difference between the exponent biases of f32 and f16, in the place of an f32's exponent.
const F16_REBIAS = (127u - 15u) << 23u;

fn f16_bits(x: f32) -> u32 {
    let bits = magnitude_bits(x);
    let exponent = bits >> 23u;
    // A carry out of the fraction lands in the exponent, which is just where it belongs.
    let normal = min(shift_right_rounding(bits - F16_REBIAS, 13u), 0x7c00u);
    let subnormal = shift_right_rounding((bits & F32_FRACTION) | F32_MIN_NORMAL, 126u - clamp(exponent, 101u, 112u));
    return select(select(normal, subnormal, exponent <= 112u), hidden(0x7e00u), is_nan_f32(x)) | (sign_bit(x) >> 16u);
}

fn from_f16_bits(packed: u32) -> f32 {
    let bits = packed & 0x7fffu;
    let normal = (bits << 13u) + F16_REBIAS;
    let subnormal = bitcast<u32>(f32(i32(bits)) * 0x1p-24f);
    let magnitude = select(select(normal, subnormal, bits < 0x0400u), normal | hidden(F32_INF), bits >= 0x7c00u);
    return bitcast<f32>(magnitude | ((packed << 16u) & F32_SIGN));
}

fn bf16_bits(x: f32) -> u32 {
    return select(shift_right_rounding(bitcast<u32>(x), 16u), hidden(F32_NAN >> 16u), is_nan_f32(x));
}

fn from_bf16_bits(packed: u32) -> f32 { return bitcast<f32>(packed << 16u); }

// The value that x would have after a store to the half type and a load.
fn round_f16(x: f32) -> f32 { return from_f16_bits(f16_bits(x)); }
fn round_bf16(x: f32) -> f32 { return from_bf16_bits(bf16_bits(x)); }
