//! The ops that have no case in PyTorch's files: constructors, integers, operators, cuts and moves.

use singlet::testing::check_gradients;
use singlet::{DType, Device, Element, Error, Result, Tensor, Variable};
use singlet_tests::{device, options, sample};

fn vector<T: Element>(values: &[T]) -> Tensor {
    Tensor::from_slice(values, &[values.len()], &device()).unwrap()
}

#[test]
fn constructors_give_their_values() -> Result<()> {
    assert_eq!(Tensor::arange(3, &device())?.to_vec::<i32>()?, [0, 1, 2]);
    assert_eq!(Tensor::eye(2, DType::BF16, &device())?.to_vec::<f32>()?, [1.0, 0.0, 0.0, 1.0]);
    assert_eq!(vector(&[2, 0]).one_hot(3)?.to_vec::<i32>()?, [0, 0, 1, 1, 0, 0]);
    assert!(Tensor::from_slice(&[1_i64 << 31], &[], &device()).is_err());
    assert!(Tensor::full(&[], 3e9, DType::I32, &device()).is_err());
    Ok(())
}

#[test]
fn draws_have_their_distributions() -> Result<()> {
    const COUNT: usize = 20_000;
    singlet::manual_seed(5);
    let draws = [
        (Tensor::uniform(&[COUNT], 2.0, 5.0, &device())?, [3.5, 0.75], 2.0..=5.0),
        (Tensor::normal(&[COUNT], -1.0, 2.0, &device())?, [-1.0, 4.0], -13.0..=11.0),
        (Tensor::randint(&[COUNT], -2, 3, &device())?, [0.0, 2.0], -2.0..=2.0),
        (Tensor::bernoulli(&[COUNT], 0.25, &device())?, [0.25, 0.1875], 0.0..=1.0),
    ];
    for (draw, [mean, variance], range) in draws {
        let values = draw.to_vec::<f64>()?;
        let moment = |power| values.iter().map(|value| (value - mean).powi(power)).sum::<f64>() / COUNT as f64;
        assert!(moment(1).abs() < 4.0 * (variance / COUNT as f64).sqrt(), "{draw}");
        assert!((moment(2) / variance - 1.0).abs() < 0.04, "{draw}");
        assert!(values.iter().all(|value| range.contains(value)), "{draw}");
    }
    Ok(())
}

#[test]
fn integers_are_exact_and_divide_as_in_python() -> Result<()> {
    let (a, b) = (vector(&[7, -7, 7, -7, 16_777_217]), vector(&[2, 2, -2, -2, 1]));
    assert_eq!(a.floor_divide(&b)?.to_vec::<i32>()?, [3, -4, -4, 3, 16_777_217]);
    assert_eq!(a.remainder(&b)?.to_vec::<i32>()?, [1, 1, -1, -1, 0]);
    assert_eq!((b.pow(5)?.sum(0, false)?.item::<i32>()?, a.div(&b)?.dtype()), (1, DType::F32));
    assert!(matches!(a.floor_divide(b.sub(1)?)?.to_vec::<i32>(), Err(Error::Value { op: "floor_divide", .. })));

    let (p, q) = (vector(&[true, true, false]), vector(&[true, false, false]));
    assert_eq!([p.add(&q)?.to_vec::<bool>()?, p.mul(&q)?.to_vec()?], [[true, true, false], [true, false, false]]);
    assert_eq!(p.sum(0, false)?.item::<i32>()?, 2);
    Ok(())
}

#[test]
fn operators_chain_with_one_question_mark() -> Result<()> {
    let x = vector(&[1.0_f32, 2.0]);
    assert_eq!((&x * &x + &x - (4.0 / &x)? + (-&x)?)?.to_vec::<f32>()?, [-3.0, 2.0]);
    assert!((&x * vector(&[1.0_f32; 3]) + &x).is_err());
    Ok(())
}

#[test]
fn a_sort_is_stable_and_takes_nan_for_the_largest() -> Result<()> {
    let x = vector(&[2.0, f32::NAN, 1.0, 2.0, f32::INFINITY]);
    assert_eq!(x.sort(0, false)?.1.to_vec::<i32>()?, [2, 0, 3, 4, 1]);
    assert_eq!(x.sort(0, true)?.1.to_vec::<i32>()?, [1, 4, 0, 3, 2]);
    Ok(())
}

#[test]
fn cuts_have_pytorchs_sizes() -> Result<()> {
    let sizes = |parts: Vec<Tensor>| parts.iter().map(Tensor::len).collect::<Vec<_>>();
    let x = Tensor::arange(6, &device())?;
    assert_eq!([sizes(x.chunk(4, 0)?), sizes(x.split(4, -1)?)], [vec![2, 2, 2], vec![4, 2]]);
    assert_eq!(x.split_with_sizes(&[1, 0, 5], 0)?[2].to_vec::<i32>()?, [1, 2, 3, 4, 5]);
    Ok(())
}

#[test]
fn gradients_follow_a_tensor_from_device_to_device() -> Result<()> {
    let x = Variable::new(vector(&[1.0_f32, -3.0]));
    let loss = x.value().to_device(&options().open()?)?.square()?.to_device(&Device::cpu())?.sum(0, false)?;
    let gradient = loss.backward()?.get(&x).unwrap();
    assert_eq!((gradient.device(), gradient.to_vec::<f32>()?), (&device(), vec![2.0, -6.0]));
    Ok(())
}

/// The catalogue of `singlet check` puts every other op through the same check.
#[test]
fn rearrangements_have_the_gradients_of_finite_differences() -> Result<()> {
    let functions: [fn(&Tensor) -> Result<Tensor>; 4] = [
        |x| x.chunk(2, 1)?[1].mul(&x.split(1, 1)?[0]),
        |x| x.split_with_sizes(&[1, 1], 0)?[1].squeeze(0)?.unsqueeze(-1),
        |x| x.transpose(0, 2)?.contiguous().flatten(1, 2),
        |x| x.channels_last()?.flatten(0, -1),
    ];
    let x = [sample(&[2, 3, 2], 1, &Device::cpu())];
    functions.into_iter().try_for_each(|function| check_gradients(|x| function(&x[0]), &x))
}

#[test]
fn a_tuple_mixes_sizes_with_minus_one() -> singlet::Result<()> {
    let x = Tensor::arange(24, &device())?.reshape((2, 3, 4))?;
    assert_eq!(x.reshape((x.size(0)?, -1))?.shape(), [2, 12]);
    assert_eq!(x.reshape((-1,))?.shape(), [24]);
    assert_eq!(x.reshape((1, 1_i64, 2_isize, 1, -1, 1, x.size(2)?, 1))?.shape(), [1, 1, 2, 1, 3, 1, 4, 1]);
    assert_eq!(x.expand((x.len(), -1, -1, 4))?.shape(), [24, 2, 3, 4]);
    assert!(x.reshape((-1, -1)).is_err() && x.reshape((usize::MAX, -1)).is_err());
    Ok(())
}
