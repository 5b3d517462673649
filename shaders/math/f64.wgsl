// Arithmetic and comparisons on f64, joined only to the kernels that declare it. Comparisons give 0 or 1.
// There is nothing transcendental here: drivers compute those in f32 or not at all, so they run on the CPU.

// An f64 cannot be bitcast without 64-bit integers, but narrowing keeps a NaN and never makes one.
fn is_nan_f64(x: f64) -> bool { return is_nan_f32(f32(x)); }
fn either_is_nan_f64(a: f64, b: f64) -> bool { return either_is_nan(f32(a), f32(b)); }

fn neg_f64(x: f64) -> f64 { return -x; }
fn abs_f64(x: f64) -> f64 { return abs(x); }

// -1, 0 or 1, and 0 for NaN.
fn sign_f64(x: f64) -> f64 { return f64(lt_f64(0.0lf, x) - lt_f64(x, 0.0lf)); }

fn add_f64(a: f64, b: f64) -> f64 { return a + b; }
fn sub_f64(a: f64, b: f64) -> f64 { return a - b; }
fn mul_f64(a: f64, b: f64) -> f64 { return a * b; }
fn div_f64(a: f64, b: f64) -> f64 { return a / b; }

// The sum carries the NaN.
fn maximum_f64(a: f64, b: f64) -> f64 { return select(max(a, b), a + b, either_is_nan_f64(a, b)); }
fn minimum_f64(a: f64, b: f64) -> f64 { return select(min(a, b), a + b, either_is_nan_f64(a, b)); }

fn eq_f64(a: f64, b: f64) -> i32 { return i32((a == b) & !either_is_nan_f64(a, b)); }
fn ne_f64(a: f64, b: f64) -> i32 { return 1 - eq_f64(a, b); }
fn lt_f64(a: f64, b: f64) -> i32 { return i32((a < b) & !either_is_nan_f64(a, b)); }
fn le_f64(a: f64, b: f64) -> i32 { return i32((a <= b) & !either_is_nan_f64(a, b)); }

// Truncates and saturates, and gives 0 for NaN.
fn f64_to_i32(x: f64) -> i32 { return select(i32(clamp(x, -2147483648.0lf, 2147483647.0lf)), 0, is_nan_f64(x)); }
