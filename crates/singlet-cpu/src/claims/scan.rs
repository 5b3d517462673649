//! Running sums. Those of f32 are kept in f64.

use bytemuck::Pod;
use singlet_ir::composite::Scan;
use singlet_ir::{DType, View, host_vec};

use super::{Blocks, Loop};
use crate::threads;

pub fn claim(Scan { axis, is_reversed }: Scan, x: &View) -> Loop {
    let order = x.layout.memory_order();
    let place = order.iter().position(|&other| other == axis).expect("an order has every axis");
    let blocks = Blocks::new(&x.layout.permute(&order), place);
    let width = blocks.len / x.shape()[axis];
    match x.dtype() {
        DType::F32 => summing(blocks, width, is_reversed, |sum: f64, x: f32| sum + f64::from(x), |sum| sum as f32),
        DType::F64 => summing(blocks, width, is_reversed, |sum: f64, x: f64| sum + x, |sum| sum),
        _ => summing(blocks, width, is_reversed, i32::wrapping_add, |sum| sum),
    }
}

/// A block has rows of `width` elements, and is summed down its columns.
fn summing<T: Pod + Send, S: Copy + Default>(
    blocks: Blocks,
    width: usize,
    is_reversed: bool,
    add: impl Fn(S, T) -> S + Send + Sync + 'static,
    narrow: impl Fn(S) -> T + Send + Sync + 'static,
) -> Loop {
    Box::new(move |mut arrays| {
        let outputs = blocks.cut::<T>(arrays.outputs.remove(0), blocks.len);
        let step = |sum: &mut S, (&x, result): (&T, &mut T)| {
            *sum = add(*sum, x);
            *result = narrow(*sum);
        };
        threads::for_each(outputs.enumerate(), 4.0 * (blocks.count * blocks.len) as f32, |(index, output)| {
            let input = blocks.get::<T>(arrays.inputs[0], index)?;
            if width == 1 {
                let mut sum = S::default();
                in_turn(input.iter().zip(output), is_reversed, |pair| step(&mut sum, pair));
                return Ok(());
            }
            let mut sums = host_vec(width)?;
            sums.resize(width, S::default());
            in_turn(input.chunks_exact(width).zip(output.chunks_exact_mut(width)), is_reversed, |(row, results)| {
                sums.iter_mut().zip(row.iter().zip(results)).for_each(|(sum, pair)| step(sum, pair));
            });
            Ok(())
        })
    })
}

fn in_turn<I: DoubleEndedIterator>(items: I, is_reversed: bool, visit: impl FnMut(I::Item)) {
    if is_reversed { items.rev().for_each(visit) } else { items.for_each(visit) }
}
