//! Functions of one element, without branches so that loops over them vectorise.
//!
//! The f32 functions are within three ulps and have C's special cases, except that `exp` flushes a subnormal result to
//! zero: a softmax would otherwise hand such values to every later product, which they slow a hundredfold. The
//! polynomials are those of the WGSL math library.

use std::ops::{Add, Mul};

use bytemuck::Pod;

/// f32 or f64.
pub trait Float: Pod + Default + PartialEq + Send + Sync + Add<Output = Self> + Mul<Output = Self> {}

impl Float for f32 {}
impl Float for f64 {}

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use pulp::Simd;

/// ln 2 in two parts. The first has 12 bits, so that its product with an exponent is exact.
const LN_2_HIGH: f32 = 2839.0 / 4096.0;
const LN_2_LOW: f32 = 3.194_618_3e-5;

/// The first and last arguments whose exponential is a normal number.
const EXP_MIN: f32 = -87.336_54;
const EXP_MAX: f32 = 88.722_83;

/// `a * b + c`, in one instruction where there is one.
#[inline(always)]
fn mul_add<S: Simd>(a: f32, b: f32, c: f32) -> f32 {
    if S::IS_SCALAR { a * b + c } else { a.mul_add(b, c) }
}

/// The constant term comes first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        sum = mul_add::<S>(sum, x, coefficients[power]);
    }
    sum
}

/// Keeps NaN, as `min` would not.
#[inline(always)]
fn at_most(x: f32, limit: f32) -> f32 {
    if x > limit { limit } else { x }
}

/// `e^x = (1 + remainder * slope) * 2^n`.
struct ExpParts {
    remainder: f32,
    slope: f32,
    /// `n`, in the place of an f32's exponent.
    exponent: u32,
}

impl ExpParts {
    #[inline(always)]
    fn of<S: Simd>(x: f32) -> Self {
        // Adding this rounds to an integer, and leaves it in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        let shifted = mul_add::<S>(x, LOG2_E, ROUNDER);
        let n = shifted - ROUNDER;
        let remainder = mul_add::<S>(n, -LN_2_LOW, mul_add::<S>(n, -LN_2_HIGH, x));
        let series = [1.0, 0.499_999_97, 0.166_665_42, 0.041_667_428, 0.008_366_873_5, 0.001_387_219_4];
        Self { remainder, slope: polynomial::<S, 6>(remainder, series), exponent: shifted.to_bits() << 23 }
    }

    /// Right where the result is a normal number.
    #[inline(always)]
    fn exp<S: Simd>(&self) -> f32 {
        f32::from_bits(mul_add::<S>(self.remainder, self.slope, 1.0).to_bits().wrapping_add(self.exponent))
    }

    /// Right where `2^n` is a normal number.
    #[inline(always)]
    fn expm1<S: Simd>(&self) -> f32 {
        let scale = f32::from_bits(1.0_f32.to_bits().wrapping_add(self.exponent));
        mul_add::<S>(scale * self.remainder, self.slope, scale - 1.0)
    }
}

#[inline(always)]
pub fn exp<S: Simd>(x: f32) -> f32 {
    let normal = ExpParts::of::<S>(x).exp::<S>();
    let finite = if x < EXP_MIN { 0.0 } else { normal };
    if x <= EXP_MAX { finite } else { x + f32::INFINITY }
}

#[inline(always)]
pub fn expm1<S: Simd>(x: f32) -> f32 {
    let moderate = ExpParts::of::<S>(-at_most(-x, 20.0)).expm1::<S>();
    let large = exp::<S>(x);
    (if x < 20.0 { moderate } else { large }).copysign(x)
}

