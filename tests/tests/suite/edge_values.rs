//! Arguments on which the plain formula for an op gives a wrong number. The right ones are PyTorch's.

use singlet::{BatchNormOptions, DType, PoolOptions, Result, Tensor, Variable};
use singlet_tests::{assert_near, device, sample};

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

fn tensor(values: &[f32], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape, &device()).unwrap()
}

fn vector(values: &[f32]) -> Tensor {
    tensor(values, &[values.len()])
}

/// Tells the two zeros apart, and takes every NaN for the same.
#[track_caller]
fn assert_same(found: &Tensor, expected: &[f32], what: &str) {
    assert_eq!(format!("{:?}", found.to_vec::<f32>().unwrap()), format!("{expected:?}"), "{what}");
}

/// The gradient of the sum of `function` at `x`.
fn gradient(x: Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let x = Variable::new(x);
    Ok(function(&x.value())?.sum(.., false)?.backward()?.get(&x).unwrap())
}

#[test]
fn floor_division_and_remainder_of_floats_are_exact() -> Result<()> {
    // The dividend, the divisor, the quotient and the remainder.
    let rows = [
        [1.0, 0.1, 9.0, 0.09999999],
        [-1.0, 0.1, -10.0, 1.4901161e-8],
        [123456792.0, 7.0, 17636684.0, 4.0],
        [2.0, INF, 0.0, 2.0],
        [2.0, -INF, -1.0, -INF],
        [-2.0, -INF, 0.0, -2.0],
        [-0.0, 3.0, -0.0, -0.0],
        [6.0, -3.0, -2.0, 0.0],
        [-7.5, 2.0, -4.0, 0.5],
        [5.0, 0.0, INF, NAN],
        [INF, 2.0, NAN, NAN],
        [1.0, NAN, NAN, NAN],
    ];
    let [a, b, quotients, remainders] = [0, 1, 2, 3].map(|column| rows.map(|row| row[column]));
    assert_same(&vector(&a).floor_divide(vector(&b))?, &quotients, "a // b");
    assert_same(&vector(&a).remainder(vector(&b))?, &remainders, "a % b");
    for (dtype, quotient) in [(DType::F64, 9.0), (DType::BF16, 9.0), (DType::F16, 10.0)] {
        let tenth = Tensor::full(&[1], 0.1, dtype, &device())?;
        assert_same(&vector(&[1.0]).cast(dtype).floor_divide(tenth)?, &[quotient], dtype.name());
    }
    assert_same(&gradient(vector(&[0.1]), |b| vector(&[1.0]).remainder(b))?, &[-9.0], "the divisor's gradient");
    assert_same(&gradient(vector(&[1.0]), |a| a.remainder(0.1))?, &[1.0], "the dividend's gradient");
    Ok(())
}

#[test]
fn the_remainder_is_exact_over_the_whole_range() -> Result<()> {
    let positive = |step| (1..INF.to_bits()).step_by(step).map(f32::from_bits).collect::<Vec<_>>();
    let (a, b) = (positive(3_000_017), positive(7_000_003));
    let found = tensor(&a, &[a.len(), 1]).remainder(vector(&b))?.to_vec::<f32>()?;
    for (at, found) in found.into_iter().enumerate() {
        let (a, b) = (a[at / b.len()], b[at % b.len()]);
        assert_eq!(found.to_bits(), (a % b).to_bits(), "{a:e} % {b:e} is not {found:e}");
    }
    Ok(())
}

#[test]
fn a_computed_zero_times_nan_or_infinity_is_nan() -> Result<()> {
    type Zero = fn(&Tensor) -> Result<Tensor>;
    let ways: [(&str, Zero); 8] = [
        ("a mask", |zeros| zeros.gt(1.0)),
        ("a mask that is always false", |zeros| zeros.lt(zeros)),
        ("a negated mask", |zeros| zeros.lt(1.0)?.cast(zeros.dtype()).sub(1.0)?.neg()),
        ("a product of masks", |zeros| zeros.gt(1.0)?.cast(DType::I32).mul(zeros.lt(1.0)?)),
        ("a difference of integers", |zeros| zeros.cast(DType::I32).sub(zeros.cast(DType::I32))),
        ("a choice", |zeros| zeros.gt(1.0)?.select(1.0, 0.0)),
        ("a sign", Tensor::sign),
        ("an underflow", |zeros| zeros.sub(1e4)?.exp()),
    ];
    for dtype in [DType::F32, DType::BF16, DType::F64] {
        let [x, zeros] = [[NAN, INF], [0.0; 2]].map(|values| vector(&values).cast(dtype));
        Tensor::materialize(&[&x, &zeros])?;
        for (name, zero) in ways {
            // Each zero has one user, as a compiler likes it.
            let results =
                [x.mul(zero(&zeros)?)?, zero(&zeros)?.mul(&x)?.add(1.0)?, zero(&zeros)?.div(x.sub(1.0)?.mul(0.0)?)?];
            assert_same(&Tensor::cat(&results, 0)?, &[NAN; 6], &format!("{name} in {dtype}"));
        }
        assert_same(&x.mul(zeros.gt(1.0)?)?, &[NAN; 2], "a product on its own");
        assert_same(&x.mul(zeros.gt(1.0)?)?.sum(0, false)?, &[NAN], "a masked sum");
    }
    Ok(())
}

