//! What the passes over lines compute, an element at a time. GPUs are tried against it, and it is not meant to be fast: the
//! CPU's own plans have `claims` for that work.

use singlet_ir::DType;
use singlet_plan::Kernel;
use singlet_plan::lines::{Axis, LinePass, Step};

use crate::access::{element_at, set_element};
use crate::claims::key_of_f32;
use crate::launch::Launch;
use crate::walk::Walk;

pub fn run(pass: LinePass, kernel: &Kernel, launch: &Launch<'_>) {
    let (outer, operands) = (kernel.outer_axes(), pass.step.operands());
    for line in 0..kernel.outer_len() {
        let addresses = |operand: usize| {
            let (strides, axis) = (&kernel.operands[operand].strides, operands[operand].1);
            let start = launch.offsets[operand] + Walk::new(&kernel.shape, strides, 0..outer).cursor(line).step();
            let (size, stride) = (kernel.shape[outer + axis as usize] as isize, strides[outer + axis as usize]);
            let is_reversed = pass.step.is_reversed() && axis != Axis::Groups;
            (0..size).map(move |at| start + stride * if is_reversed { size - 1 - at } else { at })
        };
        let read = |operand: usize| {
            addresses(operand).map(|at| element_at(launch.buffers[operand], kernel.dtype_of(operand), at)).collect()
        };
        let inputs: Vec<Vec<f64>> = (0..pass.step.inputs()).map(read).collect();
        let outputs = results(pass, kernel.dtype_of(0), &inputs, kernel.shape[outer + Axis::Results as usize]);
        for (values, operand) in outputs.into_iter().zip(inputs.len()..) {
            for (at, value) in addresses(operand).zip(values) {
                set_element(launch.buffers[operand], kernel.dtype_of(operand), at, value);
            }
        }
    }
}

/// One line of each output. The last has `count` elements.
fn results(LinePass { step, span }: LinePass, dtype: DType, inputs: &[Vec<f64>], count: usize) -> Vec<Vec<f64>> {
    let x = &inputs[0];
    let add = |sum: f64, term: &f64| match dtype {
        DType::I32 => (sum as i32).wrapping_add(*term as i32).into(),
        _ => sum + term,
    };
    match step {
        Step::Sort { keep, .. } | Step::Merge { keep } => {
            let descending = matches!(step, Step::Sort { descending: true, .. });
            let entry = |at: usize| {
                let key = if dtype == DType::F32 { key_of_f32(x[at] as f32) } else { x[at] as i32 };
                [if descending { !key } else { key }, inputs.get(1).map_or(at as i32, |origins| origins[at] as i32)]
            };
            let mut entries: Vec<[i32; 2]> = (0..x.len()).map(entry).collect();
            entries.chunks_mut(span).for_each(<[_]>::sort_unstable);
            let kept = || entries.chunks(span).flat_map(|group| group.iter().take(keep));
            [0, 1].map(|part| kept().map(|entry| entry[part].into()).collect()).into()
        }
        Step::Totals { .. } => vec![x.chunks(span).map(|group| group.iter().fold(0.0, add)).collect()],
        Step::Scan { .. } => {
            let mut sums = Vec::new();
            for (group, terms) in x.chunks(span).enumerate() {
                let mut sum = if group > 0 { inputs[1][group - 1] } else { 0.0 };
                for term in terms {
                    sum = add(sum, term);
                    sums.push(sum);
                }
            }
            vec![sums]
        }
        Step::SegmentSums => {
            let (keys, totals) = (&inputs[1], &inputs[2]);
            let sum_for = |key: usize| {
                let [mut at, end] = [key, key + 1].map(|key| keys.partition_point(|&other| other < key as f64));
                let mut sum = 0.0;
                while at < end {
                    let is_whole_group = at % span == 0 && at + span <= end;
                    sum = add(sum, if is_whole_group { &totals[at / span] } else { &x[at] });
                    at += if is_whole_group { span } else { 1 };
                }
                sum
            };
            vec![(0..count).map(sum_for).collect()]
        }
    }
}
