//! Sums that one kernel should not do alone, written as several shorter ones.
//!
//! Each function takes a primitive's operands, and gives `None` if the primitive can stay as it is on the target. The
//! planner asks again about the stages, until all can.

use crate::{DType, Dims, MatrixAxes, Pointwise, Reduction, Target, View};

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
/// Scaling a factor takes two passes over it, which tensor cores repay only if each element is used this often,
const MIN_RESCALED_SIDE: usize = 256;
/// and only in a product that takes longer than the dispatches of those passes.
const MIN_RESCALED_MULTIPLY_ADDS: usize = 1 << 29;
/// Summing a scatter multiplies its work by the number of its choices.
const MAX_SUMMED_CHOICES: usize = 64;
const MIN_SUMMED_ENTRIES: usize = 1 << 12;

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

/// A matrix product. Its `inputs` are two factors and any masks, which all have its whole domain as their shape.
pub fn product(inputs: &[View], axes: MatrixAxes, target: &Target) -> Option<View> {
    let left = &inputs[0];
    let can_rescale = left.dtype() == DType::BF16 && target.multiplies_matrices_of(DType::BF16);
    if can_rescale && let Some(product) = product_in_f16(inputs, axes) {
        return Some(product);
    }
    let summed: Dims = (left.rank() - axes.depth..left.rank()).collect();
    let shape = &left.shape()[..summed[0]];
    let (outputs, depth) = (shape.iter().product::<usize>(), left.count(&summed));
    let &axis = summed.iter().find(|&&axis| left.shape()[axis] > 1)?;
    let size = left.shape()[axis];

    // Split-K: a deep product with too few outputs to keep the device busy becomes a batch of shallow ones.
    let wanted = (target.busy_outputs() / outputs).min(depth / MIN_PART_DEPTH);
    if let Some(parts) = (MIN_PARTS..=wanted).rev().find(|&parts| size.is_multiple_of(parts)) {
        let batched = inputs.iter().map(|input| {
            let between = (size / parts) as isize * input.layout.strides[axis];
            input.with_layout(input.layout.slice(axis, 0, size / parts, 1).insert_axis(0, parts, between))
        });
        return Some(View::sum_of_products(batched, axes).sum_to(shape));
    }
    if depth > MAX_DEPTH || inputs[..2].iter().any(|factor| outgrows_binding(factor, &summed, target)) {
        let [head, tail] = [0..size / 2, size / 2..size]
            .map(|half| View::sum_of_products(inputs.iter().map(|input| input.sliced(axis, half.clone())), axes));
        return Some(head + tail);
    }
    None
}

/// A large product of plain bf16 matrices as one of f16, which is all that cooperative matrices take.
///
/// A power of two brings each factor's largest finite element to between 2^14 and 2^15. Every element down to 2^-31 of that
/// one then keeps all its bits, and a smaller one is off by at most 2^-39 of it.
fn product_in_f16(inputs: &[View], axes: MatrixAxes) -> Option<View> {
    let [left, right] = inputs else { return None };
    let [batches, sides @ ..] = axes.sizes(left.shape());
    let is_large = sides.iter().all(|&side| side >= MIN_RESCALED_SIDE)
        && batches * sides.iter().product::<usize>() >= MIN_RESCALED_MULTIPLY_ADDS;
    // A convolution's windows overlap, and would be written out.
    let [left_elements, right_elements] = [left, right].map(View::without_repeats);
    if !is_large || [&left_elements, &right_elements].iter().any(|all| all.layout.len() > all.layout.span().len()) {
        return None;
    }
    let [(left_scaled, left_scale), (right_scaled, right_scale)] = [left_elements, right_elements].map(|elements| {
        let (wide, every_axis) = (elements.cast(DType::F32), Dims::from_iter(0..elements.rank()));
        let sizes = View::map(Pointwise::Abs, &[&wide], DType::F32);
        let largest = sizes.lt(f64::INFINITY).select(&sizes, 0.0).amax(&every_axis).reshaped(&[]);
        let scale = power_of_two_for(&largest);
        ((wide * &scale).cast(DType::F16).broadcast(left.shape()), scale)
    });
    Some(View::sum_of_products([left_scaled, right_scaled], axes) / left_scale / right_scale)
}

/// The power of two, up to 2^126, that brings `largest` to at least 2^14 and below 2^15.
fn power_of_two_for(largest: &View) -> View {
    // A binary search for the exponent, in which each step is exact. The floor keeps it from overflowing.
    let (largest, mut scale) = (largest.maximum(0.5_f64.powi(112)), View::constant(0.5_f64.powi(114), DType::F32));
    for step in [64, 64, 64, 32, 16, 8, 4, 2, 1] {
        let larger = &scale * 2_f64.powi(step);
        scale = (&largest * &larger).lt(2_f64.powi(15)).select(larger, &scale);
    }
    scale
}

/// A scatter over `[lines.., entries, choices]`, as the whole of the array that it adds to.
///
/// A GPU's scatter walks a line's entries in turn. With many entries and few choices, as in the gradient of T5's position
/// bias, it is far quicker to sum for each choice the entries that name it.
pub fn scatter([base, index, values]: &[View; 3], target: &Target) -> Option<View> {
    let (entries, choices) = (base.rank() - 2, base.rank() - 1);
    let is_crowded = base.shape()[choices] <= MAX_SUMMED_CHOICES && base.shape()[entries] >= MIN_SUMMED_ENTRIES;
    let can_be_summed = base.dtype() != DType::Bool && i32::try_from(base.layout.len()).is_ok();
    if !(target.is_hardware() && is_crowded && can_be_summed) {
        return None;
    }
    // The copies fuse with the sum, and give it the entries as its rows.
    let [base, index, values] = [base, index, values].map(View::transposed);
    let (choices, entries) = (entries, choices);
    let sums = index.copied().eq(index.positions(choices)).select(values.copied(), 0.0).sum(&[entries]);
    let before = base.sliced(entries, 0..1);
    Some(View::flat(base.node.clone()).overwrite_each(&[(before.layout.clone(), &(&before + sums))]))
}

/// Whether the elements along `axes` lie further apart than one kernel can comfortably bind.
fn outgrows_binding(view: &View, axes: &[usize], target: &Target) -> bool {
    view.layout.permute(axes).span().len() * view.dtype().bytes().max(4) > target.limits.binding_bytes / 2
}
