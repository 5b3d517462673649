// Arithmetic and comparisons on i32. Overflow wraps, which only unsigned arithmetic promises in every shading
// language. Comparisons give 0 or 1.

fn add_i32(a: i32, b: i32) -> i32 { return bitcast<i32>(bitcast<u32>(a) + bitcast<u32>(b)); }
fn sub_i32(a: i32, b: i32) -> i32 { return bitcast<i32>(bitcast<u32>(a) - bitcast<u32>(b)); }
fn mul_i32(a: i32, b: i32) -> i32 { return bitcast<i32>(bitcast<u32>(a) * bitcast<u32>(b)); }

// Truncates. Division by 0 gives 0, and the minimum divided by -1 wraps to itself.
fn div_i32(a: i32, b: i32) -> i32 {
    // The two divisors that can trap are also those for which the product is the answer.
    let can_trap = (b == 0) | (b == -1);
    return select(a / select(b, 1, can_trap), mul_i32(a, b), can_trap);
}

fn neg_i32(x: i32) -> i32 { return sub_i32(0, x); }
fn abs_i32(x: i32) -> i32 { return select(x, neg_i32(x), x < 0); }
fn sign_i32(x: i32) -> i32 { return clamp(x, -1, 1); }

fn maximum_i32(a: i32, b: i32) -> i32 { return max(a, b); }
fn minimum_i32(a: i32, b: i32) -> i32 { return min(a, b); }

fn eq_i32(a: i32, b: i32) -> i32 { return i32(a == b); }
fn ne_i32(a: i32, b: i32) -> i32 { return i32(a != b); }
fn lt_i32(a: i32, b: i32) -> i32 { return i32(a < b); }
fn le_i32(a: i32, b: i32) -> i32 { return i32(a <= b); }
