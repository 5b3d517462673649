//! Sums that one kernel should not do alone, written as several shorter ones.
//!
//! Each function takes a primitive's operands, and gives `None` if the primitive can stay as it is on the target. The
//! planner asks again about the stages, until all can.

use crate::{Dims, MatrixAxes, Reduction, Target, View};

/// The most elements that one kernel combines into one. Longer sums go in stages, which keeps them accurate, gives a
/// device more to do in parallel, and stays under the cap that some drivers put on loops.
const MAX_ROW: usize = 1 << 16;
/// The same for the number of lines in a row of several axes, and the most that one stage takes of a long row.
const MAX_STAGE: usize = 1 << 11;
/// The same for a matrix product.
const MAX_DEPTH: usize = 1 << 15;
/// A product is cut along its depth into no fewer parts than this, or adding them up costs more than it gains.
const MIN_PARTS: usize = 4;
/// Each part keeps this depth, beside which storing and loading its result is cheap.
const MIN_PART_DEPTH: usize = 512;

/// A reduction over the last `axes` axes of `rows`. Those stay, with size 1.
pub fn reduction(rows: &View, reduction: Reduction, axes: usize, target: &Target) -> Option<View> {
    let reduced: Dims = (rows.rank() - axes..rows.rank()).collect();
    let is_long = rows.count(&reduced) > MAX_ROW || rows.count(&reduced[..axes - 1]) > MAX_STAGE;
    if !is_long && !outgrows_binding(rows, &reduced, target) {
        return None;
    }
    Some(match reduced[..] {
        [axis] => reduce_in_chunks(rows, reduction, axis, target),
        _ => rows.reduce(reduction, &reduced[1..]).reduce(reduction, &reduced[..1]),
    })
}

/// Reduces one axis as chunks and then their results. A view of the whole array, which fuses with what produced it, is
/// possible only if the chunks divide the axis; failing that, the axis is cut in two.
fn reduce_in_chunks(rows: &View, reduction: Reduction, axis: usize, target: &Target) -> View {
    let size = rows.shape()[axis];
    let fits = |&chunk: &usize| chunk < size && !outgrows_binding(&rows.sliced(axis, 0..chunk), &[axis], target);
    let longest = (1..=MAX_STAGE.ilog2()).rev().map(|power| 1 << power).find(fits).unwrap_or(1);
    if let Some(chunk) = (longest.div_ceil(8).max(2)..=longest).rev().find(|&chunk| size.is_multiple_of(chunk)) {
        let partial = rows.split_axis(axis, size / chunk).reduce(reduction, &[axis + 1]);
        return partial.without_axis(axis + 1).reduce(reduction, &[axis]);
    }
    let cut = if longest > 1 { size - size % longest } else { size / 2 };
    let [head, tail] = [0..cut, cut..size].map(|range| rows.sliced(axis, range).reduce(reduction, &[axis]));
    View::map(reduction.combiner(), &[&head, &tail], head.dtype())
}

/// A matrix product, whose factors have its whole domain as their shape.
pub fn product(left: &View, right: &View, axes: MatrixAxes, target: &Target) -> Option<View> {
    let summed: Dims = (left.rank() - axes.depth..left.rank()).collect();
    let shape = &left.shape()[..summed[0]];
    let (outputs, depth) = (shape.iter().product::<usize>(), left.count(&summed));
    let &axis = summed.iter().find(|&&axis| left.shape()[axis] > 1)?;
    let size = left.shape()[axis];

    // Split-K: a deep product with too few outputs to keep the device busy becomes a batch of shallow ones.
    let wanted = (target.busy_outputs() / outputs).min(depth / MIN_PART_DEPTH);
    if let Some(parts) = (MIN_PARTS..=wanted).rev().find(|&parts| size.is_multiple_of(parts)) {
        let [left, right] = [left, right].map(|factor| {
            let between = (size / parts) as isize * factor.layout.strides[axis];
            factor.with_layout(factor.layout.slice(axis, 0, size / parts, 1).insert_axis(0, parts, between))
        });
        return Some(View::sum_of_products(left, right, axes).sum_to(shape));
    }
    if depth > MAX_DEPTH || [left, right].iter().any(|factor| outgrows_binding(factor, &summed, target)) {
        let [head, tail] = [0..size / 2, size / 2..size]
            .map(|half| View::sum_of_products(left.sliced(axis, half.clone()), right.sliced(axis, half), axes));
        return Some(head + tail);
    }
    None
}

/// Whether the elements along `axes` lie further apart than one kernel can comfortably bind.
fn outgrows_binding(view: &View, axes: &[usize], target: &Target) -> bool {
    view.layout.permute(axes).span().len() * view.dtype().bytes().max(4) > target.limits.binding_bytes / 2
}
