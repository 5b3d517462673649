//! Proves that the outer points of a kernel write apart from each other, before threads share them.
//!
//! The planner makes no other kernels. But anyone can hand the backend a [`Kernel`], and one that fails this test runs on
//! a single thread, where overlapping writes are harmless.

use std::cmp::Reverse;

use singlet_plan::Kernel;

/// How the operands of one writable binding reach into it.
pub struct Footprint {
    /// They differ only in their offsets.
    operands: Vec<usize>,
    /// The axes along which they move, the longest stride first. Each stride is longer than all the later axes reach.
    axes: Vec<Axis>,
}

struct Axis {
    size: usize,
    stride: usize,
    /// The distance that this axis and the later ones cover together.
    reach: usize,
}

impl Footprint {
    /// One for each writable binding, or `None` if two outer points may meet whatever the offsets are.
    pub fn of_writes(kernel: &Kernel) -> Option<Vec<Self>> {
        let writable = (0..kernel.bindings.len()).filter(|&binding| kernel.bindings[binding].writable);
        writable.map(|binding| Self::of(kernel, binding)).collect()
    }

    fn of(kernel: &Kernel, binding: usize) -> Option<Self> {
        let operands: Vec<usize> =
            (0..kernel.operands.len()).filter(|&operand| kernel.operands[operand].binding == Some(binding)).collect();
        let mut axes = Vec::new();
        for (axis, &size) in kernel.shape.iter().enumerate().filter(|&(_, &size)| size > 1) {
            let mut strides = operands.iter().map(|&operand| kernel.operands[operand].strides[axis]);
            let Some(stride) = strides.next() else { break };
            if strides.any(|other| other != stride) || (stride == 0 && axis < kernel.outer_axes()) {
                return None;
            }
            axes.extend((stride != 0).then_some(Axis { size, stride: stride.unsigned_abs(), reach: 0 }));
        }
        axes.sort_by_key(|axis| Reverse(axis.stride));
        let mut reach = 0;
        for axis in axes.iter_mut().rev() {
            if axis.stride <= reach {
                return None;
            }
            reach = axis.stride.checked_mul(axis.size - 1)?.checked_add(reach)?;
            axis.reach = reach;
        }
        Some(Self { operands, axes })
    }

    /// Whether, at these offsets, any two of the operands are either the same elements or have none in common.
    pub fn keeps_apart(&self, offsets: &[isize]) -> bool {
        self.operands.iter().enumerate().all(|(at, &one)| {
            let mut distances = self.operands[..at].iter().map(|&other| offsets[one].abs_diff(offsets[other]));
            distances.all(|distance| distance == 0 || !has_points_apart_by(&self.axes, distance))
        })
    }
}

/// Whether some two points of a space with these axes lie `distance` apart.
fn has_points_apart_by(axes: &[Axis], distance: usize) -> bool {
    let Some((axis, later)) = axes.split_first() else { return distance == 0 };
    if distance > axis.reach {
        return false;
    }
    // The later axes cover less than one step, forwards or backwards, so only the two nearest counts of steps can do.
    let (steps, rest) = (distance / axis.stride, distance % axis.stride);
    has_points_apart_by(later, rest) || (steps + 1 < axis.size && has_points_apart_by(later, axis.stride - rest))
}

#[cfg(test)]
mod tests {
    use singlet_ir::DType;
    use singlet_plan::{Binding, Family, Operand};

    use super::*;

    /// Whether a map over `[4, 3]` can be shared, if it writes one buffer through operands of these strides and offsets.
    fn is_shared(operands: &[([isize; 2], isize)]) -> bool {
        let operand =
            |(strides, _): &([isize; 2], _)| Operand { binding: Some(0), strides: strides[..].into(), alignment: 1 };
        let kernel = Kernel {
            bindings: vec![Binding { dtype: DType::F32, writable: true }],
            operands: operands.iter().map(operand).collect(),
            ..Kernel::new(Family::Map, &[4, 3])
        };
        let offsets: Vec<isize> = operands.iter().map(|&(_, offset)| offset).collect();
        Footprint::of_writes(&kernel).is_some_and(|all| all.iter().all(|footprint| footprint.keeps_apart(&offsets)))
    }

    #[test]
    fn points_that_write_one_element_are_not_shared() {
        assert!(is_shared(&[([3, 1], 0)]) && is_shared(&[([1, -4], 8)]));
        assert!(!is_shared(&[([0, 1], 0)]) && !is_shared(&[([2, 1], 0)]));
        assert!(!is_shared(&[([3, 1], 0), ([1, 4], 0)]), "a transposition in place");
    }

    #[test]
    fn two_parts_of_one_array_are_shared_just_if_they_do_not_overlap() {
        for strides @ [down, across] in [[3, 1], [7, 1], [7, 2], [1, 9], [-8, 2]] {
            let addresses: Vec<isize> = (0..12).map(|point| point / 3 * down + point % 3 * across).collect();
            for offset in 1..40 {
                let overlaps = addresses.iter().any(|address| addresses.contains(&(address + offset)));
                assert_eq!(is_shared(&[(strides, 0), (strides, offset)]), !overlaps, "{strides:?} and {offset}");
            }
        }
    }
}
