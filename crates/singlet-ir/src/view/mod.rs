//! Strided views of nodes, and the language in which ops and the definitions of composites record primitives.
//!
//! Nothing here checks its operands or can fail: the op that a user called has done that.

mod arithmetic;
mod primitives;
mod shape;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{DType, Inputs, Layout, Node, Op, Producer, Scalar, State};

/// A strided look at a node's elements.
#[derive(Clone)]
pub struct View {
    /// The array.
    pub node: Arc<Node>,
    /// Where in it each element of the view lies.
    pub layout: Layout,
}

impl View {
    /// The whole of `node`, in row-major order.
    pub fn whole(node: Arc<Node>, shape: &[usize]) -> Self {
        Self { node, layout: Layout::contiguous(shape) }
    }

    /// The whole of `node`, with one axis.
    pub fn flat(node: Arc<Node>) -> Self {
        Self { layout: Layout::contiguous(&[node.len]), node }
    }

    /// One number, with no axes.
    pub fn constant(number: f64, dtype: DType) -> Self {
        Self::whole(generated(Op::Constant, Scalar::new(number, dtype), 1), &[])
    }

    /// Zeros, which take no memory.
    pub fn zeros(shape: &[usize], dtype: DType) -> Self {
        Self::constant(0.0, dtype).broadcast(shape)
    }

    /// Each element's row-major position. They take no memory.
    pub fn iota(shape: &[usize]) -> Self {
        Self::whole(generated(Op::Iota, Scalar::new(0.0, DType::I32), shape.iter().product()), shape)
    }

    /// Room for an array whose axes lie in memory in `order`. Every element that is read must be overwritten first.
    pub fn blank(shape: &[usize], order: &[usize], dtype: DType) -> Self {
        let node = generated(Op::Blank, Scalar::new(0.0, dtype), shape.iter().product());
        Self { node, layout: Layout::dense(shape, order) }
    }

    /// Another look at the same node.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { node: self.node.clone(), layout }
    }

    /// The pending nodes behind `views`, but for those up to the id `after`, in the order in which they were made.
    pub fn recorded_after(after: u64, views: &[Self]) -> Vec<(Arc<Node>, Producer)> {
        let mut recorded = BTreeMap::new();
        let mut unvisited: Vec<Arc<Node>> = views.iter().map(|view| view.node.clone()).collect();
        while let Some(node) = unvisited.pop() {
            if node.id > after
                && !recorded.contains_key(&node.id)
                && let State::Pending(producer) = &*node.state()
            {
                unvisited.extend(producer.inputs().map(|input| input.node.clone()));
                recorded.insert(node.id, (node.clone(), producer.clone()));
            }
        }
        recorded.into_values().collect()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.node.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// Whether some axis has no elements.
    pub fn is_empty(&self) -> bool {
        self.layout.is_empty()
    }

    /// The number of elements along `axes` together.
    pub fn count(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.shape()[axis]).product()
    }
}

fn generated(op: Op, Scalar { value, dtype, .. }: Scalar, len: usize) -> Arc<Node> {
    Node::new(dtype, len, State::Pending(Producer::Primitive { op, inputs: Inputs::new(), scalar: value }))
}
