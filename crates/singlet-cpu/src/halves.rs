//! Conversions between f32 and the half types, without branches so that loops over them vectorise.
//!
//! They round to the nearest value, ties to even, and keep subnormals.

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = 0x7f80_0000;

/// The difference between the exponent biases of f32 and f16, in f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// The fraction bits that f32 has and f16 lacks.
const EXTRA_BITS: u32 = 13;
const F16_INFINITY: u32 = 0x7c00;
const F16_NAN: u32 = 0x7e00;
const F16_MIN_NORMAL: u32 = 0x0400;

#[inline(always)]
pub fn f16_to_f32(half: u16) -> f32 {
    let magnitude = u32::from(half & 0x7fff);
    let normal = (magnitude << EXTRA_BITS) + REBIAS;
    // The last bit of 0.5 is worth the smallest f16.
    let subnormal = (f32::from_bits(0.5_f32.to_bits() + magnitude) - 0.5).to_bits();
    let finite = if magnitude < F16_MIN_NORMAL { subnormal } else { normal };
    let widened = if magnitude < F16_INFINITY { finite } else { normal | INFINITY };
    f32::from_bits(widened | ((u32::from(half) << 16) & SIGN))
}

#[inline(always)]
pub fn f32_to_f16(x: f32) -> u16 {
    let magnitude = x.to_bits() & !SIGN;
    let normal = shift_to_nearest(magnitude.wrapping_sub(REBIAS), EXTRA_BITS).min(F16_INFINITY);
    let subnormal = (x.abs() + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
    let number = if magnitude < (F16_MIN_NORMAL << EXTRA_BITS) + REBIAS { subnormal } else { normal };
    let narrowed = if magnitude > INFINITY { F16_NAN } else { number };
    (narrowed | ((x.to_bits() & SIGN) >> 16)) as u16
}

#[inline(always)]
pub fn bf16_to_f32(half: u16) -> f32 {
    f32::from_bits(u32::from(half) << 16)
}

#[inline(always)]
pub fn f32_to_bf16(x: f32) -> u16 {
    const QUIET: u32 = 0x40;
    (if x.is_nan() { (x.to_bits() >> 16) | QUIET } else { shift_to_nearest(x.to_bits(), 16) }) as u16
}

#[inline(always)]
fn shift_to_nearest(bits: u32, shift: u32) -> u32 {
    let is_odd = (bits >> shift) & 1;
    bits.wrapping_add((1 << (shift - 1)) - 1 + is_odd) >> shift
}
