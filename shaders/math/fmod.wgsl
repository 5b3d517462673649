// C's fmod, exactly. WGSL's own % is a - b * trunc(a / b), which rounds.
//
// With |a| = A * 2^(e + d) and |b| = B * 2^e for integers A and B, the remainder is (A * 2^d mod B) * 2^e. The power
// is taken by squaring, with no loop: llvmpipe caps the iterations of an invocation, and a row kernel needs them all.

// |x| = significand * 2^(exponent - 150), subnormals included.
struct IntegerFloat { significand: u32, exponent: u32 }

fn integer_float(x: f32) -> IntegerFloat {
    let bits = magnitude_bits(x);
    let exponent = max(bits >> 23u, 1u);
    return IntegerFloat(bits - ((exponent - 1u) << 23u), exponent);
}

// x * y mod m, for x and m below 2^24, and y below m.
fn multiply_mod(x: u32, y: u32, m: u32) -> u32 {
    // The estimate of the quotient is off by less than 32, so what it leaves fits in a word though the product wraps.
    let quotient = u32(f32(x) * f32(y) / f32(m));
    return (x * y - quotient * m + 32u * m) % m;
}

// One step of square-and-multiply for a power of two: power^2 * 2^bit mod m.
fn square_mod(power: u32, bit: u32, m: u32) -> u32 { return multiply_mod(power, (power << bit) % m, m); }

fn fmod_f32(a: f32, b: f32) -> f32 {
    let dividend = integer_float(a);
    let divisor = integer_float(b);
    let m = max(divisor.significand, 1u);
    let d = max(dividend.exponent, divisor.exponent) - divisor.exponent;
    var power = (1u << (d >> 3u)) % m;
    power = square_mod(power, (d >> 2u) & 1u, m);
    power = square_mod(power, (d >> 1u) & 1u, m);
    power = square_mod(power, d & 1u, m);
    let rest = multiply_mod(dividend.significand, power, m);

    // rest * 2^(divisor.exponent - 150), built as bits so that a subnormal is not flushed.
    let rest_bits = bitcast<u32>(f32(rest));
    let is_normal = (rest != 0u) & ((rest_bits >> 23u) + divisor.exponent > 150u);
    let normal = rest_bits + ((divisor.exponent - 150u) << 23u);
    let subnormal = rest << min(divisor.exponent - 1u, 31u);
    let reduced = select(subnormal, normal, is_normal);

    let magnitude = select(reduced, magnitude_bits(a), magnitude_bits(a) < magnitude_bits(b));
    let is_undefined = !is_finite_f32(a) | is_nan_f32(b) | (magnitude_bits(b) == 0u);
    return bitcast<f32>(select(magnitude | sign_bit(a), hidden(F32_NAN), is_undefined));
}
