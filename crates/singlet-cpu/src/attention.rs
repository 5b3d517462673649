//! What the flash attention kernels compute, a score at a time. GPUs are tried against it, and it is not meant to be fast:
//! the CPU's own plans take attention's definition.

use singlet_plan::attention::{Flash, FlashPass, Role, Side};
use singlet_plan::{Kernel, Operand};

use crate::access::{element_at, set_element};
use crate::launch::Launch;
use crate::math::{maximum, threefry};
use crate::walk::Walk;

/// One matrix of scores.
struct Head<'a> {
    flash: Flash,
    kernel: &'a Kernel,
    launch: &'a Launch<'a>,
    /// For each operand, the address of this head's first element.
    bases: Vec<isize>,
}

pub fn run(flash: Flash, kernel: &Kernel, launch: &Launch<'_>) {
    let own = kernel.outer_axes() - 1;
    let batch_axes = || (0..own).chain(own + 1..kernel.shape.len() - 3);
    let head = |index: usize| {
        let start =
            |Operand { strides, .. }: &Operand| Walk::new(&kernel.shape, strides, batch_axes()).cursor(index).step();
        let bases = kernel.operands.iter().zip(launch.offsets).map(|(operand, offset)| offset + start(operand));
        Head { flash, kernel, launch, bases: bases.collect() }
    };
    let batches: usize = kernel.shape[..own].iter().product();
    let summed = batch_axes().map(|axis| kernel.shape[axis]).product::<usize>() / batches;
    for batch in 0..batches {
        let heads: Vec<Head<'_>> = (batch * summed..(batch + 1) * summed).map(head).collect();
        for line in 0..kernel.shape[own] {
            if flash.pass == FlashPass::Forward { heads[0].attend(line) } else { differentiate(&heads, line) }
        }
    }
}

/// Writes the gradients of one own line, which all of `heads` share.
fn differentiate(heads: &[Head<'_>], line: usize) {
    let (first, pass) = (&heads[0], heads[0].flash.pass);
    let owns_keys = pass == FlashPass::KeysAndValues;
    for &output in pass.outputs() {
        let mut sums = vec![0.0; first.width(output)];
        for head in heads {
            for other in 0..head.size(if owns_keys { Side::Queries } else { Side::Keys }) {
                let (query, key) = if owns_keys { (other, line) } else { (line, other) };
                let weight = (head.score(query, key) - head.get(Role::Peaks, query, 0)).exp();
                let weight = weight * head.get(Role::Shares, query, 0);
                let to_weight = head.dropped(query, key, head.dot(Role::Gradient, query, Role::Values, key));
                let to_score = weight * (to_weight - head.get(Role::Deltas, query, 0));
                match output {
                    Role::ToBias => sums[key] += to_score,
                    Role::ToQueries => head.add_row(&mut sums, to_score * head.scale(), Role::Keys, key),
                    Role::ToKeys => head.add_row(&mut sums, to_score * head.scale(), Role::Queries, query),
                    _ => head.add_row(&mut sums, head.dropped(query, key, weight), Role::Gradient, query),
                }
            }
        }
        first.set_row(output, line, &sums);
    }
}

impl Head<'_> {
    fn attend(&self, query: usize) {
        let scores: Vec<f32> = (0..self.size(Side::Keys)).map(|key| self.score(query, key)).collect();
        let peak = scores.iter().copied().fold(f32::NEG_INFINITY, maximum);
        let peak = if peak == f32::NEG_INFINITY { 0.0 } else { peak };
        let share = 1.0 / maximum(scores.iter().map(|score| (score - peak).exp()).sum(), 1.0);
        let mut sums = vec![0.0; self.width(Role::Result)];
        for (key, score) in scores.iter().enumerate() {
            self.add_row(&mut sums, self.dropped(query, key, (score - peak).exp() * share), Role::Values, key);
        }
        self.set_row(Role::Result, query, &sums);
        self.set_row(Role::Peaks, query, &[peak]);
        self.set_row(Role::Shares, query, &[share]);
    }

    fn score(&self, query: usize, key: usize) -> f32 {
        let Flash { is_causal, has_bias, has_mask, .. } = self.flash;
        let is_future = is_causal && self.address(Role::Lead, query, key) < 0;
        if is_future || (has_mask && self.get(Role::Mask, query, key) == 0.0) {
            return f32::NEG_INFINITY;
        }
        let bias = if has_bias { self.get(Role::Bias, query, key) } else { 0.0 };
        self.dot(Role::Queries, query, Role::Keys, key) * self.scale() + bias
    }

    fn scale(&self) -> f32 {
        if self.flash.has_scale { self.launch.scalars[0] as f32 } else { 1.0 }
    }

    fn dropped(&self, query: usize, key: usize, value: f32) -> f32 {
        let Some(&[low, high, chance, gain]) = self.launch.scalars.last_chunk().filter(|_| self.flash.has_dropout)
        else {
            return value;
        };
        let position = self.address(Role::Position, query, key) as u32;
        let bits = threefry([position, 0], [low, high].map(|half| (half as i32).cast_unsigned()));
        let fraction = (bits << 8).cast_signed() as f32 * 0.5_f32.powi(32) + 0.5;
        if fraction < chance as f32 { value * gain as f32 } else { 0.0 }
    }

    fn dot(&self, left: Role, left_row: usize, right: Role, right_row: usize) -> f32 {
        (0..self.width(left)).map(|column| self.get(left, left_row, column) * self.get(right, right_row, column)).sum()
    }

    fn add_row(&self, sums: &mut [f32], factor: f32, role: Role, row: usize) {
        sums.iter_mut().enumerate().for_each(|(column, sum)| *sum += factor * self.get(role, row, column));
    }

    fn axis(&self, side: Side) -> usize {
        self.flash.axis(side, self.kernel.shape.len())
    }

    fn size(&self, side: Side) -> usize {
        self.kernel.shape[self.axis(side)]
    }

    fn width(&self, role: Role) -> usize {
        role.sides().1.map_or(1, |side| self.size(side))
    }

    fn address(&self, role: Role, row: usize, column: usize) -> isize {
        let (operand, (rows, columns)) = (self.flash.operand(role), role.sides());
        let step = |side: Side| self.kernel.operands[operand].strides[self.axis(side)];
        self.bases[operand] + row as isize * step(rows) + column as isize * columns.map_or(0, step)
    }

    fn get(&self, role: Role, row: usize, column: usize) -> f32 {
        let operand = self.flash.operand(role);
        element_at(self.launch.buffers[operand], self.kernel.dtype_of(operand), self.address(role, row, column)) as f32
    }

    fn set_row(&self, role: Role, row: usize, values: &[f32]) {
        let operand = self.flash.operand(role);
        let (memory, dtype) = (self.launch.buffers[operand], self.kernel.dtype_of(operand));
        for (column, &value) in values.iter().enumerate() {
            set_element(memory, dtype, self.address(role, row, column), value.into());
        }
    }
}
