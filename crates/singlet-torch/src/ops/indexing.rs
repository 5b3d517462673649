//! Reading elements by index, and the advanced indexing of `x[i, j]`.

use pyo3::prelude::*;
use singlet::{DType, ScatterReduction, Tensor};

use super::binary::masked_fill;
use super::scatter::scattered;
use super::{Single, Table, with_an_axis};
use crate::bounds::Bounds;
use crate::bytes;
use crate::call::{Call, value_of};
use crate::dlpack::{self, Place};
use crate::dtype::Dtype;
use crate::error::{Result, decline, require};
use crate::geometry::signed;
use crate::math::elementary::positions;
use crate::value::Value;

pub const SINGLE: Table<Single> = &[
    ("gather", gather),
    ("index_select", index_select),
    ("embedding", embedding),
    ("embedding_dense_backward", embedding_backward),
    ("index", index),
    ("index_put _index_put_impl", index_put),
    ("nonzero", nonzero),
];

/// Indices into an axis of `size` elements. Singlet checks those that the host cannot vouch for.
pub fn indices(index: &Value, size: usize) -> Result<Tensor> {
    require(matches!(index.dtype, Dtype::I32 | Dtype::I64) && (size > 0 || index.is_empty()))?;
    if index.is_empty() {
        return Ok(Tensor::zeros(index.shape(), DType::I32, index.device())?);
    }
    Ok(if index.bounds.is_within(Bounds::below(size)) { index.trusted_below(size) } else { index.tensor.clone() })
}

fn gather(call: &Call) -> Result<Value> {
    let (x, index) = (call.value(0)?, call.value("index")?);
    let axis = call.axis("dim", x.rank())?;
    if index.is_empty() {
        return Value::full(index.shape(), 0.0, x.dtype);
    }
    Ok(x.rearranged(x.gather(axis as isize, &indices(&index, with_an_axis(&x)?.shape()[axis])?)?))
}

fn index_select(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    let axis = call.axis("dim", x.rank())?;
    let index = indices(&call.value("index")?, with_an_axis(&x)?.shape()[axis])?;
    Ok(x.rearranged(x.index_select(axis as isize, &index)?))
}

fn embedding(call: &Call) -> Result<Value> {
    let table = call.value("weight")?;
    Ok(table.rearranged(table.embedding(&indices(&call.value("indices")?, table.size(0)?)?, None)?))
}

fn embedding_backward(call: &Call) -> Result<Value> {
    let (g, rows, padding) = (call.floats(0)?, call.size("num_weights")?, call.int("padding_idx")?);
    let index = indices(&call.value("indices")?, rows)?;
    let (index, width) = (index.reshape([index.len()])?, g.size(-1)?);
    let mut terms = g.widened().reshape([index.len(), width])?;
    if call.flag("scale_grad_by_freq")? {
        let ones = Tensor::ones(index.shape(), DType::I32, g.device())?;
        let counts = Tensor::zeros(&[rows], DType::I32, g.device())?.scatter_add(0, &index, &ones)?;
        terms = terms.div(counts.gather(0, &index)?.unsqueeze(1)?)?;
    }
    if padding >= 0 {
        terms = terms.masked_fill(&index.eq(padding as i32)?.unsqueeze(1)?, 0.0)?;
    }
    let sums = Tensor::zeros(&[rows, width], terms.dtype(), g.device())?.index_add(0, &index, &terms, 1.0)?;
    Value::from(sums).to(g.dtype)
}

/// The row-major position of each true element. The host has to wait for their number.
fn true_positions(py: Python<'_>, mask: &Value) -> Result<Value> {
    let truths = mask.to(Dtype::Bool)?.reshape([mask.len()])?;
    let total = Value::new(truths.sum(.., false)?, Dtype::I32);
    let count = bytes::to_number(&bytes::of_value(py, &total).map_err(PyErr::from)?, Dtype::I32)? as usize;
    let room = Tensor::zeros(&[count], DType::I32, mask.device())?;
    if count == 0 {
        return Ok(Value::positions(room, 0));
    }
    let places = truths.cumsum(0)?.sub(1)?.maximum(0)?.trusted_below(count);
    Ok(Value::positions(room.scatter_add(0, &places, &truths.select(positions(&truths, 0)?, 0)?)?, mask.len()))
}