#[inline(always)]
pub fn sigmoid<S: Simd>(x: f32) -> f32 {
    let small = exp::<S>(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// With `t = e^(2|x|) - 1`, `tanh |x|` is `t / (t + 2)`, which is accurate near 0, and `1 - 2 / (t + 2)`, which is near 1.
#[inline(always)]
pub fn tanh<S: Simd>(x: f32) -> f32 {
    let t = ExpParts::of::<S>(2.0 * at_most(x.abs(), 10.0)).expm1::<S>();
    let ratio = at_most(t, 2.0) / (t + 2.0);
    (if t > 2.0 { 1.0 - ratio } else { ratio }).copysign(x)
}

/// An odd polynomial below 7/8. From there to 4, where erf rounds to 1, a polynomial for `log(1 - erf)`.
#[inline(always)]
pub fn erf<S: Simd>(x: f32) -> f32 {
    const SEAM: f32 = 0.875;
    let a = at_most(x.abs(), 4.0);
    let series = [0.128_379_15, -0.376_125_07, 0.112_819_61, -0.026_772_091, 0.005_001_472_3, -0.000_603_426_13];
    let near_zero = mul_add::<S>(a, polynomial::<S, 6>(a * a, series), a);
    let series = [-1.532_824_5, -2.430_21, -0.826_674_46, -0.046_303_384, 0.010_231_216, -0.001_291_342_4];
    let near_one = 1.0 - ExpParts::of::<S>(polynomial::<S, 6>(a - SEAM, series)).exp::<S>();
    (if a >= SEAM { near_one } else { near_zero }).copysign(x)
}

/// `x = (1 + f) * 2^n` as `(f, n)`, with `1 + f` between the square roots of 1/2 and 2.
#[inline(always)]
fn log_parts(x: f32) -> (f32, i32) {
    const LOWEST: u32 = FRAC_1_SQRT_2.to_bits();
    const FRACTION: u32 = (1 << 23) - 1;
    let (normal, lift) = if x < f32::MIN_POSITIVE { (x * (1 << 23) as f32, 23) } else { (x, 0) };
    let above = normal.to_bits().wrapping_sub(LOWEST);
    (f32::from_bits((above & FRACTION) + LOWEST) - 1.0, (above as i32 >> 23) - lift)
}

/// `x` itself decides only the special cases.
#[inline(always)]
fn log_from_parts<S: Simd>(x: f32, f: f32, n: i32) -> f32 {
    let series = [
        -0.499_999_9,
        0.333_339_5,
        -0.250_017_94,
        0.199_620_54,
        -0.165_696_95,
        0.149_174_48,
        -0.143_128_19,
        0.087_425_314,
    ];
    let small = mul_add::<S>(f * f, polynomial::<S, 8>(f, series), n as f32 * LN_2_LOW);
    let finite = mul_add::<S>(n as f32, LN_2_HIGH, f + small);
    let positive = if x < f32::INFINITY { finite } else { x };
    let not_positive = if x == 0.0 { f32::NEG_INFINITY } else { f32::NAN };
    if x > 0.0 { positive } else { not_positive }
}

#[inline(always)]
pub fn log<S: Simd>(x: f32) -> f32 {
    let (f, n) = log_parts(x);
    log_from_parts::<S>(x, f, n)
}

#[inline(always)]
pub fn log1p<S: Simd>(x: f32) -> f32 {
    let sum = 1.0 + x;
    let (f, n) = log_parts(sum);
    // Near 0, where the sum has lost the low bits of x, x is itself the reduced argument.
    log_from_parts::<S>(sum, if n == 0 { x } else { f }, n).copysign(x)
}

/// NaN if either argument is.
#[inline(always)]
#[allow(clippy::eq_op, reason = "this is the test for NaN that integers pass too")]
pub fn maximum<T: PartialOrd>(a: T, b: T) -> T {
    if (a > b) | (a != a) { a } else { b }
}

/// NaN if either argument is.
#[inline(always)]
#[allow(clippy::eq_op, reason = "this is the test for NaN that integers pass too")]
pub fn minimum<T: PartialOrd>(a: T, b: T) -> T {
    if (a < b) | (a != a) { a } else { b }
}

/// The first word of Threefry-2x32-13, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).
#[inline(always)]
pub fn threefry(counter: [u32; 2], key: [u32; 2]) -> u32 {
    #[inline(always)]
    fn four_rounds([mut x, mut y]: [u32; 2], rotations: [u32; 4], subkey: [u32; 2]) -> [u32; 2] {
        for rotation in rotations {
            x = x.wrapping_add(y);
            y = y.rotate_left(rotation) ^ x;
        }
        [x.wrapping_add(subkey[0]), y.wrapping_add(subkey[1])]
    }

    let parity = 0x1bd1_1bda ^ key[0] ^ key[1];
    let state = [counter[0].wrapping_add(key[0]), counter[1].wrapping_add(key[1])];
    let state = four_rounds(state, [13, 15, 26, 6], [key[1], parity.wrapping_add(1)]);
    let state = four_rounds(state, [17, 29, 16, 24], [parity, key[0].wrapping_add(2)]);
    let [x, y] = four_rounds(state, [13, 15, 26, 6], [key[0], key[1].wrapping_add(3)]);
    x.wrapping_add(y)
}
