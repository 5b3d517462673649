// The bits of an f32, and the special values that only they can be trusted with.
//
// WGSL lets a compiler assume that no float is NaN or infinite, flush subnormals, reassociate sums and split `fma`.
// So this library recognises and produces special values as integers, and fences any sum whose order matters.

const F32_SIGN = 0x80000000u;
const F32_FRACTION = 0x007fffffu;
const F32_MIN_NORMAL = 0x00800000u;
const F32_ONE = 0x3f800000u;
const F32_INF = 0x7f800000u;
const F32_NAN = 0x7fc00000u;

// Only the host knows that this is 0. Under fast-math, which Metal uses, a compiler that sees a NaN or an infinity being
// chosen takes that choice to be impossible, and removes it.
var<private> hidden_zero: u32;

fn hidden(bits: u32) -> u32 { return bits ^ hidden_zero; }
fn f32_from_bits(bits: u32) -> f32 { return bitcast<f32>(hidden(bits)); }
fn nan_f32() -> f32 { return f32_from_bits(F32_NAN); }
fn inf_f32() -> f32 { return f32_from_bits(F32_INF); }
fn neg_inf_f32() -> f32 { return f32_from_bits(F32_SIGN | F32_INF); }

fn sign_bit(x: f32) -> u32 { return bitcast<u32>(x) & F32_SIGN; }

// The bits of |x|. They order as |x| does, with NaN above infinity.
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & ~F32_SIGN; }

fn is_nan_f32(x: f32) -> bool { return magnitude_bits(x) > F32_INF; }
fn is_inf_f32(x: f32) -> bool { return magnitude_bits(x) == F32_INF; }
fn is_finite_f32(x: f32) -> bool { return magnitude_bits(x) < F32_INF; }

// Below zero, which -0 and NaN are not.
fn is_negative_f32(x: f32) -> bool { return bitcast<u32>(x) - (F32_SIGN + 1u) < F32_INF; }

// Negates x if `sign` is F32_SIGN, and leaves it if `sign` is 0.
fn flip_sign(x: f32, sign: u32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ sign); }

// `select`, for a special value given by its bits.
fn select_special(usual: f32, special: u32, is_special: bool) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(usual), hidden(special), is_special));
}

// Returns x in a form that a compiler cannot see through, and so cannot cancel or regroup in the sum that uses it.
// The one integer instruction only ever turns a NaN into another NaN.
fn fenced(x: f32) -> f32 { return bitcast<f32>(min(bitcast<u32>(x), F32_SIGN | F32_NAN)); }

// The leading 12 bits of x. The product of two such values is exact, with or without `fma`.
fn leading_half(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) & 0xfffff000u); }

// |x| = value * 2^exponent, where value is never subnormal and so is safe from flushing.
struct ScaledFloat { value: f32, exponent: i32 }

// The exponent is 0 or -150: even, for the square roots.
fn lift_subnormal(x: f32) -> ScaledFloat {
    let bits = magnitude_bits(x);
    let subnormal = bits < F32_MIN_NORMAL;
    return ScaledFloat(select(bitcast<f32>(bits), f32(i32(bits << 1u)), subnormal), select(0, -150, subnormal));
}

// 2^n, for n in [-126, 127].
fn power_of_two(n: i32) -> f32 { return bitcast<f32>(u32(n + 127) << 23u); }

// x * 2^n, for x in [1/2, 2) and n in [-127, 128]. Overflow gives infinity, and a subnormal result zero.
fn times_power_of_two(x: f32, n: i32) -> f32 {
    let bits = bitcast<i32>(x) + n * i32(F32_MIN_NORMAL);
    return bitcast<f32>(select(min(bits, i32(F32_INF)), 0, bits < i32(F32_MIN_NORMAL)));
}
