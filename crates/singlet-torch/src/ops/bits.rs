//! Bit operations, on truth values and integers.

use singlet::Tensor;

use super::{Single, Table, strided_like};
use crate::bounds::Bounds;
use crate::call::Call;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::math::elementary;
use crate::value::{Value, result_dtype, tensors_in};

pub const SINGLE: Table<Single> = &[
    ("bitwise_and", |call| bitwise(call, |a, b| a.bitwise_and(b))),
    ("bitwise_or", |call| bitwise(call, |a, b| a.bitwise_or(b))),
    ("bitwise_xor", |call| bitwise(call, |a, b| a.bitwise_xor(b))),
    ("bitwise_not", not),
    ("bitwise_left_shift __lshift__", shift_left),
    ("bitwise_right_shift __rshift__", shift_right),
];

fn bitwise(call: &Call, function: fn(&Tensor, Tensor) -> singlet::Result<Tensor>) -> Result<Value> {
    let (a, b) = (call.value(0)?, call.value(1)?);
    let (dtype, both) = (result_dtype(&[&a, &b])?, a.bounds.union(b.bounds));
    require(!dtype.is_float())?;
    // Masks are often integers, and one bit costs far less than 32.
    let [x, y] = tensors_in([&a, &b], if both.is_within(Bounds::below(2)) { Dtype::Bool } else { dtype })?;
    let is_natural = both.low >= 0.0 && both.is_known();
    let bounds =
        if is_natural { Bounds::below((both.high as usize + 1).next_power_of_two()) } else { Bounds::of(dtype) };
    Ok(strided_like(Value::new(function(&x, y)?.cast(dtype.stored()?), dtype).within(bounds), &[&a, &b]))
}

fn not(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    require(!x.dtype.is_float())?;
    if x.dtype == Dtype::Bool {
        return Ok(strided_like(x.logical_not()?.into(), &[&x]));
    }
    let all_ones = if x.dtype == Dtype::U8 { 255 } else { -1 };
    let bounds = x.bounds.combine(Bounds::exactly(all_ones.into()), |x, all_ones| all_ones - x);
    Ok(strided_like(Value::new(x.neg()?.add(all_ones)?, x.dtype).within(bounds), &[&x]))
}

/// The integers, two to the power of the shift, and the dtype of the result.
fn shift_operands(call: &Call) -> Result<(Value, Value, Dtype)> {
    let (x, shift) = (call.value(0)?, call.value(1)?);
    let dtype = result_dtype(&[&x, &shift])?;
    require(dtype.is_integer() && shift.bounds.is_within(Bounds::below(31.min(8 * dtype.bytes()))))?;
    let exponent = shift.to(Dtype::I64)?;
    let power = elementary::whole_power(&elementary::constant(&exponent, 2.0)?, &exponent, shift.bounds.high as u32)?;
    let bounds = Bounds::new(shift.bounds.low.exp2(), shift.bounds.high.exp2());
    Ok((x, Value::from(power).within(bounds), dtype))
}

fn shift_left(call: &Call) -> Result<Value> {
    let (x, power, dtype) = shift_operands(call)?;
    let product = Value::arithmetic([&x, &power], dtype, x.bounds.times(power.bounds), |[x, power]| x.mul(power))?;
    Ok(strided_like(product, &[&x]))
}

fn shift_right(call: &Call) -> Result<Value> {
    let (x, power, dtype) = shift_operands(call)?;
    let bounds = x.bounds.combine(power.bounds, |x, power| (x / power).floor());
    Ok(strided_like(Value::new(x.to(dtype)?.floor_divide(&power)?, dtype).within(bounds), &[&x]))
}
