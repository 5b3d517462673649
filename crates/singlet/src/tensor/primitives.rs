//! Records the primitives of `singlet-ir`. Operands have been checked by the op that calls, and results are untracked.

use singlet_ir::{Arithmetic, Dims, Layout, MatrixAxes, Node, Op, Pointwise, Reduction, State, View};

use super::{Checks, Known};
use crate::{DType, Tensor};

/// The most elements that one kernel combines into one. Longer sums go in stages, which keeps them accurate, gives a
/// device more to do in parallel, and stays under the cap that some drivers put on loops.
const MAX_ROW: usize = 1 << 16;
/// The same for the number of lines in a row of several axes, and the most that one stage takes of a long row.
const MAX_STAGE: usize = 1 << 11;
/// The same for a matrix product.
const MAX_DEPTH: usize = 1 << 15;
/// A product that is this deep, and has fewer outputs than a device needs to keep busy, is summed in parts side by side.
const SPLIT_DEPTH: usize = 1 << 11;
const BUSY_OUTPUTS: usize = 1 << 17;
/// The most parts that one update writes.
const MAX_PARTS: usize = 8;

/// The shape that two shapes broadcast to, if they do.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Dims> {
    if b.ends_with(a) {
        return Some(Dims::from_slice(b));
    }
    let rank = a.len().max(b.len());
    let size = |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
    let sizes = (0..rank).map(|axis| match (size(a, axis), size(b, axis)) {
        (1, size) | (size, 1) => Some(size),
        (a, b) => (a == b).then_some(a),
    });
    sizes.collect()
}

impl Tensor {
    fn record(op: Op, dtype: DType, len: usize, inputs: &[&Tensor], layout: Layout) -> Tensor {
        let views = inputs.iter().map(|input| input.view.clone()).collect();
        let node = Node::new(dtype, len, State::Pending { op, inputs: views, scalar: 0.0 });
        let device = inputs[0].device.clone();
        device.note_recorded(&node);
        let checks = Checks::of(inputs.iter().copied());
        let result = Tensor { view: View { node, layout }, device, checks, known: Known::Nothing, record: None };
        if let Some(nan_tracer) = result.device.nan_tracer() {
            // If it cannot be computed now, the next read says why.
            _ = nan_tracer.inspect(op, &result, inputs);
        }
        result
    }

    /// A new row-major array of `shape`. If there is nothing to compute it from, it is zero.
    fn computed(op: Op, dtype: DType, shape: &[usize], inputs: &[&Tensor]) -> Tensor {
        if inputs[0].is_empty() {
            return Tensor {
                checks: Checks::of(inputs.iter().copied()),
                ..inputs[0].constant(0.0, dtype).broadcast(shape)
            };
        }
        Tensor::record(op, dtype, shape.iter().product(), inputs, Layout::contiguous(shape))
    }

    /// Applies a function to arguments that broadcast. The result lies in memory as its largest argument does, and is
    /// itself broadcast along any axis on which they all are.
    pub(crate) fn map(function: Pointwise, arguments: &[&Tensor], dtype: DType) -> Tensor {
        // Most ops are on row-major tensors of one shape, and numbers. Small models spend their time here.
        let dense = Layout::contiguous(arguments[0].shape());
        let is_dense =
            |argument: &Tensor| argument.shape() == &dense.shape[..] && argument.strides() == &dense.strides[..];
        match *arguments {
            [x, number] if is_dense(x) && number.rank() == 0 => {
                Tensor::computed(Op::Map(function), dtype, x.shape(), &[x, &number.broadcast(x.shape())])
            }
            _ if arguments.iter().copied().all(is_dense) => {
                Tensor::computed(Op::Map(function), dtype, &dense.shape, arguments)
            }
            _ => Tensor::map_in_memory_order(function, arguments, dtype),
        }
    }