/// The coordinates of each true element, one vector for each axis.
fn true_coordinates(py: Python<'_>, mask: &Value) -> Result<Vec<Value>> {
    let mut rest = true_positions(py, mask)?.tensor;
    let mut coordinates = Vec::new();
    for (axis, &size) in mask.shape().iter().enumerate().rev() {
        let divisor = size.max(1) as i32;
        coordinates.insert(0, Value::positions(if axis == 0 { rest.clone() } else { rest.remainder(divisor)? }, size));
        rest = rest.floor_divide(divisor)?;
    }
    Ok(coordinates)
}

fn nonzero(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    if x.rank() == 0 {
        return Value::full(&[true_positions(call.py, &x)?.len(), 0], 0.0, Dtype::I64);
    }
    let coordinates: Vec<_> = true_coordinates(call.py, &x)?.into_iter().map(|value| value.tensor).collect();
    Ok(Value::positions(Tensor::stack(&coordinates, 1)?, x.shape().iter().copied().max().unwrap_or(0)))
}

/// An index of `x[..]`, which unlike other operands may be on the CPU.
fn index_value(index: &Bound<'_, PyAny>) -> Result<Value> {
    if dlpack::describe(index)?.place == Place::Device {
        value_of(index)
    } else {
        value_of(&index.call_method1("to", ("singlet",))?)
    }
}

fn is_mask(index: &Value) -> bool {
    matches!(index.dtype, Dtype::Bool | Dtype::U8)
}

/// Advanced indexing as a choice of rows: the indexed axes go first and merge into one.
struct Rows {
    /// The indexed axes, and then the others.
    order: Vec<usize>,
    /// The tensor's shape as rows, and that of the chosen rows.
    all: Vec<usize>,
    chosen: Vec<usize>,
    index: Value,
    /// Where the axes of the index go among the others: in the place of the indexed ones if those are neighbours.
    place: usize,
}

impl Rows {
    fn of(call: &Call, shape: &[usize]) -> Result<Self> {
        let (mut axis, mut indexed) = (0, Vec::new());
        for item in call.items("indices")? {
            let parts = match (!item.is_none()).then(|| index_value(&item)).transpose()? {
                Some(mask) if is_mask(&mask) => {
                    require(mask.rank() > 0 && shape.get(axis..axis + mask.rank()) == Some(mask.shape()))?;
                    true_coordinates(call.py, &mask)?
                }
                other => other.into_iter().collect(),
            };
            let first = axis;
            axis += parts.len().max(1);
            indexed.extend((first..).zip(parts));
        }
        require(!indexed.is_empty() && axis <= shape.len())?;

        let (mut rows, mut linear) = (1, None::<Tensor>);
        for (axis, index) in &indexed {
            let position = from_either_end(index, shape[*axis])?;
            rows *= shape[*axis];
            linear = Some(linear.map_or(Ok(position.clone()), |outer| outer.mul(shape[*axis] as i32)?.add(position))?);
        }
        let Some(linear) = linear else { return decline("there is no index") };
        let mut order: Vec<_> = indexed.iter().map(|(axis, _)| *axis).collect();
        let others: Vec<_> = (0..shape.len()).filter(|axis| !order.contains(axis)).collect();
        let place = if order[order.len() - 1] - order[0] < order.len() { order[0] } else { 0 };
        order.extend(&others);
        let with_others = |first: usize| [first].into_iter().chain(others.iter().map(|&axis| shape[axis])).collect();
        let (all, chosen) = (with_others(rows), with_others(linear.len()));
        Ok(Self { order, all, chosen, index: Value::positions(linear, rows), place })
    }

    /// The axes of the result, counted with those of the index first.
    fn result_order(&self) -> Vec<usize> {
        let (added, rank) = (self.index.rank(), self.index.rank() + self.all.len() - 1);
        (added..added + self.place).chain(0..added).chain(added + self.place..rank).collect()
    }

