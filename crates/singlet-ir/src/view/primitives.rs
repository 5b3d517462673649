//! Records each primitive from operands of the usual shapes, by laying them out over the op's domain.

use std::slice;

use std::sync::Arc;

use crate::{
    Arithmetic, DType, Dims, Inputs, Layout, MatrixAxes, Node, Op, Pointwise, Producer, Reduction, State, View,
    broadcast_shapes,
};

fn record(op: Op, dtype: DType, len: usize, inputs: Inputs) -> Arc<Node> {
    Node::new(dtype, len, State::Pending(Producer::Primitive { op, inputs, scalar: 0.0 }))
}

impl View {
    /// A new row-major array of `shape`. If there is nothing to compute it from, it is zero.
    fn computed(op: Op, dtype: DType, shape: &[usize], inputs: Inputs) -> Self {
        if inputs[0].is_empty() {
            return Self::zeros(shape, dtype);
        }
        Self::whole(record(op, dtype, shape.iter().product(), inputs), shape)
    }

    /// Applies a function to arguments that broadcast. The result lies in memory as its largest argument does, and is
    /// itself broadcast along any axis on which they all are.
    pub fn map(function: Pointwise, arguments: &[&Self], dtype: DType) -> Self {
        // Most ops are on row-major arrays of one shape, and numbers. Small models spend their time here.
        let dense = Layout::contiguous(arguments[0].shape());
        let is_dense =
            |argument: &Self| argument.layout.shape == dense.shape && argument.layout.strides == dense.strides;
        let inputs = match *arguments {
            [x, number] if is_dense(x) && number.rank() == 0 => [x.clone(), number.broadcast(x.shape())].into(),
            _ if arguments.iter().copied().all(is_dense) => arguments.iter().copied().cloned().collect(),
            _ => return Self::map_in_memory_order(function, arguments, dtype),
        };
        Self::computed(Op::Map(function), dtype, &dense.shape, inputs)
    }

    fn map_in_memory_order(function: Pointwise, arguments: &[&Self], dtype: DType) -> Self {
        let shape = arguments.iter().try_fold(Dims::new(), |shape, next| broadcast_shapes(&shape, next.shape()));
        let shape = shape.expect("the op checked that its operands broadcast");
        let mut inputs: Inputs = arguments.iter().map(|argument| argument.broadcast(&shape)).collect();
        for axis in 0..shape.len() {
            if inputs.iter().all(|input| input.layout.is_broadcast(axis)) {
                inputs.iter_mut().for_each(|input| input.layout.shape[axis] = 1);
            }
        }
        // A condition has no say against the values that it chooses from.
        let voters = inputs.iter().cycle().skip(usize::from(function == Pointwise::Select)).take(inputs.len());
        let order = Self::leading_order(voters);
        inputs.iter_mut().for_each(|input| input.layout = input.layout.permute(&order));
        let domain = inputs[0].layout.shape.clone();
        let mut result = Self::computed(Op::Map(function), dtype, &domain, inputs);
        result.layout = result.layout.unpermute(&order).expand(&shape);
        result
    }