    fn map_in_memory_order(function: Pointwise, arguments: &[&Tensor], dtype: DType) -> Tensor {
        let shape =
            arguments.iter().try_fold(Dims::new(), |shape, argument| broadcast_shapes(&shape, argument.shape()));
        let shape = shape.expect("the op checked that its operands broadcast");
        let mut layouts: Vec<Layout> = arguments.iter().map(|argument| argument.layout().expand(&shape)).collect();
        for axis in 0..shape.len() {
            if layouts.iter().all(|layout| layout.is_broadcast(axis)) {
                layouts.iter_mut().for_each(|layout| layout.shape[axis] = 1);
            }
        }
        // Among equals the first wins, but a condition has no say against the values that it chooses from.
        let moving = |layout: &&Layout| layout.strides.iter().filter(|&&stride| stride != 0).count();
        let voters = layouts.iter().cycle().skip(usize::from(function == Pointwise::Select)).take(layouts.len());
        let order = voters.reduce(|best, next| if moving(&next) > moving(&best) { next } else { best });
        let order = order.expect("a function has arguments").memory_order();

        let inputs: Vec<Tensor> = arguments
            .iter()
            .zip(&layouts)
            .map(|(argument, layout)| argument.with_layout(layout.permute(&order)))
            .collect();
        let result = Tensor::computed(Op::Map(function), dtype, inputs[0].shape(), &inputs.iter().collect::<Vec<_>>());
        result.unpermuted(&order).broadcast(&shape)
    }

    /// The same elements in a new row-major array.
    pub(crate) fn copied(&self) -> Tensor {
        Tensor::computed(Op::Map(Pointwise::Cast), self.dtype(), self.shape(), &[self])
    }

    /// This tensor if it has a node all to itself, and otherwise a copy that does.
    fn dense(&self) -> Tensor {
        let len = self.view.node.len;
        if self.len() == len && self.layout().covers(len) {
            return self.detach();
        }
        let order = self.layout().memory_order();
        self.with_layout(self.layout().permute(&order)).copied().unpermuted(&order)
    }

    pub(crate) fn broadcast(&self, shape: &[usize]) -> Tensor {
        self.with_layout(self.layout().expand(shape))
    }

    /// Undoes a permutation by `order`.
    pub(crate) fn unpermuted(&self, order: &[usize]) -> Tensor {
        let mut inverse = Dims::from_slice(order);
        order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
        self.with_layout(self.layout().permute(&inverse))
    }

    fn part(&self, axis: usize, start: usize, count: usize) -> Tensor {
        self.with_layout(self.layout().slice(axis, start, count, 1))
    }

    /// Whether the elements along `axes` lie further apart than one kernel can comfortably bind.
    fn outgrows_binding(&self, axes: &[usize]) -> bool {
        let span = self.layout().permute(axes).span();
        !self.is_empty() && span.len() * self.dtype().bytes().max(4) > self.device.executor().limits().binding_bytes / 2
    }

    /// Combines the elements along `axes`, which stay with size 1. Half types give f32, and a sum of truth values i32.
    pub(crate) fn reduce(&self, reduction: Reduction, axes: &[usize]) -> Tensor {
        let is_logical = self.dtype() == DType::Bool && reduction != Reduction::Sum;
        let dtype = if is_logical { DType::Bool } else { Arithmetic::of(self.dtype()).dtype() };
        let is_reduced = |axis: &usize| axes.contains(axis) && self.shape()[*axis] != 1;
        let (reduced, mut order): (Dims, Dims) = self.layout().memory_order().into_iter().partition(is_reduced);
        let Some((&slowest, faster)) = reduced.split_first() else { return self.detach().cast(dtype) };

        let sizes = |axes: &[usize]| axes.iter().map(|&axis| self.shape()[axis]).product::<usize>();
        let is_long = !self.is_empty() && (sizes(&reduced) > MAX_ROW || sizes(&reduced[..faster.len()]) > MAX_STAGE);
        if is_long || self.outgrows_binding(&reduced) {
            return match faster {
                [] => self.reduce_in_stages(reduction, slowest, dtype),
                _ => self.reduce(reduction, faster).reduce(reduction, &[slowest]),
            };
        }

        let mut shape: Dims = order.iter().map(|&axis| self.shape()[axis]).collect();
        shape.resize(self.rank(), 1);
        order.extend_from_slice(&reduced);
        let rows = self.with_layout(self.layout().permute(&order));
        Tensor::computed(Op::Reduce { reduction, axes: reduced.len() }, dtype, &shape, &[&rows]).unpermuted(&order)
    }

