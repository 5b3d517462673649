//! Writing elements by index. Entries with one index are combined in their order, so the last of them overwrites.

use singlet::{DType, ScatterReduction, Tensor};

use super::binary::mul;
use super::creation::fitted;
use super::indexing::indices;
use super::{Single, Table, with_an_axis};
use crate::bounds::Bounds;
use crate::call::Call;
use crate::error::{Result, decline, require};
use crate::value::Value;

pub const SINGLE: Table<Single> = &[
    ("scatter scatter_reduce", |call| by_element(call, reduction_of(call)?)),
    ("scatter_add", |call| by_element(call, Some(ScatterReduction::Sum))),
    ("index_add", |call| by_slice(call, Some(ScatterReduction::Sum))),
    ("index_copy index_reduce", |call| by_slice(call, reduction_of(call)?)),
];

/// `None` if entries replace what was there.
fn reduction_of(call: &Call) -> Result<Option<ScatterReduction>> {
    Ok(Some(match call.text("reduce")?.as_str() {
        "" => return Ok(None),
        "sum" | "add" => ScatterReduction::Sum,
        "mean" => ScatterReduction::Mean,
        "prod" | "multiply" => ScatterReduction::Product,
        "amax" | "max" => ScatterReduction::Max,
        "amin" | "min" => ScatterReduction::Min,
        _ => return decline("the reduction is unknown"),
    }))
}

fn includes_base(call: &Call) -> Result<bool> {
    Ok(!call.has("include_self") || call.flag("include_self")?)
}

fn by_element(call: &Call, reduction: Option<ScatterReduction>) -> Result<Value> {
    let (x, index, source) = (call.value(0)?, call.value("index")?, call.value(3)?);
    let axis = call.axis("dim", x.rank())?;
    require(source.is_weak || source.dtype == x.dtype)?;
    if index.is_empty() {
        return Ok(x);
    }
    let (base, index) = (x.rearranged(with_an_axis(&x)?), index.rearranged(with_an_axis(&index)?));
    require(index.rank() == base.rank())?;
    require((0..base.rank()).all(|other| other == axis || index.shape()[other] <= base.shape()[other]))?;
    let mut entries = fitted(&source, x.dtype)?;
    entries.tensor = if source.is_weak { entries.expand(index.shape())? } else { with_an_axis(&entries)? };
    require(entries.rank() == index.rank())?;
    for (axis, &size) in index.shape().iter().enumerate() {
        entries.tensor = entries.narrow(axis as isize, 0, size)?;
    }
    let result = scattered(&base, axis, &index, &entries, reduction, includes_base(call)?)?;
    Ok(result.rearranged(result.reshape(x.shape())?))
}

fn by_slice(call: &Call, reduction: Option<ScatterReduction>) -> Result<Value> {
    let (x, index, mut source) = (call.value(0)?, call.value("index")?, call.value("source")?);
    let axis = call.axis("dim", x.rank())?;
    require(source.dtype == x.dtype && index.rank() <= 1)?;
    if call.float_or("alpha", 1.0)? != 1.0 {
        source = mul(&source, &call.value("alpha")?.to(x.dtype)?)?;
    }
    let (base, entries) = (x.rearranged(with_an_axis(&x)?), source.rearranged(with_an_axis(&source)?));
    let sizes = |along: usize, other: fn(usize) -> usize| -> Vec<usize> {
        base.shape().iter().enumerate().map(|(at, &size)| if at == axis { along } else { other(size) }).collect()
    };
    require(entries.shape() == sizes(index.len(), |size| size))?;
    let index = index.rearranged(index.reshape(sizes(index.len(), |_| 1))?.expand(entries.shape())?);
    let result = scattered(&base, axis, &index, &entries, reduction, includes_base(call)?)?;
    Ok(result.rearranged(result.reshape(x.shape())?))
}

/// `base` with `entries` put where `index`, which has their shape, says along `axis`.
pub fn scattered(
    base: &Value,
    axis: usize,
    index: &Value,
    entries: &Value,
    reduction: Option<ScatterReduction>,
    includes_base: bool,
) -> Result<Value> {
    if index.is_empty() {
        return Ok(base.clone());
    }
    let (dim, index, either) = (axis as isize, indices(index, base.shape()[axis])?, base.bounds.union(entries.bounds));
    let Some(reduction) = reduction else {
        let replaced = match entries.number {
            // Where all entries are equal, it does not matter which is the last.
            Some(number) => {
                let ones = Tensor::ones(index.shape(), DType::I32, base.device())?;
                let counts = Tensor::zeros(base.shape(), DType::I32, base.device())?.scatter_add(dim, &index, &ones)?;
                counts.gt(0)?.select(&Value::full(&[], number, base.dtype)?, base)?
            }
            None => base.scatter(dim, &index, entries)?,
        };
        return Ok(Value::new(replaced, base.dtype).within(either));
    };
    let bounds = match reduction {
        ScatterReduction::Max | ScatterReduction::Min => either,
        ScatterReduction::Product => Bounds::UNKNOWN,
        _ => either.union(either.plus(entries.bounds.summed(index.shape()[axis]))),
    };
    let reduce = |[base, entries]: [Tensor; 2]| base.scatter_reduce(dim, &index, &entries, reduction, includes_base);
    Value::arithmetic([base, entries], base.dtype, bounds, reduce)
}
