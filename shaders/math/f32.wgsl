// Arithmetic and comparisons on f32, with IEEE's infinities and NaN. Comparisons give 0 or 1.
// Subnormals are left to the driver in add, sub, mul, div, floor, maximum and minimum, and may count as zero there.

fn neg_f32(x: f32) -> f32 { return flip_sign(x, F32_SIGN); }
fn abs_f32(x: f32) -> f32 { return bitcast<f32>(magnitude_bits(x)); }
fn floor_f32(x: f32) -> f32 { return floor(x); }

// -1, 0 or 1, and 0 for NaN.
fn sign_f32(x: f32) -> f32 {
    return bitcast<f32>(select(F32_ONE | sign_bit(x), 0u, (magnitude_bits(x) == 0u) | is_nan_f32(x)));
}

// Unfenced, drivers fold x - x to 0 even for NaN, and (x + c) - c to x, so fusing ops would change their result.
fn add_f32(a: f32, b: f32) -> f32 { return fenced(a) + b; }
fn sub_f32(a: f32, b: f32) -> f32 { return fenced(a) - b; }
fn mul_f32(a: f32, b: f32) -> f32 { return a * b; }

fn div_f32(a: f32, b: f32) -> f32 {
    // Hardware multiplies by the reciprocal, which is flushed to zero from 2^126 up. Such a divisor is quartered.
    let huge = (magnitude_bits(b) >= 0x7e800000u) & is_finite_f32(b);
    let divisor = bitcast<f32>(bitcast<u32>(b) - select(0u, 2u * F32_MIN_NORMAL, huge));
    let quotient = (a / divisor) * select(1.0, 0.25, huge);
    let pole = select(F32_INF | (sign_bit(a) ^ sign_bit(b)), F32_NAN, (magnitude_bits(a) == 0u) | is_nan_f32(a));
    return select_special(quotient, pole, magnitude_bits(b) == 0u);
}

fn either_is_nan(a: f32, b: f32) -> bool { return max(magnitude_bits(a), magnitude_bits(b)) > F32_INF; }

fn maximum_f32(a: f32, b: f32) -> f32 { return select_special(max(a, b), F32_NAN, either_is_nan(a, b)); }
fn minimum_f32(a: f32, b: f32) -> f32 { return select_special(min(a, b), F32_NAN, either_is_nan(a, b)); }

// An integer that orders as x does, and is the same for both zeros.
fn order_key(x: f32) -> i32 {
    let magnitude = i32(magnitude_bits(x));
    return select(magnitude, -magnitude, sign_bit(x) != 0u);
}

fn eq_f32(a: f32, b: f32) -> i32 { return i32((order_key(a) == order_key(b)) & !is_nan_f32(a)); }
fn ne_f32(a: f32, b: f32) -> i32 { return 1 - eq_f32(a, b); }
fn lt_f32(a: f32, b: f32) -> i32 { return i32((order_key(a) < order_key(b)) & !either_is_nan(a, b)); }
fn le_f32(a: f32, b: f32) -> i32 { return i32((order_key(a) <= order_key(b)) & !either_is_nan(a, b)); }

// Truncates and saturates, and gives 0 for NaN.
fn f32_to_i32(x: f32) -> i32 {
    let fits = magnitude_bits(x) < 0x4f000000u; // 2^31
    let saturated = select(bitcast<i32>(0x7fffffffu + (sign_bit(x) >> 31u)), 0, is_nan_f32(x));
    return select(saturated, i32(select_special(x, 0u, !fits)), fits);
}