    /// Reduces one axis as chunks and then their results. A view of the whole tensor, which fuses with what produced
    /// it, is possible only if the chunks divide the axis; failing that, the axis is cut in two.
    fn reduce_in_stages(&self, reduction: Reduction, axis: usize, dtype: DType) -> Tensor {
        let size = self.shape()[axis];
        let fits = |chunk: &usize| !self.part(axis, 0, *chunk).outgrows_binding(&[axis]);
        let longest =
            (1..=MAX_STAGE.ilog2()).rev().map(|power| 1 << power).filter(|&chunk| chunk < size).find(fits).unwrap_or(1);
        if let Some(chunk) = (longest.div_ceil(8).max(2)..=longest).rev().find(|&chunk| size.is_multiple_of(chunk)) {
            let chunks = self.layout().slice(axis, 0, size / chunk, chunk as isize).insert_axis(
                axis + 1,
                chunk,
                self.strides()[axis],
            );
            let partial = self.with_layout(chunks).reduce(reduction, &[axis + 1]);
            let without_chunk: Dims = (0..partial.rank()).filter(|&other| other != axis + 1).collect();
            return partial.with_layout(partial.layout().permute(&without_chunk)).reduce(reduction, &[axis]);
        }
        let cut = if longest > 1 { size - size % longest } else { size / 2 };
        let [head, tail] =
            [self.part(axis, 0, cut), self.part(axis, cut, size - cut)].map(|part| part.reduce(reduction, &[axis]));
        Tensor::map(reduction.combiner(), &[&head, &tail], dtype)
    }

    /// `[batch.., m, k]` times `[batch.., k, n]`, in their arithmetic type: half operands give f32.
    pub(crate) fn multiply(lhs: &Tensor, rhs: &Tensor) -> Tensor {
        let (rows, columns) = (lhs.rank() - 2, lhs.rank() - 1);
        let transposed: Dims = (0..rows).chain([columns, rows]).collect();
        Tensor::contract(lhs, &rhs.with_layout(rhs.layout().permute(&transposed)), MatrixAxes::PLAIN)
    }

    /// The same for `[batch.., rows.., depth..]` and `[batch.., columns.., depth..]`, giving `[batch.., rows.., columns..]`.
    pub(crate) fn contract(lhs: &Tensor, rhs: &Tensor, axes: MatrixAxes) -> Tensor {
        let [_, rows, columns, _] = axes.ranges(lhs.rank() + axes.columns);
        let widen = |factor: &Tensor, at: usize, sizes: &[usize]| {
            factor.with_layout(
                sizes.iter().rfold(factor.layout().clone(), |layout, &size| layout.insert_axis(at, size, 0)),
            )
        };
        let left = widen(lhs, columns.start, &rhs.shape()[rows.start..][..axes.columns]);
        Tensor::sum_of_products(&left, &widen(rhs, rows.start, &lhs.shape()[rows]), axes)
    }

    /// Both factors have the product's whole domain as their shape.
    fn sum_of_products(left: &Tensor, right: &Tensor, axes: MatrixAxes) -> Tensor {
        let dtype = Arithmetic::of(left.dtype()).dtype();
        let summed: Dims = (left.rank() - axes.depth..left.rank()).collect();
        let shape = &left.shape()[..summed[0]];
        let (outputs, depth) = (shape.iter().product::<usize>(), left.count(&summed));
        let Some(&axis) = summed.iter().find(|&&axis| left.shape()[axis] > 1 && !left.is_empty()) else {
            return Tensor::computed(Op::Matmul(axes), dtype, shape, &[left, right]);
        };
        let size = left.shape()[axis];

        let wanted = if depth >= SPLIT_DEPTH { (BUSY_OUTPUTS / outputs).min(4 * depth / SPLIT_DEPTH) } else { 0 };
        if let Some(parts) = (4..=wanted).rev().find(|&parts| size.is_multiple_of(parts)) {
            let [left, right] = [left, right].map(|factor| {
                let between = (size / parts) as isize * factor.strides()[axis];
                factor.with_layout(factor.layout().slice(axis, 0, size / parts, 1).insert_axis(0, parts, between))
            });
            return Tensor::sum_of_products(&left, &right, axes).sum_to(shape);
        }
        if depth > MAX_DEPTH || left.outgrows_binding(&summed) || right.outgrows_binding(&summed) {
            let [head, tail] = [(0, size / 2), (size / 2, size - size / 2)].map(|(start, count)| {
                Tensor::sum_of_products(&left.part(axis, start, count), &right.part(axis, start, count), axes)
            });
            return Tensor::map(Pointwise::Add, &[&head, &tail], dtype);
        }
        Tensor::computed(Op::Matmul(axes), dtype, shape, &[left, right])
    }

