//! Sorting, a line at a time.

use bytemuck::Pod;
use pulp::Arch;
use singlet_ir::composite::Sort;
use singlet_ir::{DType, Result, View, host_vec};

use super::{Blocks, Loop};
use crate::simd::vectorized;
use crate::threads;

pub fn claim(Sort { count, descending }: Sort, x: &View) -> Loop {
    let lines = Blocks::new(&x.layout, x.rank() - 1);
    let flipped = -i32::from(descending);
    let entry = |key: i32, position: u32| i64::from(key) << 32 | i64::from(position);
    match x.dtype() {
        DType::F32 => sorting(lines, count, move |x: f32| key_of_f32(x) ^ flipped, entry),
        DType::F64 => {
            let key = move |x: f64| {
                let size = x.abs().to_bits().cast_signed();
                let key = if x.is_nan() { i64::MAX } else { size * if x < 0.0 { -1 } else { 1 } };
                key ^ i64::from(flipped)
            };
            sorting(lines, count, key, |key, position| i128::from(key) << 32 | i128::from(position))
        }
        _ => sorting(lines, count, move |x: i32| x ^ flipped, entry),
    }
}

/// An integer that orders as `x` does. -0 equals 0, and NaN comes last.
#[inline(always)]
pub fn key_of_f32(x: f32) -> i32 {
    let (size, sign) = (x.abs().to_bits().cast_signed(), x.to_bits().cast_signed() >> 31);
    if x.is_nan() { i32::MAX } else { (size ^ sign) - sign }
}

/// An `entry` orders as its `key` does, and has the position in its low 32 bits, which makes the sort stable.
fn sorting<T: Pod, K: Ord + Copy, E: Ord + Copy + Into<i128>>(
    lines: Blocks,
    count: usize,
    key: impl Fn(T) -> K + Copy + Send + Sync + 'static,
    entry: impl Fn(K, u32) -> E + Copy + Send + Sync + 'static,
) -> Loop {
    let cycles = lines.count as f32 * (4.0 * lines.len as f32 + 30.0 * count as f32);
    Box::new(move |mut arrays| {
        let outputs = lines.cut::<i32>(arrays.outputs.remove(0), count);
        threads::for_each(outputs.enumerate(), cycles, |(index, positions)| {
            let line = lines.get::<T>(arrays.inputs[0], index)?;
            let first = least(arrays.arch, &line, count, key, entry)?;
            positions.iter_mut().zip(first).for_each(|(position, entry)| *position = entry.into() as i32);
            Ok(())
        })
    })
}

/// The entries of the `count` least elements of a line, in order.
fn least<T: Pod, K: Ord + Copy, E: Ord + Copy + Into<i128>>(
    arch: Arch,
    line: &[T],
    count: usize,
    key: impl Fn(T) -> K,
    entry: impl Fn(K, u32) -> E,
) -> Result<Vec<E>> {
    const CHUNK: usize = u32::BITS as usize;
    let (head, rest) = line.split_at(line.len().min(2 * count + CHUNK + line.len().saturating_sub(2 * count) % CHUNK));
    let mut candidates = host_vec(head.len() + CHUNK)?;
    candidates.extend(head.iter().zip(0..).map(|(&x, position)| entry(key(x), position)));
    // It returns the key that a later element has to beat.
    let drop_the_worse = |candidates: &mut Vec<E>| {
        let worst = *candidates.select_nth_unstable(count - 1).1;
        candidates.truncate(count);
        key(line[worst.into() as u32 as usize])
    };
    if count < line.len() {
        let mut bound = drop_the_worse(&mut candidates);
        vectorized!(arch, {
            for (chunk, start) in rest.as_chunks::<CHUNK>().0.iter().zip((head.len() as u32..).step_by(CHUNK)) {
                // A bit for each element that beats it. They are compared as vectors, and most chunks have none.
                let mut better = 0_u32;
                for (lane, &x) in chunk.iter().enumerate() {
                    better |= u32::from(key(x) < bound) << lane;
                }
                while better != 0 {
                    let lane = better.trailing_zeros();
                    candidates.push(entry(key(chunk[lane as usize]), start + lane));
                    better &= better - 1;
                }
                if candidates.len() >= head.len() {
                    bound = drop_the_worse(&mut candidates);
                }
            }
        });
        drop_the_worse(&mut candidates);
    }
    candidates.sort_unstable();
    Ok(candidates)
}