#[test]
fn gradients_that_multiply_by_a_mask_keep_nan() -> Result<()> {
    assert_same(&gradient(vector(&[1.0, NAN]), |x| x.amax(0, false))?, &[NAN; 2], "amax");
    assert_same(&gradient(vector(&[1.0, NAN]), |x| x.amin(0, false))?, &[NAN; 2], "amin");
    assert_same(&gradient(vector(&[1.0, 2.0]), |x| x.amax(0, false)?.mul(INF))?, &[NAN, INF], "amax times inf");
    assert_same(&gradient(vector(&[0.0, -2.0]), |x| x.abs()?.mul(INF))?, &[NAN, -INF], "abs");
    assert_same(&gradient(vector(&[1.0, -2.0]), |x| x.mul(x.gt(0.0)?)?.mul(INF))?, &[INF, NAN], "a product");
    Ok(())
}

#[test]
fn equal_elements_have_no_spread_in_any_norm() -> Result<()> {
    const EPS: f64 = 1e-12;
    let levels = [3.3, -1000.1, 1e-3, 7.7e12];
    for len in [768, 1001, 40_000, 70_001] {
        let rows = tensor(&levels.map(|level| vec![level; len]).concat(), &[levels.len(), len]);
        let channels = rows.unsqueeze(0)?;
        let results = [
            ("layer_norm", rows.layer_norm(&[len], None, None, EPS)?),
            ("group_norm", channels.group_norm(levels.len(), None, None, EPS)?),
            ("batch_norm", channels.batch_norm(None, None, BatchNormOptions::new().eps(EPS))?.0),
            ("var", rows.var(1, 1, false)?),
        ];
        for (name, result) in results {
            assert_eq!(result.to_vec::<f32>()?.into_iter().find(|&value| value != 0.0), None, "{name} of {len}");
        }
    }
    let doubles = Tensor::from_slice(&[3.3_f64; 768], &[768], &device())?;
    assert_eq!(doubles.var(0, 0, false)?.item::<f64>()?, 0.0);
    Ok(())
}

#[test]
fn a_small_spread_around_a_large_mean_is_normalised_accurately() -> Result<()> {
    for len in [768, 40_000] {
        let values = sample(&[2, len], 1, &singlet::Device::cpu()).add(10_000.3)?.to_vec::<f32>()?;
        let x = tensor(&values, &[2, len]);
        let exact = x.to_device(&singlet::Device::cpu())?.cast(DType::F64);
        // The mean itself can only be held to half an ulp, which is 0.0005.
        let norm = |x: &Tensor| x.layer_norm(&[len], None, None, 1e-12);
        assert_near(&norm(&x)?, &norm(&exact)?.cast(DType::F32), 1e-3, "layer_norm");
        assert_near(&x.var(1, 1, false)?, &exact.var(1, 1, false)?.cast(DType::F32), 1e-4, "var");
    }
    Ok(())
}

#[test]
fn max_pooling_gives_its_gradient_to_the_last_nan_or_else_the_first_maximum() -> Result<()> {
    let windows = [
        ([NAN, 2.0, NAN, 8.0], [0.0, 0.0, 1.0, 0.0]),
        ([NAN, NAN, 3.0, 8.0], [0.0, 1.0, 0.0, 0.0]),
        ([NAN, NAN, NAN, NAN], [0.0, 0.0, 0.0, 1.0]),
        ([1.0, 8.0, 8.0, 8.0], [0.0, 1.0, 0.0, 0.0]),
    ];
    let (images, expected) = (windows.map(|window| window.0).concat(), windows.map(|window| window.1).concat());
    let images = tensor(&images, &[1, 4, 2, 2]);
    for images in [images.channels_last()?, images] {
        for options in [PoolOptions::new([2, 2]), PoolOptions::new([4, 4]).padding([1, 1])] {
            assert_same(&gradient(images.clone(), |x| x.max_pool2d(options))?, &expected, &format!("{options:?}"));
        }
    }
    Ok(())
}
