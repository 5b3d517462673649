//! Interpolation, and padding with a tensor's own elements. Each works on one axis after another, by a table of taps.

use singlet::Interpolation;
use singlet::untracked::{Taps, interpolation_taps, padding_taps};

use super::shape::image_order;
use super::{Single, Table};
use crate::call::Call;
use crate::error::{Result, require};
use crate::value::Value;

pub const SINGLE: Table<Single> = &[
    ("upsample_nearest1d upsample_nearest2d upsample_nearest3d", |call| interpolate(call, Interpolation::Nearest)),
    ("upsample_nearest1d_backward upsample_nearest2d_backward", |call| interpolate(call, Interpolation::Nearest)),
    ("upsample_nearest3d_backward", |call| interpolate(call, Interpolation::Nearest)),
    ("_upsample_nearest_exact1d _upsample_nearest_exact1d_backward", |call| {
        interpolate(call, Interpolation::NearestExact)
    }),
    ("_upsample_nearest_exact2d _upsample_nearest_exact2d_backward", |call| {
        interpolate(call, Interpolation::NearestExact)
    }),
    ("_upsample_nearest_exact3d _upsample_nearest_exact3d_backward", |call| {
        interpolate(call, Interpolation::NearestExact)
    }),
    ("upsample_linear1d upsample_linear1d_backward", |call| interpolate(call, Interpolation::Linear)),
    ("upsample_bilinear2d upsample_bilinear2d_backward", |call| interpolate(call, Interpolation::Linear)),
    ("upsample_trilinear3d upsample_trilinear3d_backward", |call| interpolate(call, Interpolation::Linear)),
    ("upsample_bicubic2d upsample_bicubic2d_backward", |call| interpolate(call, Interpolation::Cubic)),
    ("_upsample_bilinear2d_aa _upsample_bilinear2d_aa_backward", |call| {
        interpolate(call, Interpolation::AntialiasedLinear)
    }),
    ("_upsample_bicubic2d_aa _upsample_bicubic2d_aa_backward", |call| {
        interpolate(call, Interpolation::AntialiasedCubic)
    }),
    ("reflection_pad1d reflection_pad2d reflection_pad3d", |call| pad(call, true)),
    ("reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward", |call| pad(call, true)),
    ("replication_pad1d replication_pad2d replication_pad3d", |call| pad(call, false)),
    ("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward", |call| pad(call, false)),
];

pub fn is_backward(call: &Call) -> bool {
    call.has("grad_output")
}

/// Applies one table to each of the last axes of the first argument. A backward op applies their transposes.
pub fn resample(call: &Call, tables: Vec<Taps>) -> Result<Value> {
    let x = call.value(0)?;
    let tables: Vec<_> = if is_backward(call) { tables.iter().map(Taps::transposed).collect() } else { tables };
    Ok(x.rearranged(Taps::apply_all(&tables, &x)?).ordered(image_order(&x)))
}

/// Fails unless a result of these sizes could exist, before a table is made for each.
pub fn require_moderate(sizes: &[usize]) -> Result<()> {
    require(
        sizes
            .iter()
            .try_fold(1_i32, |len, &size| len.checked_mul(i32::try_from(size).ok()?))
            .is_some_and(|len| len > 0),
    )
}

fn interpolate(call: &Call, mode: Interpolation) -> Result<Value> {
    let outputs = call.sizes("output_size")?;
    let shape = if is_backward(call) { call.sizes("input_size")? } else { call.shape_of(0)? };
    require(shape.len() == outputs.len() + 2 && !shape[1..].contains(&0))?;
    require_moderate(&outputs)?;
    let names =
        if outputs.len() == 1 { &["scales"][..] } else { &["scales_d", "scales_h", "scales_w"][3 - outputs.len()..] };
    let tables = shape[2..].iter().zip(&outputs).zip(names).map(|((&inputs, &outputs), &name)| {
        let scale = Some(call.float_or(name, 0.0)?).filter(|&scale| scale > 0.0);
        Ok(interpolation_taps(mode, inputs, outputs, scale, call.flag("align_corners")?))
    });
    resample(call, tables.collect::<Result<_>>()?)
}

fn pad(call: &Call, reflects: bool) -> Result<Value> {
    let (x, amounts) = (call.value("self")?, call.ints("padding")?);
    require(matches!(x.rank().checked_sub(amounts.len() / 2), Some(1 | 2)) && !x.shape()[1..].contains(&0))?;
    resample(call, padding_taps(&x, &amounts, reflects)?)
}
