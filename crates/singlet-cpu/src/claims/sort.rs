//! Sorting, a line at a time.

use bytemuck::Pod;
use singlet_ir::composite::Sort;
use singlet_ir::{DType, Result, View, host_vec};

use super::{Blocks, Loop};
use crate::threads;

pub fn claim(Sort { count, descending }: Sort, x: &View) -> Loop {
    let lines = Blocks::new(&x.layout, x.rank() - 1);
    let flipped = -i32::from(descending);
    let entry = move |key: i32, position: u32| i64::from(key ^ flipped) << 32 | i64::from(position);
    match x.dtype() {
        DType::F32 => sorting(lines, count, move |x: f32, position| entry(key_of_f32(x), position)),
        DType::F64 => sorting(lines, count, move |x: f64, position| {
            let size = x.abs().to_bits().cast_signed();
            let key = if x.is_nan() { i64::MAX } else { size * if x < 0.0 { -1 } else { 1 } };
            i128::from(key ^ i64::from(flipped)) << 32 | i128::from(position)
        }),
        _ => sorting(lines, count, entry),
    }
}

/// An integer that orders as `x` does. -0 equals 0, and NaN comes last.
#[inline(always)]
pub fn key_of_f32(x: f32) -> i32 {
    let (size, sign) = (x.abs().to_bits().cast_signed(), x.to_bits().cast_signed() >> 31);
    if x.is_nan() { i32::MAX } else { (size ^ sign) - sign }
}

/// `entry` orders an element by its value, and has its position in the low 32 bits, which makes the sort stable.
fn sorting<T: Pod, E: Ord + Copy + Into<i128>>(
    lines: Blocks,
    count: usize,
    entry: impl Fn(T, u32) -> E + Send + Sync + 'static,
) -> Loop {
    let cycles = lines.count as f32 * (4.0 * lines.len as f32 + 30.0 * count as f32);
    Box::new(move |mut arrays| {
        let outputs = lines.cut::<i32>(arrays.outputs.remove(0), count);
        threads::for_each(outputs.enumerate(), cycles, |(index, positions)| {
            let line = lines.get::<T>(arrays.inputs[0], index)?;
            let first = least(line.iter().zip(0..).map(|(&x, position)| entry(x, position)), line.len(), count)?;
            positions.iter_mut().zip(first).for_each(|(position, entry)| *position = entry.into() as i32);
            Ok(())
        })
    })
}

/// The `count` least of `len` entries, in order.
fn least<E: Ord + Copy>(mut entries: impl Iterator<Item = E>, len: usize, count: usize) -> Result<Vec<E>> {
    let room = len.min(2 * count + 32);
    let mut candidates = host_vec(room)?;
    candidates.extend(entries.by_ref().take(room));
    // Whenever the candidates fill their room the worse are dropped, and from then on most entries fail one comparison.
    while candidates.len() > count {
        let bound = *candidates.select_nth_unstable(count - 1).1;
        candidates.truncate(count);
        candidates.extend(entries.by_ref().filter(|&entry| entry < bound).take(room - count));
    }
    candidates.sort_unstable();
    Ok(candidates)
}