    /// The element that `index` names along `axis`, for each position of `index`, which has this tensor's rank.
    pub(crate) fn take(&self, axis: usize, index: &Tensor) -> Tensor {
        let (rank, choices) = (self.rank(), self.shape()[axis]);
        let mut table = Layout { shape: index.shape().into(), ..self.layout().clone() };
        table.strides[axis] = 0;
        let table = self.with_layout(table.insert_axis(rank, choices, self.strides()[axis]));
        let names = index.with_layout(index.layout().insert_axis(rank, choices, 0));
        Tensor::computed(Op::Gather, self.dtype(), index.shape(), &[&table, &names])
    }

    /// This tensor with each of `values`, which have the shape of `index`, added where `index` says along `axis`.
    pub(crate) fn put_adding(&self, axis: usize, index: &Tensor, values: &Tensor) -> Tensor {
        if index.is_empty() || self.is_empty() {
            return self.detach().with_checks_of(index).with_checks_of(values);
        }
        let (base, rank) = (self.dense(), self.rank());
        let order: Dims = (0..rank).filter(|&other| other != axis).chain([axis]).collect();
        let entries = |tensor: &Tensor| {
            tensor.with_layout(tensor.layout().permute(&order).insert_axis(rank, self.shape()[axis], 0))
        };
        let mut target = Layout { shape: index.shape().into(), ..base.layout().clone() };
        target.strides[axis] = 0;
        let target =
            base.with_layout(target.permute(&order).insert_axis(rank, self.shape()[axis], base.strides()[axis]));
        Tensor::record(
            Op::ScatterAdd,
            self.dtype(),
            self.len(),
            &[&target, &entries(index), &entries(values)],
            base.layout().clone(),
        )
    }

    /// This tensor with `values` in place of the elements that `region` picks out of its layout, each at most once.
    pub(crate) fn overwrite(&self, region: impl FnOnce(&Layout) -> Layout, values: &Tensor) -> Tensor {
        if values.is_empty() {
            return self.detach().with_checks_of(values);
        }
        let base = self.dense();
        let region = region(base.layout());
        base.overwrite_together(&[(region, values)])
    }

    /// This tensor, which has a node to itself, with each part in place of its region. The regions do not overlap.
    /// Neighbours in the list that have one shape are written by one kernel, as far as it can bind them.
    pub(crate) fn overwrite_each(&self, parts: &[(Layout, &Tensor)]) -> Tensor {
        let limits = self.device.executor().limits();
        let is_bound_whole = self.len() * self.dtype().bytes() <= limits.binding_bytes;
        let together = if is_bound_whole { limits.bindings.min(MAX_PARTS + 1) - 1 } else { 1 };
        let alike = parts.chunk_by(|(_, a), (_, b)| a.shape() == b.shape()).flat_map(|alike| alike.chunks(together));
        alike.fold(self.detach(), |base, parts| base.overwrite_together(parts))
    }

    fn overwrite_together(&self, parts: &[(Layout, &Tensor)]) -> Tensor {
        if parts[0].1.is_empty() {
            return parts.iter().fold(self.detach(), |base, (_, values)| base.with_checks_of(values));
        }
        let order = parts[0].0.memory_order();
        let pairs = parts.iter().flat_map(|(region, values)| {
            [self.with_layout(region.permute(&order)), values.with_layout(values.layout().permute(&order))]
        });
        let inputs: Vec<Tensor> = pairs.collect();
        Tensor::record(Op::SliceUpdate, self.dtype(), self.len(), &Vec::from_iter(&inputs), self.layout().clone())
    }

    /// Sums over the axes that a tensor of `shape` was broadcast along to get this one's.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Tensor {
        if self.shape() == shape {
            return self.detach();
        }
        let added = self.rank() - shape.len();
        let axes: Dims = (0..self.rank()).filter(|&axis| axis < added || shape[axis - added] == 1).collect();
        let sum = self.reduce(Reduction::Sum, &axes);
        sum.with_layout(sum.layout().permute(&(added..self.rank()).collect::<Dims>()))
    }
}
