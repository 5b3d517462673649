//! Max pooling, a plane at a time. With the channels last, the definition's vectors lie across planes and do better.

use std::hint::select_unpredictable;

use singlet_ir::composite::{Pool, Pooling, Windows};
use singlet_ir::{DType, View, host_vec};

use super::{Blocks, Loop};
use crate::simd::vectorized;
use crate::threads;

fn windows_of(pool: Pool, dtype: DType) -> Option<[Windows; 2]> {
    let [Pooling::Max(down), Pooling::Max(across)] = pool.along else { return None };
    (dtype == DType::F32 && !pool.is_channels_last).then_some([down, across])
}

pub fn claim(pool: Pool, x: &View) -> Option<Loop> {
    let ([down, across], [height, width]) = (windows_of(pool, x.dtype())?, pool.size);
    let (planes, count) = (Blocks::new(&x.layout, 2), across.count);
    let cycles = (planes.count * height * count * across.taps) as f32 * 2.0;
    Some(Box::new(move |mut arrays| {
        let maxima = planes.cut::<f32>(arrays.outputs.remove(0), down.count * count);
        let columns = planes.cut::<i32>(arrays.outputs.remove(0), height * count);
        let rows = planes.cut::<i32>(arrays.outputs.remove(0), down.count * count);
        threads::for_each(maxima.zip(columns).zip(rows).enumerate(), cycles, |(index, ((maxima, columns), rows))| {
            let plane = planes.get::<f32>(arrays.inputs[0], index)?;
            let mut narrowed = host_vec(height * count)?;
            narrowed.resize(height * count, 0.0);
            vectorized!(arrays.arch, {
                let results = narrowed.chunks_exact_mut(count).zip(columns.chunks_exact_mut(count));
                for (row, (maxima, winners)) in plane.chunks_exact(width).zip(results) {
                    pool_across(row, across, maxima, winners);
                }
                let results = maxima.chunks_exact_mut(count).zip(rows.chunks_exact_mut(count));
                for (window, (maxima, winners)) in results.enumerate() {
                    pool_down(&narrowed, down, window, maxima, winners);
                }
            });
            Ok(())
        })
    }))
}

/// What a window's winner is until one of its taps lies inside the array.
const NO_WINNER: i32 = i32::MAX;

/// The first of several maxima stays, but a NaN gives way to a later one.
#[inline(always)]
fn challenge(maximum: &mut f32, winner: &mut i32, value: f32, position: usize) {
    let wins = (value > *maximum) | value.is_nan() | (*winner == NO_WINNER);
    *maximum = select_unpredictable(wins, value, *maximum);
    *winner = select_unpredictable(wins, position as i32, *winner);
}

#[inline(always)]
fn pool_across(row: &[f32], windows: Windows, maxima: &mut [f32], winners: &mut [i32]) {
    let (padding, stride) = (windows.start.unsigned_abs(), windows.stride);
    maxima.fill(f32::NEG_INFINITY);
    winners.fill(NO_WINNER);
    for tap in (0..windows.taps).map(|tap| tap * windows.dilation) {
        // The windows for which this tap lies inside the row.
        let first = padding.saturating_sub(tap).div_ceil(stride);
        let end = (row.len() + padding).saturating_sub(tap).div_ceil(stride).min(windows.count);
        for window in first..end {
            let position = window * stride + tap;
            challenge(&mut maxima[window], &mut winners[window], row[position - padding], position);
        }
    }
}

#[inline(always)]
fn pool_down(plane: &[f32], windows: Windows, window: usize, maxima: &mut [f32], winners: &mut [i32]) {
    let width = maxima.len();
    maxima.fill(f32::NEG_INFINITY);
    winners.fill(NO_WINNER);
    for position in (0..windows.taps).map(|tap| window * windows.stride + tap * windows.dilation) {
        let inside = position.checked_add_signed(windows.start);
        let Some(row) = inside.and_then(|row| plane.get(row * width..(row + 1) * width)) else { continue };
        for column in 0..width {
            challenge(&mut maxima[column], &mut winners[column], row[column], position);
        }
    }
}

pub fn claim_gradient(pool: Pool, inputs: &[&View]) -> Option<Loop> {
    let ([down, across], [height, width]) = (windows_of(pool, inputs[0].dtype())?, pool.size);
    let planes = [0, 1, 2].map(|at| Blocks::new(&inputs[at].layout, 2));
    let cycles = (planes[0].count * (planes[0].len * 6 + height * width / 4)) as f32;
    let inside = |winner: i32, along: Windows, size: usize| {
        usize::try_from(winner as isize + along.start).ok().filter(|&position| position < size)
    };
    Some(Box::new(move |mut arrays| {
        let outputs = planes[0].cut::<f32>(arrays.outputs.remove(0), height * width);
        threads::for_each(outputs.enumerate(), cycles, |(index, to_x)| {
            let g = planes[0].get::<f32>(arrays.inputs[0], index)?;
            let (columns, rows) = (planes[1].get(arrays.inputs[1], index)?, planes[2].get(arrays.inputs[2], index)?);
            to_x.fill(0.0);
            for (g, rows) in g.chunks_exact(across.count).zip(rows.chunks_exact(across.count)) {
                for (window, (g, &row)) in g.iter().zip(rows).enumerate() {
                    if let Some(row) = inside(row, down, height)
                        && let Some(column) = inside(columns[row * across.count + window], across, width)
                    {
                        to_x[row * width + column] += g;
                    }
                }
            }
            Ok(())
        })
    }))
}
