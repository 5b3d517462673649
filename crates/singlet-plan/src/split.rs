//! Splits a kernel into sub-kernels, each over a part of its space and within a backend's limits.

use singlet_ir::Limits;

use crate::graph::alignment_of;
use crate::{Family, Kernel, Unsupported};

/// Part of a kernel's space.
pub struct SubKernel {
    pub kernel: Kernel,
    /// For each operand, how far this part's first address is from the whole's.
    pub shifts: Vec<isize>,
}

/// The sub-kernels in the order in which they must run: a scatter adds its entries in order.
pub fn split(kernel: Kernel, limits: Limits) -> Result<Vec<SubKernel>, Unsupported> {
    let mut stack = vec![SubKernel { shifts: vec![0; kernel.operands.len()], kernel }];
    let mut sub_kernels = Vec::new();
    while let Some(sub_kernel) = stack.pop() {
        match axis_to_split(&sub_kernel.kernel, limits)? {
            None => sub_kernels.push(sub_kernel),
            Some(axis) => {
                let size = sub_kernel.kernel.shape[axis];
                // Cutting at a multiple of 8 keeps vector loads aligned.
                let cut = (size / 2).next_multiple_of([8, 4].into_iter().find(|run| size >= 2 * run).unwrap_or(1));
                stack.extend([sub_kernel.part(axis, cut, size - cut), sub_kernel.part(axis, 0, cut)]);
            }
        }
    }
    Ok(sub_kernels)
}

fn axis_to_split(kernel: &Kernel, limits: Limits) -> Result<Option<usize>, Unsupported> {
    let (rank, outer) = (kernel.shape.len(), kernel.outer_axes());
    let splittable = if matches!(kernel.family, Family::Gather(_) | Family::ScatterAdd(_)) { rank } else { outer };
    for (index, operand) in kernel.operands.iter().enumerate().filter(|(_, operand)| operand.binding.is_some()) {
        let reach = |axis: usize| (kernel.shape[axis] - 1) * operand.strides[axis].unsigned_abs();
        let bytes = |reach: usize| (reach + 1) * kernel.dtype_of(index).bytes();
        if bytes((splittable..rank).map(reach).sum()) > limits.binding_bytes {
            let (op, dtype) = kernel.headline();
            let reason = format!("one row spans more than the {} bytes that can be bound", limits.binding_bytes);
            return Err(Unsupported { op, dtype, reason });
        }
        if bytes((0..rank).map(reach).sum()) > limits.binding_bytes {
            return Ok((0..splittable).max_by_key(|&axis| reach(axis)));
        }
    }
    if matches!(kernel.family, Family::ScatterAdd(_)) && kernel.shape[outer] > limits.scatter_entries {
        return Ok(Some(outer));
    }
    let longest = (0..outer).max_by_key(|&axis| kernel.shape[axis]);
    Ok(longest.filter(|&axis| kernel.effort() > limits.work && kernel.shape[axis] > 1))
}

impl SubKernel {
    fn part(&self, axis: usize, start: usize, size: usize) -> Self {
        let mut part = Self { kernel: self.kernel.clone(), shifts: self.shifts.clone() };
        part.kernel.shape[axis] = size;
        for (operand, shift) in part.kernel.operands.iter_mut().zip(&mut part.shifts) {
            let step = start as isize * operand.strides[axis];
            *shift += step;
            operand.alignment = operand.alignment.min(alignment_of(step));
        }
        part
    }
}
