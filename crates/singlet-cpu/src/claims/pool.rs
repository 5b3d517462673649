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
                    pool_line(across.taps, maxima, winners, |tap, window| {
                        let position = window * across.stride + tap * across.dilation;
                        (row.get(position.wrapping_add_signed(across.start)), position)
                    });
                }
                let results = maxima.chunks_exact_mut(count).zip(rows.chunks_exact_mut(count));
                for (window, (maxima, winners)) in results.enumerate() {
                    pool_line(down.taps, maxima, winners, |tap, column| {
                        let position = window * down.stride + tap * down.dilation;
                        let row = position.checked_add_signed(down.start).filter(|&row| row < height);
                        (row.map(|row| &narrowed[row * count + column]), position)
                    });
                }
            });
            Ok(())
        })
    }))
}

/// What a window's winner is until one of its taps lies inside the array.
const NO_WINNER: i32 = i32::MAX;

/// Pools a line of windows. `tap_of(tap, window)` gives that element unless it is padding, and its position.
#[inline(always)]
fn pool_line<'a>(
    taps: usize,
    maxima: &mut [f32],
    winners: &mut [i32],
    tap_of: impl Fn(usize, usize) -> (Option<&'a f32>, usize),
) {
    match maxima.len() {
        8.. => pool_vectors::<8>(taps, maxima, winners, tap_of),
        _ => pool_vectors::<1>(taps, maxima, winners, tap_of),
    }
}

/// The same, `N` windows at a time. The last vector overlaps the one before it, so there is no slow tail.
#[inline(always)]
fn pool_vectors<'a, const N: usize>(
    taps: usize,
    maxima: &mut [f32],
    winners: &mut [i32],
    tap_of: impl Fn(usize, usize) -> (Option<&'a f32>, usize),
) {
    for vector in 0..maxima.len().div_ceil(N) {
        let start = (vector * N).min(maxima.len() - N);
        // As bits, since a choice between floats is compiled to a branch, which no predictor gets right here.
        let (mut best, mut best_at) = ([f32::NEG_INFINITY.to_bits(); N], [NO_WINNER; N]);
        for tap in 0..taps {
            let (mut values, mut positions) = ([f32::NEG_INFINITY; N], [NO_WINNER; N]);
            for lane in 0..N {
                if let (Some(&value), position) = tap_of(tap, start + lane) {
                    (values[lane], positions[lane]) = (value, position as i32);
                }
            }
            for lane in 0..N {
                // The first of several maxima stays, but a NaN gives way to a later one.
                let value = values[lane];
                let wins = (value > f32::from_bits(best[lane])) | value.is_nan() | (best_at[lane] == NO_WINNER);
                best[lane] = select_unpredictable(wins, value.to_bits(), best[lane]);
                best_at[lane] = select_unpredictable(wins, positions[lane], best_at[lane]);
            }
        }
        maxima[start..][..N].copy_from_slice(&best.map(f32::from_bits));
        winners[start..][..N].copy_from_slice(&best_at);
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