    fn unmerged_shape(&self) -> Vec<usize> {
        [self.index.shape(), &self.all[1..]].concat()
    }
}

fn inverse(order: &[usize]) -> Vec<isize> {
    (0..order.len()).filter_map(|axis| order.iter().position(|&other| other == axis)).map(|at| at as isize).collect()
}

/// Positions along an axis from indices of which the negative ones count from its end. All are in range: one that was not
/// is replaced, and makes the result an error to read.
fn from_either_end(index: &Value, size: usize) -> Result<Tensor> {
    let given = indices(index, size)?;
    if index.bounds.is_within(Bounds::below(size)) || index.is_empty() {
        return Ok(given);
    }
    let position = given.lt(0)?.select(given.add(size as i32)?, &given)?;
    if index.bounds.is_within(Bounds::new(-(size as f64), size as f64 - 1.0)) {
        return Ok(position);
    }
    // PyTorch's own error is better, and comes at once.
    require(index.number.is_none())?;
    let is_outside = position.lt(0)?.logical_or(position.ge(size as i32)?)?;
    let reason = format!("an index is out of range for an axis of size {size}");
    Ok(is_outside.select(0, position)?.invalid_where(&is_outside, "index", &reason)?)
}

fn index(call: &Call) -> Result<Value> {
    let x = call.value(0)?;
    let rows = Rows::of(call, x.shape())?;
    let index = indices(&rows.index, rows.all[0])?.reshape([rows.index.len()])?;
    let chosen = x.permute(signed(&rows.order))?.reshape(&rows.all)?.index_select(0, &index)?;
    Ok(x.rearranged(chosen.reshape(rows.unmerged_shape())?.permute(signed(&rows.result_order()))?))
}

fn index_put(call: &Call) -> Result<Value> {
    let (x, values, accumulates) = (call.value(0)?, call.value("values")?, call.flag("accumulate")?);
    require(values.dtype == x.dtype)?;
    if values.len() == 1
        && !accumulates
        && let Some(mask) = sole_mask(call, x.shape())?
    {
        let fill = Value { tensor: values.squeeze(..)?, ..values };
        return Ok(masked_fill(&x, &mask, &fill)?.ordered(x.order));
    }

    let rows = Rows::of(call, x.shape())?;
    let (unmerged, result_order) = (rows.unmerged_shape(), rows.result_order());
    let result_shape: Vec<_> = result_order.iter().map(|&axis| unmerged[axis]).collect();
    let entries = values.expand(result_shape)?.permute(inverse(&result_order))?.reshape(&rows.chosen)?;
    let column: Vec<_> = (0..rows.all.len()).map(|axis| if axis == 0 { rows.chosen[0] } else { 1 }).collect();
    let index = rows.index.rearranged(rows.index.reshape(column)?.expand(&rows.chosen)?);
    let permuted = x.permute(signed(&rows.order))?;
    let reduction = accumulates.then_some(ScatterReduction::Sum);
    let base = x.rearranged(permuted.reshape(&rows.all)?);
    let updated = scattered(&base, 0, &index, &values.rearranged(entries), reduction, true)?;
    let tensor = updated.reshape(permuted.shape())?.permute(inverse(&rows.order))?;
    Ok(updated.rearranged(tensor).ordered(x.order))
}

/// The index, broadcast to the tensor, if it is one mask. A number is then put there without counting its elements.
fn sole_mask(call: &Call, shape: &[usize]) -> Result<Option<Value>> {
    let items = call.items("indices")?;
    let mut given = items.iter().enumerate().filter(|(_, item)| !item.is_none());
    let (Some((first, item)), None) = (given.next(), given.next()) else { return Ok(None) };
    if !matches!(dlpack::describe(item)?.dtype, Dtype::Bool | Dtype::U8) {
        return Ok(None);
    }
    let mask = index_value(item)?.to(Dtype::Bool)?;
    require(shape.get(first..first + mask.rank()) == Some(mask.shape()))?;
    let later = vec![1; shape.len() - first - mask.rank()];
    Ok(Some(mask.reshape([mask.shape(), &later].concat())?.into()))
}
