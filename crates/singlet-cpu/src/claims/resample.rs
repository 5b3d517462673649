//! Weighted sums of a few rows, by a table.

use singlet_ir::composite::Resample;
use singlet_ir::{DType, View};

use super::{Blocks, Loop};
use crate::math::Float;
use crate::simd::vectorized;
use crate::threads;

pub fn claim(Resample { axis }: Resample, inputs: &[&View]) -> Loop {
    if inputs[0].dtype() == DType::F64 { resampling::<f64>(axis, inputs) } else { resampling::<f32>(axis, inputs) }
}

fn resampling<T: Float>(axis: usize, inputs: &[&View]) -> Loop {
    let (blocks, tables) = (Blocks::new(&inputs[0].layout, axis), [1, 2].map(|at| Blocks::new(&inputs[at].layout, 0)));
    let (rows, taps, width) = (inputs[1].shape()[0], inputs[1].shape()[1], blocks.len / inputs[0].shape()[axis]);
    let cycles = (blocks.count * rows * taps) as f32 * (2.0 + width as f32 / 4.0);
    Box::new(move |mut arrays| {
        let (positions, weights) =
            (tables[0].get::<i32>(arrays.inputs[1], 0)?, tables[1].get::<T>(arrays.inputs[2], 0)?);
        let table: Vec<(usize, T)> =
            positions.iter().zip(&*weights).map(|(&at, &weight)| (at as usize, weight)).collect();
        let outputs = blocks.cut::<T>(arrays.outputs.remove(0), rows * width);
        threads::for_each(outputs.enumerate(), cycles, |(index, output)| {
            let input = blocks.get::<T>(arrays.inputs[0], index)?;
            vectorized!(arrays.arch, {
                for (row, taps) in output.chunks_exact_mut(width).zip(table.chunks_exact(taps)) {
                    weighted_sum(row, &input, taps);
                }
            });
            Ok(())
        })
    })
}

/// Sets `row` to the sum of the rows of `input` that `taps` name, by their weights.
#[inline(always)]
fn weighted_sum<T: Float>(row: &mut [T], input: &[T], taps: &[(usize, T)]) {
    match row.len() {
        16.. => weighted_vectors::<T, 16>(row, input, taps),
        4.. => weighted_vectors::<T, 4>(row, input, taps),
        _ => weighted_vectors::<T, 1>(row, input, taps),
    }
}

/// The same, `N` elements at a time. The last vector overlaps the one before it, so there is no slow tail.
#[inline(always)]
fn weighted_vectors<T: Float, const N: usize>(row: &mut [T], input: &[T], taps: &[(usize, T)]) {
    let width = row.len();
    for vector in 0..width.div_ceil(N) {
        let (start, mut sums) = ((vector * N).min(width - N), [T::default(); N]);
        for &(position, weight) in taps {
            if weight != T::default() {
                let source = &input[position * width + start..][..N];
                for lane in 0..N {
                    sums[lane] = sums[lane] + weight * source[lane];
                }
            }
        }
        row[start..][..N].copy_from_slice(&sums);
    }
}
