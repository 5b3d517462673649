// The elementary functions of f32, each within a few ulps over its whole domain, with C's special cases.
//
// Drivers disagree on the built-in ones, so these rest only on arithmetic, rounding and square roots. Each reduces
// its argument to a short interval, evaluates a polynomial there, and selects the special cases last. The
// polynomials are minimax fits of the result's relative error. A subnormal result may be flushed to zero.

// ln 2 in two parts. The first has 12 bits, so that its product with an exponent is exact.
const LN_2_HIGH = 0x1.62ep-1f;
const LN_2_LOW = 0x1.0bfbe8p-15f;
const LN_2 = 0.6931471805599453f;
const LOG2_E = 1.4426950408889634f;

// min(|x|, limit), which is the limit for NaN.
fn abs_at_most(x: f32, limit: f32) -> f32 { return bitcast<f32>(min(magnitude_bits(x), bitcast<u32>(limit))); }

fn keep_nan(result: f32, x: f32) -> f32 { return select_special(result, F32_NAN, is_nan_f32(x)); }

// Square roots

fn sqrt_f32(x: f32) -> f32 {
    let lifted = lift_subnormal(x);
    let root = sqrt(lifted.value) * power_of_two(lifted.exponent >> 1u);
    let is_own_root = (magnitude_bits(x) == 0u) | !is_finite_f32(x);
    return select_special(select_special(root, bitcast<u32>(x), is_own_root), F32_NAN, is_negative_f32(x));
}

fn rsqrt_f32(x: f32) -> f32 {
    let lifted = lift_subnormal(x);
    let root = inverseSqrt(lifted.value) * power_of_two(-lifted.exponent >> 1u);
    // Flipping the exponent's bits swaps zero and infinity.
    let swapped = select_special(root, bitcast<u32>(x) ^ F32_INF, (magnitude_bits(x) == 0u) | is_inf_f32(x));
    return select_special(swapped, F32_NAN, is_negative_f32(x) | is_nan_f32(x));
}

// Exponentials

// e^r - 1, for |r| up to ln(2) / 2.
fn expm1_near_zero(r: f32) -> f32 {
    return r + r * r * (0.49999997 + r * (0.16666542 + r * (0.041667428 + r * (0.0083668735 + r * 0.0013872194))));
}

// e^x = (1 + excess) * 2^exponent.
struct ExpParts { excess: f32, exponent: i32 }

fn exp_parts(x: f32) -> ExpParts {
    let n = round(x * LOG2_E);
    return ExpParts(expm1_near_zero(fenced(x - n * LN_2_HIGH) - n * LN_2_LOW), i32(n));
}

fn exp_from_parts(parts: ExpParts) -> f32 { return times_power_of_two(1.0 + parts.excess, parts.exponent); }

// The exponent must be in [-126, 127]. Where it is 0 the excess comes through untouched, however small.
fn expm1_from_parts(parts: ExpParts) -> f32 {
    let scale = power_of_two(parts.exponent);
    return scale * parts.excess + fenced(scale - 1.0);
}

fn exp_f32(x: f32) -> f32 { return keep_nan(exp_from_parts(exp_parts(clamp(x, -88.0, 89.0))), x); }

fn expm1_f32(x: f32) -> f32 {
    let parts = exp_parts(clamp(x, -20.0, 89.0));
    return keep_nan(select(expm1_from_parts(parts), exp_from_parts(parts), parts.exponent > 30), x);
}

fn sigmoid_f32(x: f32) -> f32 {
    let small = exp_from_parts(exp_parts(-abs_at_most(x, 88.0)));
    return keep_nan(select(1.0, small, sign_bit(x) != 0u) / (1.0 + small), x);
}

// With t = e^(2|x|) - 1, tanh |x| is t / (t + 2) and also 1 - 2 / (t + 2). The first form is accurate near 0. The
// second reaches 1 exactly and never passes it, however the division rounds.
fn tanh_f32(x: f32) -> f32 {
    let t = expm1_from_parts(exp_parts(2.0 * abs_at_most(x, 10.0)));
    let near_one = t > 2.0;
    let ratio = select(t, 2.0, near_one) / (t + 2.0);
    return keep_nan(flip_sign(select(ratio, 1.0 - ratio, near_one), sign_bit(x)), x);
}

// An odd polynomial below 7/8. From there to 4, where erf rounds to 1, a polynomial for log(1 - erf).
fn erf_f32(x: f32) -> f32 {
    let a = abs_at_most(x, 4.0);
    let z = a * a;
    let excess = 0.12837915 + z * (-0.37612507 + z * (0.11281961 + z * (-0.026772091
        + z * (0.0050014723 + z * -0.00060342613))));
    // The second form keeps one more bit, but its product is flushed to zero when `a` is nearly subnormal.
    let near_zero = select(a * 1.1283792, a + a * excess, a > 1e-30);
    let t = max(a - 0.875, 0.0);
    let log_complement = -1.5328245 + t * (-2.43021 + t * (-0.82667446 + t * (-0.046303384
        + t * (0.010231216 + t * -0.0012913424))));
    let near_one = 1.0 - exp_from_parts(exp_parts(log_complement));
    return keep_nan(flip_sign(select(near_one, near_zero, a < 0.875), sign_bit(x)), x);
}

