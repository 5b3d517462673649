//! Gathers and scatters.

use bytemuck::Pod;
use pulp::Arch;
use singlet_ir::DType;
use singlet_plan::{Family, Indexed, Kernel, Unsupported};

use crate::launch::Launch;
use crate::simd::vectorized;
use crate::threads::Tasks;
use crate::walk::Walk;

/// A gather or a scatter, as a list of visits. Each reads one index, and moves the run of elements that share it.
pub struct Lookup {
    transfer: fn(&Self, Arch, &Launch<'_>),
    table: Side,
    index: Side,
    out: Side,
    first: usize,
    choices: usize,
    run_len: usize,
    /// Groups of visits that write apart from each other.
    tasks: usize,
    /// The visits in each, which are made in order.
    entries: usize,
}

struct Side {
    operand: usize,
    binding: usize,
    visits: Walk,
    run_stride: isize,
    choice_stride: isize,
}

impl Lookup {
    pub fn new(kernel: &Kernel, operands: Indexed) -> Result<Self, Unsupported> {
        let dtype = kernel.dtype_of(operands.out);
        let transfer: fn(&Self, Arch, &Launch<'_>) = match (kernel.family, dtype) {
            (Family::Gather(_), _) => match dtype.bytes() {
                2 => |this, arch, launch| this.visit(arch, launch, |_, new: u16| new),
                4 => |this, arch, launch| this.visit(arch, launch, |_, new: u32| new),
                _ => |this, arch, launch| this.visit(arch, launch, |_, new: u64| new),
            },
            (_, DType::F32) => |this, arch, launch| this.visit(arch, launch, |old, new: f32| old + new),
            (_, DType::F64) => |this, arch, launch| this.visit(arch, launch, |old, new: f64| old + new),
            (_, DType::I32) => |this, arch, launch| this.visit(arch, launch, i32::wrapping_add),
            (_, DType::Bool) => |this, arch, launch| this.visit(arch, launch, |old, new: i32| old | new),
            _ => return Err(Unsupported { op: kernel.family.name(), dtype, reason: "halves are added in f32".into() }),
        };

        // The run follows the outer axis that is fastest in `out`, of those along which the index stays the same.
        let strides = |operand: usize| &kernel.operands[operand].strides;
        let (shape, choice_axis) = (&kernel.shape, kernel.shape.len() - 1);
        let shared = (0..kernel.outer_axes()).filter(|&axis| shape[axis] > 1 && strides(operands.index)[axis] == 0);
        let run_axis = shared.min_by_key(|&axis| strides(operands.out)[axis].abs());
        let run_len = run_axis.map_or(1, |axis| shape[axis]);
        let side = |operand: usize| Side {
            operand,
            binding: kernel.operands[operand].binding.expect("only `first` has no binding"),
            visits: Walk::new(shape, strides(operand), (0..choice_axis).filter(|&axis| Some(axis) != run_axis)),
            run_stride: run_axis.map_or(0, |axis| strides(operand)[axis]),
            choice_stride: strides(operand)[choice_axis],
        };
        Ok(Self {
            transfer,
            table: side(operands.table),
            index: side(operands.index),
            out: side(operands.out),
            first: operands.first,
            choices: shape[choice_axis],
            run_len,
            tasks: kernel.outer_len() / run_len,
            entries: kernel.work() / kernel.outer_len(),
        })
    }

    pub fn run(&self, arch: Arch, launch: &Launch<'_>) {
        (self.transfer)(self, arch, launch);
    }

    fn visit<T: Pod>(&self, arch: Arch, launch: &Launch<'_>, update: impl Fn(T, T) -> T + Sync) {
        let Self { table, index, out, run_len, .. } = self;
        let cycles = (self.tasks * self.entries) as f32 * (20.0 + *run_len as f32);
        let worker = |launch: &Launch<'_>, tasks: &Tasks| {
            let indices = launch.buffers[index.binding].cells::<i32>();
            let [from, to] = [table, out].map(|side| launch.buffers[side.binding].cells::<T>());
            let offsets = [table, index, out].map(|side| launch.offsets[side.operand]);
            for tasks in tasks.take() {
                vectorized!(arch, {
                    let mut cursors = [table, index, out].map(|side| side.visits.cursor(tasks.start * self.entries));
                    for _ in 0..tasks.len() * self.entries {
                        let source = offsets[0] + cursors[0].step();
                        let named = indices[(offsets[1] + cursors[1].step()) as usize].get();
                        let target = offsets[2] + cursors[2].step();
                        let choice = (named as isize).wrapping_sub(launch.offsets[self.first]);
                        if !(0..self.choices as isize).contains(&choice) {
                            continue;
                        }
                        let (source, target) =
                            (source + choice * table.choice_stride, target + choice * out.choice_stride);
                        if *run_len == 1 {
                            let to = &to[target as usize];
                            to.set(update(to.get(), from[source as usize].get()));
                        } else if table.run_stride == 1 && out.run_stride == 1 {
                            for (to, from) in
                                to[target as usize..][..*run_len].iter().zip(&from[source as usize..][..*run_len])
                            {
                                to.set(update(to.get(), from.get()));
                            }
                        } else {
                            for step in 0..*run_len as isize {
                                let to = &to[(target + step * out.run_stride) as usize];
                                to.set(update(to.get(), from[(source + step * table.run_stride) as usize].get()));
                            }
                        }
                    }
                });
            }
        };
        // SAFETY: a task is one run of outer points, and its visits touch only those points' entries and choices.
        unsafe { launch.share(self.tasks, cycles, worker) };
    }
}
