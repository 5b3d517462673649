//! The loops between a tile and its rows: reducing each row to a value, and spreading a value over each row.

use std::hint::select_unpredictable;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use singlet_ir::{Arithmetic, Reduction};

use crate::math::{maximum, minimum};
use crate::simd::{Function, function};
use crate::tiling::Direction;

/// The elements handled at once. It is the same for every instruction set, and so is the order of a sum.
const LANES: usize = 16;

/// Any `LANES` consecutive elements of this are a mask of the first few lanes.
const ONES_THEN_ZEROS: [[u32; LANES]; 2] = [[1; LANES], [0; LANES]];

/// A reduction, as loops over running totals with one element for each row.
pub struct Reducer {
    /// The type of the totals. Floats are totalled in f64, so that the error of a sum does not grow with its length.
    pub total: Arithmetic,
    /// Sets the totals to those of empty rows.
    pub reset: Function,
    /// Takes a tile into the totals.
    pub accumulate: Function,
}

impl Reducer {
    pub fn new(reduction: Reduction, arithmetic: Arithmetic, direction: Direction) -> Self {
        macro_rules! reducer {
            ($T:ty => $Total:ty, $identity:expr, $combine:expr) => {
                Self {
                    total: if arithmetic == Arithmetic::I32 { Arithmetic::I32 } else { Arithmetic::F64 },
                    reset: function!(|totals, _| cast_slice_mut(totals).fill(<$Total>::from($identity))),
                    accumulate: match direction {
                        Direction::Along => function!(|totals, [tile, ..]| {
                            reduce_along::<$T, $Total>(totals, tile, $identity, $combine, $combine)
                        }),
                        Direction::Across => {
                            function!(|totals, [tile, ..]| reduce_across::<$T, $Total>(totals, tile, $combine))
                        }
                    },
                }
            };
        }
        match (arithmetic, reduction) {
            (Arithmetic::F32, Reduction::Sum) => reducer!(f32 => f64, 0.0_f32, |a, b| a + b),
            (Arithmetic::F32, Reduction::Max) => reducer!(f32 => f64, f32::NEG_INFINITY, maximum),
            (Arithmetic::F32, Reduction::Min) => reducer!(f32 => f64, f32::INFINITY, minimum),
            (Arithmetic::F64, Reduction::Sum) => reducer!(f64 => f64, 0.0_f64, |a, b| a + b),
            (Arithmetic::F64, Reduction::Max) => reducer!(f64 => f64, f64::NEG_INFINITY, maximum),
            (Arithmetic::F64, Reduction::Min) => reducer!(f64 => f64, f64::INFINITY, minimum),
            (Arithmetic::I32, Reduction::Sum) => reducer!(i32 => i32, 0_i32, i32::wrapping_add),
            (Arithmetic::I32, Reduction::Max) => reducer!(i32 => i32, i32::MIN, maximum),
            (Arithmetic::I32, Reduction::Min) => reducer!(i32 => i32, i32::MAX, minimum),
        }
    }
}

#[inline(always)]
fn reduce_across<T: Pod, Total: Pod + From<T>>(totals: &mut [u8], tile: &[u8], merge: impl Fn(Total, Total) -> Total) {
    let totals = cast_slice_mut::<_, Total>(totals);
    for line in cast_slice::<_, T>(tile).chunks_exact(totals.len()) {
        for (total, &value) in totals.iter_mut().zip(line) {
            *total = merge(*total, value.into());
        }
    }
}

#[inline(always)]
fn reduce_along<T: Pod, Total: Pod + From<T>>(
    totals: &mut [u8],
    tile: &[u8],
    identity: T,
    combine: impl Fn(T, T) -> T + Copy,
    merge: impl Fn(Total, Total) -> Total,
) {
    let (totals, tile) = (cast_slice_mut::<_, Total>(totals), cast_slice::<_, T>(tile));
    let len = tile.len() / totals.len();
    let (whole, rest) = (len / LANES * LANES, len % LANES);
    let is_in_row = &ONES_THEN_ZEROS.as_flattened()[LANES - rest..][..LANES];

    // Each row becomes one vector. Adding up a vector's lanes is slow, but costs little more for many vectors at once.
    let mut vectors = [[identity; LANES]; LANES];
    for (totals, tile) in totals.chunks_mut(LANES).zip((0..).step_by(LANES * len).map(|start| &tile[start..])) {
        for (row, vector) in vectors[..totals.len()].iter_mut().enumerate() {
            let (body, tail) = tile[row * len..].split_at(whole);
            let mut lanes = [identity; LANES];
            // A row's tail is read as a whole vector too, without the lanes that belong to the next row.
            if let Some(chunk) = tail.first_chunk::<LANES>() {
                for lane in 0..LANES {
                    lanes[lane] = select_unpredictable(is_in_row[lane] != 0, chunk[lane], identity);
                }
            } else {
                vector.fill(identity);
                vector[..rest].copy_from_slice(&tail[..rest]);
                lanes = *vector;
            }
            for next in body.as_chunks::<LANES>().0 {
                for lane in 0..LANES {
                    lanes[lane] = combine(lanes[lane], next[lane]);
                }
            }
            *vector = lanes;
        }
        let mut halves = [identity; LANES * LANES / 2];
        let (from, to) = (vectors.as_flattened_mut(), &mut halves[..]);
        let rows = totals.len().next_multiple_of(LANES);
        combine_pairs(from, &mut to[..8 * rows], combine);
        combine_pairs(to, &mut from[..4 * rows], combine);
        combine_pairs(from, &mut to[..2 * rows], combine);
        combine_pairs(to, &mut from[..rows], combine);
        for (total, &value) in totals.iter_mut().zip(&*from) {
            *total = merge(*total, value.into());
        }
    }
}

#[inline(always)]
fn combine_pairs<T: Copy>(from: &[T], to: &mut [T], combine: impl Fn(T, T) -> T) {
    for (result, pair) in to.iter_mut().zip(from.as_chunks::<2>().0) {
        *result = combine(pair[0], pair[1]);
    }
}

/// The loop that fills a tile with its rows' values. A single value fills any register.
pub fn spread(arithmetic: Arithmetic, direction: Direction) -> Function {
    match (direction, arithmetic) {
        (Direction::Along, Arithmetic::F64) => function!(|tile, [values, ..]| spread_along::<u64>(tile, values)),
        (Direction::Along, _) => function!(|tile, [values, ..]| spread_along::<u32>(tile, values)),
        (Direction::Across, _) => {
            |_, tile, [values, ..]| tile.chunks_exact_mut(values.len()).for_each(|line| line.copy_from_slice(values))
        }
    }
}

#[inline(always)]
fn spread_along<T: Pod>(tile: &mut [u8], values: &[u8]) {
    let (tile, values) = (cast_slice_mut::<_, T>(tile), cast_slice::<_, T>(values));
    let len = tile.len() / values.len();
    for (row, &value) in values.iter().enumerate() {
        let from_row = &mut tile[row * len..];
        // Whole vectors, of which the last spills into rows that are written later.
        match from_row.get_mut(..len.next_multiple_of(LANES)) {
            Some(padded) if len <= 4 * LANES => {
                for vector in padded.as_chunks_mut().0.iter_mut().take(4) {
                    *vector = [value; LANES];
                }
            }
            _ => from_row[..len].fill(value),
        }
    }
}