// Logarithms

// |x| = value * 2^exponent with the value in [sqrt(1/2), sqrt(2)), so that an x near 1 has the exponent 0.
fn log_parts(x: f32) -> ScaledFloat {
    const SQRT_HALF_BITS = 0x3f3504f3;
    let lifted = lift_subnormal(x);
    let above = bitcast<i32>(lifted.value) - SQRT_HALF_BITS;
    return ScaledFloat(bitcast<f32>((above & i32(F32_FRACTION)) + SQRT_HALF_BITS), (above >> 23u) + lifted.exponent);
}

// log x, where x = (1 + f) * 2^exponent. x itself decides only the special cases.
fn log_from_parts(x: f32, f: f32, exponent: i32) -> f32 {
    let series = -0.4999999 + f * (0.3333395 + f * (-0.25001794 + f * (0.19962054 + f * (-0.16569695
        + f * (0.14917448 + f * (-0.14312819 + f * 0.087425314))))));
    let n = f32(exponent);
    var result = n * LN_2_HIGH + (f + (f * f * series + n * LN_2_LOW));
    result = select_special(result, F32_SIGN | F32_INF, magnitude_bits(x) == 0u);
    result = select_special(result, bitcast<u32>(x), !is_finite_f32(x));
    return select_special(result, F32_NAN, is_negative_f32(x));
}

fn log_f32(x: f32) -> f32 {
    let parts = log_parts(x);
    return log_from_parts(x, fenced(parts.value - 1.0), parts.exponent);
}

fn log1p_f32(x: f32) -> f32 {
    let sum = 1.0 + x;
    let parts = log_parts(sum);
    // Near 0, where the sum has lost the low bits of x, x is itself the reduced argument.
    return log_from_parts(sum, select(fenced(parts.value - 1.0), x, parts.exponent == 0), parts.exponent);
}

// Powers

// log2 |x| to about 30 bits, as a leading half and the rest. A power's relative error is the absolute error of
// y * log2 |x|, which reaches 128, so one f32 would lose seven bits.
fn log2_extended(x: f32) -> vec2<f32> {
    // 2 / ln 2, whole and in two parts.
    const SLOPE = 2.0 * LOG2_E;
    const SLOPE_HIGH = 0x1.716p+1f;
    const SLOPE_LOW = -0x1.7135a8p-12f;

    // log m = 2 atanh s, where s = (m - 1) / (m + 1). The division's exact remainder gives the low part of s.
    let parts = log_parts(x);
    let m = parts.value;
    let numerator = fenced(m - 1.0);
    let reciprocal = 1.0 / (m + 1.0);
    let denominator_high = leading_half(m + 1.0);
    let denominator_low = fenced(m - fenced(denominator_high - 1.0));
    let s_high = leading_half(numerator * reciprocal);
    let s_low = fenced((fenced(numerator - s_high * denominator_high) - s_high * denominator_low) * reciprocal);

    let s = fenced(s_high + s_low);
    let z = s * s;
    let series = s * z * (0.9617967 + z * (0.5770789 + z * (0.41192177 + z * 0.33661222)));
    let large = fenced(SLOPE_HIGH * s_high);
    let small = fenced(series + (SLOPE_LOW * s_high + SLOPE * s_low));

    let n = f32(parts.exponent);
    let high = leading_half(n + large + small);
    return vec2(high, fenced(fenced(fenced(n - high) + large) + small));
}

// |x|^y, for a finite x that is not zero.
fn pow_of_magnitude(x: f32, y: f32) -> f32 {
    // Past this bound the power of everything but 1 has overflowed or vanished.
    let bounded = flip_sign(abs_at_most(y, 0x1p40f), sign_bit(y));
    let y_high = leading_half(bounded);
    let logarithm = log2_extended(x);
    let exact = fenced(y_high * logarithm.x);
    let rest = fenced(fenced(bounded - y_high) * logarithm.x + bounded * logarithm.y);
    let n = round(clamp(exact + rest, -127.0, 128.0));
    let r = clamp(fenced(exact - n) + rest, -0.75, 0.75);
    return exp_from_parts(ExpParts(expm1_near_zero(r * LN_2), i32(n)));
}

