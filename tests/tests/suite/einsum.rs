//! `Tensor::einsum`: its values, gradients, errors and order of work.

use singlet::testing::check_gradients;
use singlet::{DType, Device, Error, Result, Tensor, autocast};
use singlet_tests::{device, options, skips_gpus};

/// An equation, the shapes of its operands and of its result, and the result's `checksum` in PyTorch 2.13.
type Case = (&'static str, &'static [&'static [usize]], &'static [usize], i32);

const CASES: &[Case] = &[
    ("ij,jk->ik", &[&[2, 3], &[3, 4]], &[2, 4], -72),
    ("bhqd,bhkd->bhqk", &[&[2, 3, 4, 5], &[2, 3, 2, 5]], &[2, 3, 4, 2], 628),
    ("abcd,dbe->eca", &[&[2, 3, 4, 2], &[2, 3, 5]], &[5, 4, 2], 31),
    ("bi,oij,bj->bo", &[&[2, 3], &[4, 3, 5], &[2, 5]], &[2, 4], -149),
    ("bi,bi->b", &[&[3, 4], &[3, 4]], &[3], -56),
    ("i,j", &[&[2], &[3]], &[2, 3], 9),
    ("ba", &[&[2, 3]], &[3, 2], 2),
    ("aB, Bc, cA", &[&[2, 3], &[3, 4], &[4, 5]], &[5, 2], 127),
    ("ii", &[&[4, 4]], &[], 1),
    ("iji,jkk->ki", &[&[3, 2, 3], &[2, 4, 4]], &[4, 3], 120),
    ("iii->i", &[&[3, 3, 3]], &[3], 7),
    ("...ij,...jk", &[&[2, 1, 3, 4], &[5, 4, 2]], &[2, 5, 3, 2], -281),
    ("i...j,j->i", &[&[2, 3, 2, 4], &[4]], &[2], -9),
    (",i->i...", &[&[], &[3]], &[3], 18),
    ("ij,jk->ik", &[&[2, 0], &[0, 3]], &[2, 3], 0),
    ("ij,jk->ik", &[&[4, 1], &[3, 2]], &[4, 2], 2),
    ("ijk,l->j", &[&[2, 3, 4], &[3]], &[3], 6),
];

/// Small whole numbers, so that every order of summing gives the same result.
fn operands(shapes: &[&[usize]], device: &Device) -> Result<Vec<Tensor>> {
    let operand = |(number, shape): (usize, &&[usize])| {
        let values = (0..shape.iter().product()).map(|at: usize| ((at * at + 3 * at + 5 * number) % 7) as f32 - 3.0);
        Tensor::from_slice(&values.collect::<Vec<_>>(), shape, device)
    };
    shapes.iter().enumerate().map(operand).collect()
}

/// The sum of each element times its position, counted from 1.
fn checksum(tensor: &Tensor) -> Result<f64> {
    Ok(tensor.to_vec::<f64>()?.into_iter().zip(1..).map(|(value, place)| value * f64::from(place)).sum())
}

#[test]
fn the_results_are_those_of_pytorch() -> Result<()> {
    for &(equation, shapes, shape, expected) in CASES {
        let result = Tensor::einsum(equation, &operands(shapes, &device())?)?;
        assert_eq!((result.shape(), checksum(&result)?), (shape, expected.into()), "{equation}");
    }
    Ok(())
}

#[test]
fn the_gradients_match_finite_differences() -> Result<()> {
    if skips_gpus("the gradients of einsum, which are those of its parts") {
        return Ok(());
    }
    for &(equation, shapes, ..) in CASES {
        let outcome = check_gradients(|inputs| Tensor::einsum(equation, inputs), &operands(shapes, &device())?);
        assert_eq!(outcome, Ok(()), "{equation}");
    }
    Ok(())
}

#[test]
fn dtypes_promote_and_follow_autocast() -> Result<()> {
    let x = operands(&[&[2, 2]], &device())?.remove(0);
    let (integers, truths) = (x.cast(DType::I32), x.gt(0.0)?);
    for equation in ["ij,jk", "ij,ij", "ij,kl", "ij,kl->i"] {
        let dtype = |a: &Tensor, b: &Tensor| Tensor::einsum(equation, &[a, b]).map(|result| result.dtype());
        assert_eq!(dtype(&integers, &integers)?, DType::I32);
        assert_eq!(dtype(&truths, &x.cast(DType::F16))?, DType::F16);
        assert_eq!(autocast(DType::BF16, || dtype(&x, &x))?, DType::BF16);
    }
    assert_eq!(Tensor::einsum("ij,ji->ij", &[&truths, &truths])?.dtype(), DType::Bool);
    assert!(Tensor::einsum("ij,jk", &[&truths, &truths]).unwrap_err().to_string().contains("not truth values"));
    Ok(())
}

#[test]
fn a_wrong_equation_is_an_error_that_gives_the_cause() -> Result<()> {
    let cases: &[(&str, &[&[usize]], &str)] = &[
        ("", &[], "subscripts for 1 operands, and got 0"),
        ("ij,jk", &[&[2, 2]], "subscripts for 2 operands, and got 1"),
        ("ij", &[&[2, 2, 2]], "`ij` names 2 axes of an operand that has 3"),
        ("i...jk", &[&[2, 2]], "`i...jk` names 3 axes of an operand that has 2"),
        ("...i...", &[&[2]], "more than one `...`"),
        ("i..", &[&[2]], "`.` is not"),
        ("é...", &[&[2]], "`é` is not"),
        ("i->i->i", &[&[2]], "`-` is not"),
        ("i->j", &[&[2]], "`j` is in the output, but in no operand"),
        ("i->ii", &[&[2]], "`i` is in the output twice"),
        ("ii", &[&[1, 3]], "`i` has the sizes 1 and 3 in one operand"),
        ("i,i", &[&[2], &[3]], "`i` has the sizes 2 and 3, which do not broadcast"),
        ("...,...", &[&[2], &[3]], "an axis under `...` has the sizes 2 and 3"),
        ("i,j,k", &[&[2048], &[2048], &[2048]], "too large"),
    ];
    for &(equation, shapes, cause) in cases {
        let error = Tensor::einsum(equation, &operands(shapes, &device())?).unwrap_err();
        assert!(matches!(error, Error::Argument { op: "einsum", .. }) && error.to_string().contains(cause), "{error}");
    }
    Ok(())
}

#[test]
fn no_needless_large_product_is_made() -> Result<()> {
    if skips_gpus("the order of einsum's products, which no device bears on") {
        return Ok(());
    }
    // From left to right, each would first make 2^32 elements.
    const N: usize = 1 << 16;
    let cases: [(&str, &[&[usize]], f64); 3] = [
        ("ia,ja,jb->ib", &[&[N, 2], &[N, 2], &[N, 2]], 2.0 * N as f64),
        ("i,j,ia,jb->ab", &[&[N], &[N], &[N, 2], &[N, 2]], (N * N) as f64),
        ("ia,ja->a", &[&[N, 2], &[N, 2]], (N * N) as f64),
    ];
    for (equation, shapes, expected) in cases {
        let device = options().open()?;
        let ones = |shape: &&[usize]| Tensor::from_slice(&vec![1.0_f32; shape.iter().product()], shape, &device);
        let result = Tensor::einsum(equation, &shapes.iter().map(ones).collect::<Result<Vec<_>>>()?)?;
        assert!(result.to_vec::<f64>()?.iter().all(|&value| value == expected), "{equation}");
        assert!(device.report().peak_bytes < 8 << 20, "{equation}");
    }
    Ok(())
}
