//! The debug switch names the op that a NaN or an infinity comes from.

use std::sync::LazyLock;

use singlet::{AttentionOptions, DType, Device, Error, Result, Tensor, Variable};
use singlet_tests::{device, options};

fn vector(values: &[f32]) -> Tensor {
    static WATCHED: LazyLock<Device> = LazyLock::new(|| options().debug_nan(true).open().unwrap());
    Tensor::from_slice(values, &[values.len()], &WATCHED).unwrap()
}

#[track_caller]
fn assert_blames<T>(outcome: Result<T>, culprit: &str, words: &str) {
    match outcome.err() {
        Some(Error::Value { op, reason }) => assert!(op == culprit && reason.contains(words), "`{op}`: {reason}"),
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_first_op_is_named_and_not_those_that_pass_it_on() -> Result<()> {
    let x = Variable::new(vector(&[1.0, -1.0]));
    let loss = x.value().neg()?.log()?.neg()?.sum(.., false)?;
    assert_blames(loss.item::<f32>(), "log", "it made the first NaN");
    assert_blames(loss.backward(), "log", "it made the first NaN");

    let overflow = vector(&[1e5, 1.0]).cast(DType::F16);
    assert_blames(overflow.sub(&overflow)?.to_vec::<f32>(), "cast", "first infinity");
    assert_blames(vector(&[0.0, 0.0]).rms_norm(&[2], None, 0.0)?.to_vec::<f32>(), "rms_norm", "`rsqrt`");
    assert_blames(vector(&[f32::NAN, 0.0]).neg()?.to_vec::<f32>(), "neg", "in the data");
    Ok(())
}

#[test]
fn a_gradient_is_blamed_on_its_op() -> Result<()> {
    let loss = Variable::new(vector(&[0.0, 4.0])).value().neg()?.neg()?.sqrt()?.sum(.., false)?;
    assert_eq!(loss.item::<f32>()?, 2.0);
    assert_blames(loss.backward(), "sqrt", "backward pass");
    Ok(())
}

#[test]
fn masks_and_values_that_are_thrown_away_are_no_error() -> Result<()> {
    let x = vector(&[1.0, -1.0]);
    assert_eq!(x.gt(0.0)?.select(x.log()?, 5.0)?.to_vec::<f32>()?, [0.0, 5.0]);
    assert_eq!(x.log()?.narrow(0, 0, 1)?.item::<f32>()?, 0.0);
    assert_eq!(x.masked_fill(&x.lt(0.0)?, f64::NEG_INFINITY)?.to_vec::<f32>()?, [1.0, f32::NEG_INFINITY]);

    let rows = Variable::new(x.reshape([2, 1])?).value();
    let mask = Tensor::from_slice(&[false, false, true, false], &[2, 2], x.device())?;
    rows.attention(&rows, &rows, AttentionOptions::new().mask(&mask))?.sum(.., false)?.backward().map(drop)
}

#[test]
fn without_the_switch_a_nan_is_a_value() -> Result<()> {
    assert!(Tensor::from_slice(&[-1.0_f32], &[], &device())?.log()?.item::<f32>()?.is_nan());
    Ok(())
}
