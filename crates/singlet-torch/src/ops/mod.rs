//! The ATen ops that have kernels, by name. One function serves all the overloads of a name, and its in-place, `out` and
//! `_foreach_` forms. It takes arguments by position where the overloads name them differently.

mod activation;
mod binary;
mod bits;
mod convolution;
mod creation;
mod indexing;
mod loss;
mod norm;
mod optimizer;
mod pooling;
mod product;
mod random;
mod reduction;
mod resampling;
mod scan;
mod scatter;
mod sequence;
mod shape;
mod unary;

use pyo3::prelude::*;
pub use random::{RANDOM_STATE, next_seed};
use singlet::Tensor;

use crate::access;
use crate::call::Call;
use crate::error::Result;
use crate::value::{Value, result_dtype, tensors_in};

/// An op with one tensor as its result.
type Single = fn(&Call<'_, '_>) -> Result<Value>;
/// An op with any other results.
type General = fn(&Call<'_, '_>) -> Result<Vec<Output>>;
/// Each row has one or more names, with spaces between.
type Table<F> = &'static [(&'static str, F)];

#[derive(Clone, Copy)]
pub enum Function {
    Single(Single),
    General(General),
}

#[allow(clippy::large_enum_variant, reason = "nearly all are the large one, and a box would slow every op")]
pub enum Output {
    Tensor(Value),
    /// A gradient that was not asked for, or a result that the op has itself written to its target.
    Absent,
    Object(Py<PyAny>),
}

const SINGLE: &[Table<Single>] = &[
    activation::SINGLE,
    binary::SINGLE,
    bits::SINGLE,
    convolution::SINGLE,
    creation::SINGLE,
    indexing::SINGLE,
    loss::SINGLE,
    pooling::SINGLE,
    product::SINGLE,
    random::SINGLE,
    reduction::SINGLE,
    resampling::SINGLE,
    scan::SINGLE,
    scatter::SINGLE,
    shape::SINGLE,
    unary::SINGLE,
];

const GENERAL: &[Table<General>] = &[
    convolution::GENERAL,
    creation::GENERAL,
    loss::GENERAL,
    norm::GENERAL,
    optimizer::GENERAL,
    pooling::GENERAL,
    random::GENERAL,
    reduction::GENERAL,
    scan::GENERAL,
    sequence::GENERAL,
];

fn rows<F: Copy>(tables: &'static [Table<F>]) -> impl Iterator<Item = (&'static str, F)> {
    let rows = tables.iter().copied().flatten();
    rows.flat_map(|&(names, function)| names.split(' ').map(move |name| (name, function)))
}

pub fn names() -> Vec<&'static str> {
    rows(SINGLE).map(|row| row.0).chain(rows(GENERAL).map(|row| row.0)).collect()
}

/// The function for an overload of `name` that has so many results.
pub fn find(name: &str, results: usize) -> Option<Function> {
    let single = rows(SINGLE).find(|row| row.0 == name && results == 1).map(|row| Function::Single(row.1));
    single.or_else(|| rows(GENERAL).find(|row| row.0 == name).map(|row| Function::General(row.1)))
}

impl Output {
    pub fn into_object(self, py: Python<'_>) -> Result<Bound<'_, PyAny>> {
        match self {
            Self::Tensor(value) => access::create(py, value),
            Self::Absent => Ok(py.None().into_bound(py)),
            Self::Object(object) => Ok(object.into_bound(py)),
        }
    }
}

/// The results of a [`General`] op that are all tensors, or tensors and `None`.
fn outputs<V: Into<Option<Value>>>(values: impl IntoIterator<Item = V>) -> Result<Vec<Output>> {
    Ok(values.into_iter().map(|value| value.into().map_or(Output::Absent, Output::Tensor)).collect())
}

/// Gives the result of a pointwise op the strides of the first operand that has its shape.
fn strided_like(result: Value, operands: &[&Value]) -> Value {
    let model = operands.iter().find(|operand| operand.shape() == result.shape());
    let order = model.and_then(|model| model.order.clone());
    result.ordered(order)
}

/// A pointwise function whose result is floating-point. It is computed in f32 or f64, and rounded once.
fn in_floats<const N: usize>(
    operands: [&Value; N],
    function: impl FnOnce([Tensor; N]) -> singlet::Result<Tensor>,
) -> Result<Value> {
    let dtype = result_dtype(&operands)?.floating()?;
    let result = function(tensors_in(operands, dtype.widened())?)?.cast(dtype.stored()?);
    Ok(strided_like(Value::new(result, dtype), &operands))
}

/// [`in_floats`] of a call's first `N` arguments.
fn float_op<const N: usize>(
    call: &Call<'_, '_>,
    function: impl FnOnce([Tensor; N]) -> singlet::Result<Tensor>,
) -> Result<Value> {
    let operands = (0..N).map(|position| call.value(position)).collect::<Result<Vec<_>>>()?;
    in_floats(std::array::from_fn(|position| &operands[position]), function)
}

/// A tensor with no axes as a vector of one element, and any other as it is.
fn with_an_axis(tensor: &Tensor) -> Result<Tensor> {
    Ok(if tensor.rank() == 0 { tensor.reshape([1])? } else { tensor.clone() })
}

/// The gradients that a backward op's `output_mask` asks for.
fn wanted<const N: usize>(call: &Call<'_, '_>, gradients: [Value; N]) -> Result<Vec<Output>> {
    let mask = call.ints("output_mask")?;
    outputs(gradients.into_iter().zip(mask).map(|(gradient, is_wanted)| (is_wanted != 0).then_some(gradient)))
}
