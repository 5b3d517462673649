//! The error bounds of `docs/math.md`, measured against f64 over the whole range of f32.

use singlet::{Result, Tensor};
use singlet_tests::device;

/// A name, the op, and the same function in f64.
type Function = (&'static str, fn(&Tensor) -> Result<Tensor>, fn(f64) -> f64);

const FUNCTIONS: &[Function] = &[
    ("sqrt", Tensor::sqrt, f64::sqrt),
    ("rsqrt", Tensor::rsqrt, |x| 1.0 / x.sqrt()),
    ("reciprocal", Tensor::reciprocal, |x| 1.0 / x),
    ("exp", Tensor::exp, f64::exp),
    ("expm1", Tensor::expm1, f64::exp_m1),
    ("log", Tensor::log, f64::ln),
    ("log1p", Tensor::log1p, f64::ln_1p),
    ("sin", Tensor::sin, f64::sin),
    ("cos", Tensor::cos, f64::cos),
    ("tanh", Tensor::tanh, f64::tanh),
    ("sigmoid", Tensor::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    ("erf", Tensor::erf, libm::erf),
];

/// The bound that the manual states, so that the two cannot drift apart.
fn stated_bound(name: &str) -> f64 {
    let mut rows = include_str!("../../../docs/math.md").lines();
    let row =
        rows.find_map(|row| row.strip_prefix(&format!("| `{name}` |"))).unwrap_or_else(|| panic!("no row for {name}"));
    row.split('|').next().unwrap().trim().parse().unwrap()
}

/// Every 4,099th bit pattern, which is two thousand from each binade, a fine grid where functions bend, and the edges.
fn arguments() -> Vec<f32> {
    let patterns = (0..=u32::MAX).step_by(4099).map(f32::from_bits);
    let grid = (-100_000..100_000).map(|i| i as f32 * 9.1e-4);
    let near_one =
        (-2000..2000).flat_map(|i| [1.0, -1.0].map(|one: f32| f32::from_bits(one.to_bits().wrapping_add_signed(i))));
    let edges = [0.0, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, 88.72283, 88.72284, std::f32::consts::PI];
    patterns.chain(grid).chain(near_one).chain(edges).chain(edges.map(|x| -x)).filter(|x| !x.is_subnormal()).collect()
}

/// The error in units of the last place of the true result. A result that should be subnormal may be flushed.
fn ulps(got: f32, want: f64) -> f64 {
    let rounded = want as f32;
    if !rounded.is_finite() || !got.is_finite() {
        return if got == rounded || (got.is_nan() && want.is_nan()) { 0.0 } else { f64::INFINITY };
    }
    if want.abs() < f32::MIN_POSITIVE.into() && got.abs() <= f32::MIN_POSITIVE {
        return 0.0;
    }
    (f64::from(got) - want).abs() / (want.abs().log2().floor() - 23.0).exp2()
}

fn assert_within_bound(name: &str, errors: impl Iterator<Item = f64>, describe: impl Fn(usize) -> String) {
    let (at, worst) = errors.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
    println!("{name:10} {worst:.2} ulps at {}", describe(at));
    assert!(worst <= stated_bound(name), "{name} is {worst} ulps off at {}", describe(at));
}

#[test]
fn functions_of_one_argument_keep_their_bounds() -> Result<()> {
    let arguments = arguments();
    let x = Tensor::from_slice(&arguments, &[arguments.len()], &device())?;
    for (name, op, exact) in FUNCTIONS {
        let results = op(&x)?.to_vec::<f32>()?;
        let errors = results.iter().zip(&arguments).map(|(&got, &x)| ulps(got, exact(x.into())));
        assert_within_bound(name, errors, |at| format!("{:e}", arguments[at]));
    }
    Ok(())
}

#[test]
fn division_and_powers_keep_their_bounds() -> Result<()> {
    let special = [0.0, 1.0, 2.0, 3.0, 0.5, 1e30, f32::INFINITY, f32::NAN].into_iter().flat_map(|x| [x, -x]);
    let left: Vec<f32> = arguments().into_iter().step_by(601).chain(special.clone()).collect();
    let moderate = (-200..200).map(|i| i as f32 * 0.37);
    let right: Vec<f32> = arguments().into_iter().step_by(9001).chain(moderate).chain(special).collect();
    let a = Tensor::from_slice(&left, &[left.len(), 1], &device())?;
    let b = Tensor::from_slice(&right, &[right.len()], &device())?;
    let pair = |at: usize| (left[at / right.len()], right[at % right.len()]);
    for (name, result, exact) in
        [("div", a.div(&b)?, std::ops::Div::div as fn(f64, f64) -> f64), ("pow", a.pow(&b)?, f64::powf)]
    {
        let errors = result
            .to_vec::<f32>()?
            .into_iter()
            .enumerate()
            .map(|(at, got)| ulps(got, exact(pair(at).0.into(), pair(at).1.into())));
        assert_within_bound(name, errors, |at| format!("{:?}", pair(at)));
    }
    Ok(())
}