    /// The order in memory of the first of those `views` that move along the most axes.
    pub(crate) fn leading_order<'a>(views: impl IntoIterator<Item = &'a Self>) -> Dims {
        let moving = |view: &Self| view.layout.strides.iter().filter(|&&stride| stride != 0).count();
        let leader = views.into_iter().reduce(|best, next| if moving(next) > moving(best) { next } else { best });
        leader.expect("there is a view").layout.memory_order()
    }

    /// The same elements in a new row-major array.
    pub fn copied(&self) -> Self {
        self.copied_as(self.dtype())
    }

    /// The same, converted to `dtype`.
    pub(crate) fn copied_as(&self, dtype: DType) -> Self {
        Self::computed(Op::Map(Pointwise::Cast), dtype, self.shape(), Inputs::from_iter([self.clone()]))
    }

    /// Combines the elements along `axes`, which stay with size 1. Half types give f32, and a sum of truth values i32.
    pub fn reduce(&self, reduction: Reduction, axes: &[usize]) -> Self {
        let is_logical = self.dtype() == DType::Bool && reduction != Reduction::Sum;
        let dtype = if is_logical { DType::Bool } else { Arithmetic::of(self.dtype()).dtype() };
        let is_reduced = |axis: &usize| axes.contains(axis) && self.shape()[*axis] != 1;
        let (reduced, mut order): (Dims, Dims) = self.layout.memory_order().into_iter().partition(is_reduced);
        if reduced.is_empty() {
            return self.cast(dtype);
        }
        let mut shape: Dims = order.iter().map(|&axis| self.shape()[axis]).collect();
        shape.resize(self.rank(), 1);
        order.extend_from_slice(&reduced);
        let op = Op::Reduce { reduction, axes: reduced.len() };
        Self::computed(op, dtype, &shape, Inputs::from_iter([self.permuted(&order)])).unpermuted(&order)
    }

    /// Sums over the axes that an array of `shape` was broadcast along to get this one's.
    pub fn sum_to(&self, shape: &[usize]) -> Self {
        if self.shape() == shape {
            return self.clone();
        }
        let added = self.rank() - shape.len();
        let axes: Dims = (0..self.rank()).filter(|&axis| axis < added || shape[axis - added] == 1).collect();
        let sum = self.sum(&axes);
        sum.with_layout(sum.layout.along(added..self.rank()))
    }

    /// `[batch.., m, k]` times `[batch.., k, n]`, whose batches broadcast. Half operands give f32.
    pub fn matmul(&self, other: &Self) -> Self {
        let [(left_batch, left), (right_batch, right)] =
            [self, other].map(|factor| factor.shape().split_at(factor.rank() - 2));
        if left_batch == right_batch {
            return self.contract(&other.transposed(), MatrixAxes::PLAIN);
        }
        let batch = broadcast_shapes(left_batch, right_batch).expect("the op checked that the batches broadcast");
        self.broadcast(&[&batch, left].concat()).matmul(&other.broadcast(&[&batch, right].concat()))
    }

    /// The same for `[batch.., rows.., depth..]` and `[batch.., columns.., depth..]`, giving `[batch.., rows.., columns..]`.
    pub(crate) fn contract(&self, other: &Self, axes: MatrixAxes) -> Self {
        Self::contract_masked(slice::from_ref(self), slice::from_ref(other), axes)
    }

    /// The same for factors that are each followed by their masks, which have their shapes. See [`Op::Matmul`].
    pub(crate) fn contract_masked(left: &[Self], right: &[Self], axes: MatrixAxes) -> Self {
        let [_, rows, columns, _] = axes.ranges(left[0].rank() + axes.columns);
        let widen = |factor: &Self, at: usize, sizes: &[usize]| {
            let insert = |layout: Layout, &size: &usize| layout.insert_axis(at, size, 0);
            factor.with_layout(sizes.iter().rfold(factor.layout.clone(), insert))
        };
        let (row_sizes, column_sizes) =
            (&left[0].shape()[rows.clone()], &right[0].shape()[rows.start..][..axes.columns]);
        let mut left = left.iter().map(|view| widen(view, columns.start, column_sizes));
        let mut right = right.iter().map(|view| widen(view, rows.start, row_sizes));
        Self::sum_of_products([left.next(), right.next()].into_iter().flatten().chain(left).chain(right), axes)
    }

    /// The same for two factors and then any masks, which all have the product's whole domain as their shape.
    pub(crate) fn sum_of_products(inputs: impl IntoIterator<Item = Self>, axes: MatrixAxes) -> Self {
        let inputs = Inputs::from_iter(inputs);
        let shape = Dims::from_slice(&inputs[0].shape()[..inputs[0].rank() - axes.depth]);
        Self::computed(Op::Matmul(axes), Arithmetic::of(inputs[0].dtype()).dtype(), &shape, inputs)
    }

    /// The element that `index` names along `axis`, for each position of `index`, which has this view's rank.
    pub fn gather(&self, axis: usize, index: &Self) -> Self {
        let names = index.with_layout(index.layout.insert_axis(self.rank(), self.shape()[axis], 0));
        let order: Dims = (0..self.rank()).collect();
        Self::computed(Op::Gather, self.dtype(), index.shape(), [self.choices(axis, index, &order), names].into())
    }

    /// These values with each of `values`, which have the shape of `index`, added where `index` says along `axis`.
    pub fn scatter_add(&self, axis: usize, index: &Self, values: &Self) -> Self {
        if index.is_empty() || self.is_empty() {
            return self.clone();
        }
        let (base, rank) = (self.dense(), self.rank());
        let order: Dims = (0..rank).filter(|&other| other != axis).chain([axis]).collect();
        let entries =
            |view: &Self| view.with_layout(view.layout.permute(&order).insert_axis(rank, self.shape()[axis], 0));
        let inputs = Inputs::from_iter([base.choices(axis, index, &order), entries(index), entries(values)]);
        Self { node: record(Op::ScatterAdd, self.dtype(), base.node.len, inputs), layout: base.layout }
    }

    /// For each position of `index`, with its axes in `order`, the elements along `axis` that it chooses from.
    fn choices(&self, axis: usize, index: &Self, order: &[usize]) -> Self {
        let mut lines = Layout { shape: index.shape().into(), ..self.layout.clone() };
        lines.strides[axis] = 0;
        self.with_layout(lines.permute(order).insert_axis(self.rank(), self.shape()[axis], self.layout.strides[axis]))
    }

    /// These values with `values` in place of the elements that `region` picks out of their layout, each at most once.
    pub fn overwrite(&self, region: impl FnOnce(&Layout) -> Layout, values: &Self) -> Self {
        if values.is_empty() {
            return self.clone();
        }
        let base = self.dense();
        base.overwrite_each(&[(region(&base.layout), values)])
    }

    /// These values, which are dense, with each part in place of its region. The regions do not overlap. Neighbours in
    /// the list that have one shape are one update.
    pub fn overwrite_each(&self, parts: &[(Layout, &Self)]) -> Self {
        let updates = parts.chunk_by(|(_, a), (_, b)| a.shape() == b.shape()).filter(|alike| !alike[0].1.is_empty());
        updates.fold(self.clone(), |base, alike| {
            let order = alike[0].0.memory_order();
            let pair = |(region, values): &(Layout, &Self)| {
                [base.with_layout(region.permute(&order)), values.permuted(&order)]
            };
            let node = record(Op::SliceUpdate, base.dtype(), base.node.len, alike.iter().flat_map(pair).collect());
            Self { node, layout: base.layout }
        })
    }

    /// Joins arrays of one dtype along `axis`, into one whose axes lie in memory in `order`. Each part is written into
    /// its place by the kernel that computes it.
    pub fn cat(parts: &[Self], axis: usize, order: &[usize]) -> Self {
        let mut shape = Dims::from_slice(parts[0].shape());
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        if let [only] = parts {
            return only.clone();
        }
        if shape.contains(&0) {
            return Self::zeros(&shape, parts[0].dtype());
        }
        let (room, mut end) = (Self::blank(&shape, order, parts[0].dtype()), 0);
        let placed = parts.iter().map(|part| {
            let region = room.layout.slice(axis, end, part.shape()[axis], 1);
            end += part.shape()[axis];
            (region, part)
        });
        room.overwrite_each(&placed.collect::<Vec<_>>())
    }
}