fn pow_f32(x: f32, y: f32) -> f32 {
    // Every float from 2^24 up is an even integer, and infinity counts as one.
    let whole = i32(abs_at_most(y, 0x1p24f));
    let is_integer = (bitcast<u32>(f32(whole)) == magnitude_bits(y)) | (whole == 1 << 24u);
    let is_odd = is_integer & ((whole & 1) == 1);

    let base_is_zero = magnitude_bits(x) == 0u;
    let extreme = select(0u, F32_INF, base_is_zero == (sign_bit(y) != 0u));
    var result = select_special(pow_of_magnitude(x, y), extreme, base_is_zero | is_inf_f32(x));
    result = flip_sign(result, select(0u, sign_bit(x), is_odd));
    // Squares and first powers are common, gradients of squares among them, and are expected to be exact.
    result = select(select(result, x * x, y == 2.0), x, y == 1.0);
    let is_complex = is_negative_f32(x) & is_finite_f32(x) & !is_integer;
    result = select_special(result, F32_NAN, is_complex | either_is_nan(x, y));
    return select_special(result, F32_ONE, (magnitude_bits(y) == 0u) | (bitcast<u32>(x) == F32_ONE));
}

// Sine and cosine

// |x| = count * pi/2 + remainder, with the remainder within about pi/4 of 0. Only the count modulo 4 is kept.
struct QuarterTurns { count: u32, remainder: f32 }

// The high word of a 64-bit product.
fn multiply_high(a: u32, b: u32) -> u32 {
    let lower = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let upper = (a & 0xffffu) * (b >> 16u) + (lower & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (lower >> 16u) + (upper >> 16u);
}

// 96 bits of 2/pi, most significant first, starting `offset` bits (under 160) into a string that opens with 32 zeros.
fn two_over_pi_window(offset: u32) -> vec3<u32> {
    // Selects, because an array indexed at run time would live in slow private memory.
    var words = vec4(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
    words = select(words, vec4(words.yzw, 0xf534ddc0u), offset >= 32u);
    words = select(words, vec4(words.yzw, 0xdb629599u), offset >= 64u);
    words = select(words, vec4(words.yzw, 0x3c439041u), offset >= 96u);
    words = select(words, vec4(words.yzw, 0xfe5163abu), offset >= 128u);
    let shift = offset & 31u;
    return (words.xyz << vec3(shift)) | ((words.yzw >> vec3(1u)) >> vec3(31u - shift));
}

// Payne and Hanek's reduction: |x| * 2/pi modulo 4, in fixed point with 62 fractional bits. The bits of 2/pi before
// the window add only whole turns, and those after it are too small to matter.
fn quarter_turns_of_large(x: f32) -> QuarterTurns {
    let significand = (bitcast<u32>(x) & F32_FRACTION) | F32_MIN_NORMAL;
    let window = two_over_pi_window((magnitude_bits(x) >> 23u) - 120u);
    let middle = significand * window.y;
    let low = middle + multiply_high(significand, window.z);
    let high = significand * window.x + multiply_high(significand, window.y) + u32(low < middle);

    // Both words are read as signed, so that a small negative remainder does not cancel in floating point.
    let count = (high + (1u << 29u)) >> 30u;
    let fraction = f32(bitcast<i32>(high - (count << 30u) + (low >> 31u))) + f32(bitcast<i32>(low)) * 0x1p-32f;
    return QuarterTurns(count, fraction * (1.5707963267948966 * 0x1p-30));
}

fn quarter_turns(x: f32) -> QuarterTurns {
    if magnitude_bits(x) >= 0x45800000u { // 4096
        return quarter_turns_of_large(x);
    }
    // Cody and Waite's reduction: n has 12 bits, as have the first three parts of pi/2, so their products are exact.
    let n = round(abs(x) * 0.6366197723675814);
    var remainder = fenced(abs(x) - n * 0x1.922p0f);
    remainder = fenced(remainder + n * 0x1.2aep-18f);
    remainder = fenced(remainder + n * 0x1.deap-31f);
    return QuarterTurns(u32(i32(n)), remainder - n * 0x1.184698p-44f);
}

// sin(|x| + phase * pi/2).
fn shifted_sine(x: f32, phase: u32) -> f32 {
    let turns = quarter_turns(x);
    let quadrant = turns.count + phase;
    let r = turns.remainder;
    let z = r * r;
    let sine = r + r * z * (-0.16666655 + z * (0.008332188 + z * -0.00019517995));
    let cosine = 1.0 + z * (-0.5 + z * (0.041666646 + z * (-0.0013887308 + z * 2.4432093e-5)));
    let result = flip_sign(select(sine, cosine, (quadrant & 1u) == 1u), (quadrant & 2u) << 30u);
    return select_special(result, F32_NAN, !is_finite_f32(x));
}

fn sin_f32(x: f32) -> f32 { return flip_sign(shifted_sine(x, 0u), sign_bit(x)); }
fn cos_f32(x: f32) -> f32 { return shifted_sine(x, 1u); }
