//! Records primitives on tensors. Operands have been checked by the op that calls, and results are untracked.

use std::sync::Arc;

use singlet_ir::{Layout, Pointwise, Reduction, State, View};
use smallvec::SmallVec;

use super::{Checks, Known};
use crate::{DType, Tensor};

impl Tensor {
    /// The tensor for a view that has just been recorded from those of `inputs`.
    pub(crate) fn derived(view: View, inputs: &[&Tensor]) -> Tensor {
        let checks = Checks::of(inputs.iter().copied());
        if let Some(same) = inputs.iter().find(|input| Arc::ptr_eq(&input.view.node, &view.node)) {
            return Tensor { view, device: same.device.clone(), checks, known: same.known, record: None };
        }
        let result = Tensor { view, device: inputs[0].device.clone(), checks, known: Known::Nothing, record: None };
        result.device.note_recorded(&result.view.node, 1);
        if let Some(nan_tracer) = result.device.nan_tracer() {
            let name = match &*result.view.node.state() {
                State::Pending(producer) => producer.arithmetic_name(),
                _ => None,
            };
            // If it cannot be computed now, the next read says why.
            _ = nan_tracer.inspect(name, &result, inputs);
        }
        result
    }

    /// See [`View::map`].
    pub(crate) fn map(function: Pointwise, arguments: &[&Tensor], dtype: DType) -> Tensor {
        let views: SmallVec<[&View; 3]> = arguments.iter().map(|argument| &argument.view).collect();
        Tensor::derived(View::map(function, &views, dtype), arguments)
    }

    /// The same elements in a new row-major array.
    pub(crate) fn copied(&self) -> Tensor {
        Tensor::derived(self.view.copied(), &[self])
    }

    /// A copy whose axes lie in memory in `order`, the slowest first.
    pub(crate) fn copied_in(&self, order: &[usize]) -> Tensor {
        Tensor::derived(self.view.copied_in(order), &[self])
    }

    pub(crate) fn broadcast(&self, shape: &[usize]) -> Tensor {
        self.with_layout(self.layout().expand(shape))
    }

    /// Undoes a permutation by `order`.
    pub(crate) fn unpermuted(&self, order: &[usize]) -> Tensor {
        self.with_layout(self.layout().unpermute(order))
    }

    /// See [`View::reduce`].
    pub(crate) fn reduce(&self, reduction: Reduction, axes: &[usize]) -> Tensor {
        Tensor::derived(self.view.reduce(reduction, axes), &[self])
    }

    /// See [`View::matmul`].
    pub(crate) fn multiply(lhs: &Tensor, rhs: &Tensor) -> Tensor {
        Tensor::derived(lhs.view.matmul(&rhs.view), &[lhs, rhs])
    }

    /// See [`View::gather`].
    pub(crate) fn take(&self, axis: usize, index: &Tensor) -> Tensor {
        Tensor::derived(self.view.gather(axis, &index.view), &[self, index])
    }

    /// See [`View::scatter_add`].
    pub(crate) fn put_adding(&self, axis: usize, index: &Tensor, values: &Tensor) -> Tensor {
        Tensor::derived(self.view.scatter_add(axis, &index.view, &values.view), &[self, index, values])
    }

    /// See [`View::overwrite`].
    pub(crate) fn overwrite(&self, region: impl FnOnce(&Layout) -> Layout, values: &Tensor) -> Tensor {
        Tensor::derived(self.view.overwrite(region, &values.view), &[self, values])
    }

    /// See [`View::overwrite_each`].
    pub(crate) fn overwrite_each(&self, parts: &[(Layout, &Tensor)]) -> Tensor {
        let views: Vec<_> = parts.iter().map(|(region, values)| (region.clone(), &values.view)).collect();
        let inputs: Vec<_> = [self].into_iter().chain(parts.iter().map(|&(_, values)| values)).collect();
        Tensor::derived(self.view.overwrite_each(&views), &inputs)
    }
}
