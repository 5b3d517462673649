//! Lays out a masked factor, an element at a time. Only a plan for a GPU has such factors.

use singlet_ir::DType;
use singlet_plan::Kernel;

use crate::access::{element_at, set_element};
use crate::launch::Launch;
use crate::walk::Walk;

pub struct MaskedCopy {
    len: usize,
    from: Side,
    to: Side,
    /// Each mask's coordinate, with the size that it must be below.
    masks: Vec<(usize, Walk, usize)>,
}

struct Side {
    operand: usize,
    binding: usize,
    dtype: DType,
    walk: Walk,
}

impl MaskedCopy {
    /// From one operand to another, over a part of the kernel's space.
    pub fn new(kernel: &Kernel, shape: &[usize], from: usize, to: usize) -> Self {
        let walk = |operand: usize| Walk::new(shape, &kernel.operands[operand].strides, 0..shape.len());
        let side = |operand: usize| Side {
            operand,
            binding: kernel.operands[operand].binding.expect("a masked factor is in memory"),
            dtype: kernel.dtype_of(operand),
            walk: walk(operand),
        };
        let masks = kernel.masks_of(from).map(|mask| (mask.coordinate, walk(mask.coordinate), mask.size));
        Self { len: shape.iter().product(), from: side(from), to: side(to), masks: masks.collect() }
    }

    pub fn run(&self, launch: &Launch<'_>) {
        let Self { from, to, .. } = self;
        for point in 0..self.len {
            let address = |operand: usize, walk: &Walk| launch.offsets[operand] + walk.cursor(point).step();
            let is_inside = self
                .masks
                .iter()
                .all(|(coordinate, walk, size)| (0..*size as isize).contains(&address(*coordinate, walk)));
            let source = address(from.operand, &from.walk);
            let element = if is_inside { element_at(launch.buffers[from.binding], from.dtype, source) } else { 0.0 };
            set_element(launch.buffers[to.binding], to.dtype, address(to.operand, &to.walk), element);
        }
    }
}
