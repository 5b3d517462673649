//! Writes a group out as a [`Kernel`].

use std::ops::Range;

use rustc_hash::FxHashMap;
use singlet_ir::{Dims, Layout, MatrixAxes, Op, Strides};

use crate::graph::{Edge, Graph, Offset, ValueId};
use crate::group::{Group, Kind, Member};
use crate::{Binding, Family, Indexed, Instruction, Kernel, Mask, Operand, Register, Store, Value};

/// A kernel, and where in the graph its arguments come from.
#[derive(Clone)]
pub struct Lowered {
    pub kernel: Kernel,
    /// For each binding.
    pub buffers: Vec<Bound>,
    /// For each operand, its offset. Without one it starts at 0.
    pub offsets: Vec<Option<Offset>>,
    /// For each scalar, the constant that holds it.
    pub scalars: Vec<ValueId>,
}

/// The value that a binding holds before the kernel, and the one that it holds after. In place, it has both.
#[derive(Clone, Copy)]
pub struct Bound {
    pub input: Option<ValueId>,
    pub output: Option<ValueId>,
}

/// Lowers `group`, writing results over inputs for which `is_expendable` holds wherever that is safe.
pub fn lower(graph: &Graph, group: &Group, binding_bytes: usize, is_expendable: impl Fn(ValueId) -> bool) -> Lowered {
    let kernel = Kernel::new(Family::Map, group.space());
    let lowered = Lowered { kernel, buffers: Vec::new(), offsets: Vec::new(), scalars: Vec::new() };
    let mut lowering = Lowering { graph, binding_bytes, lowered, registers: FxHashMap::default() };
    for member in group.members.iter().rev() {
        lowering.compute(member);
    }
    if let Kind::Rows { axes } = group.kind {
        lowering.lowered.kernel.family = Family::Rows { axes };
    }
    if !matches!(group.kind, Kind::Gather | Kind::ScatterAdd) {
        // The root comes first. Storing an update adds loads, which later stores must know of before they go in place.
        for member in group.members.iter().filter(|member| member.stored) {
            lowering.store(member, &is_expendable);
        }
    }
    simplify_space(&mut lowering.lowered.kernel);
    lowering.lowered
}

struct Lowering<'a> {
    graph: &'a Graph,
    binding_bytes: usize,
    lowered: Lowered,
    registers: FxHashMap<ValueId, Register>,
}

impl Lowering<'_> {
    fn compute(&mut self, member: &Member) {
        let entry = &self.graph[member.value];
        let input = |index: usize| (&entry.inputs()[index], &member.reads[index]);
        let op = entry.op().expect("members are computed");
        let instruction = match op {
            Op::Constant | Op::Blank => self.scalar(member.value),
            Op::Iota => Instruction::Load(self.operand(None, &member.at, None, 4)),
            Op::Map(function) => {
                Instruction::Map(function, (0..function.arity()).map(|i| self.argument(input(i))).collect())
            }
            Op::Reduce { reduction, .. } => Instruction::Reduce(reduction, self.argument(input(0))),
            // Its values are computed as they are stored.
            Op::SliceUpdate => return,
            Op::Matmul(axes) => {
                let (lhs, rhs) = (self.input(input(0)), self.input(input(1)));
                if self.lowered.kernel.family == Family::Map {
                    self.lowered.kernel.family = Family::Matmul { lhs, rhs, axes };
                }
                (2..entry.inputs().len()).for_each(|index| self.mask([lhs, rhs], axes, input(index)));
                Instruction::Product(rhs)
            }
            Op::Gather | Op::ScatterAdd => {
                let (table, index) = if op == Op::Gather { (input(0), input(1)) } else { (input(2), input(1)) };
                let (table, index, out) = (self.input(table), self.input(index), self.output(member));
                let space = &member.at.shape;
                let first = self.operand(None, &Layout::contiguous(&space[space.len() - 1..]).expand(space), None, 4);
                let indexed = Indexed { table, index, out, first };
                self.lowered.kernel.family =
                    if op == Op::Gather { Family::Gather(indexed) } else { Family::ScatterAdd(indexed) };
                return;
            }
        };
        let register = self.push(Value { dtype: entry.dtype, instruction });
        self.registers.insert(member.value, register);
    }

    /// A coordinate moves along the lines of the factor that it masks. If it moves along neither's, it may as well mask both.
    fn mask(&mut self, [lhs, rhs]: [usize; 2], axes: MatrixAxes, (edge, layout): (&Edge, &Layout)) {
        let (coordinate, size) = (self.operand(None, layout, edge.offset, 1), self.graph[edge.value].len);
        let [_, rows, columns, _] = axes.ranges(layout.rank());
        for (factor, mut others_lines) in [(lhs, columns), (rhs, rows)] {
            if others_lines.all(|axis| layout.shape[axis] == 1 || layout.strides[axis] == 0) {
                self.lowered.kernel.masks.push(Mask { factor, coordinate, size });
            }
        }
    }

    fn store(&mut self, member: &Member, is_expendable: impl Fn(ValueId) -> bool) {
        let entry = &self.graph[member.value];
        if entry.op() != Some(Op::SliceUpdate) {
            let operand = self.overwritten(member, is_expendable).unwrap_or_else(|| self.output(member));
            return self.lowered.kernel.stores.push(Store { operand, value: self.registers[&member.value] });
        }
        let binding = self.bind(member.value, Bound { input: None, output: Some(member.value) });
        for ([target, values], [at, read]) in entry.inputs().as_chunks().0.iter().zip(member.reads.as_chunks().0) {
            let value = self.argument((values, read));
            let operand = self.operand(Some(binding), at, target.offset, target.alignment);
            self.lowered.kernel.stores.push(Store { operand, value });
        }
    }

    fn argument(&mut self, (edge, layout): (&Edge, &Layout)) -> Register {
        let entry = &self.graph[edge.value];
        let instruction = match (self.registers.get(&edge.value), entry.op()) {
            (Some(&register), _) => return register,
            (None, Some(Op::Constant | Op::Blank)) => self.scalar(edge.value),
            (None, Some(Op::Iota)) => Instruction::Load(self.operand(None, layout, edge.offset, edge.alignment)),
            (None, _) => {
                let operand = self.input((edge, layout));
                if edge.overreaches(entry.len) {
                    position_or_push(&mut self.lowered.kernel.clamped, operand);
                }
                Instruction::Load(operand)
            }
        };
        self.push(Value { dtype: entry.dtype, instruction })
    }

    fn scalar(&mut self, value: ValueId) -> Instruction {
        Instruction::Scalar(position_or_push(&mut self.lowered.scalars, value))
    }

    fn push(&mut self, value: Value) -> Register {
        position_or_push(&mut self.lowered.kernel.program, value)
    }

    /// The operand through which an edge is loaded.
    fn input(&mut self, (edge, layout): (&Edge, &Layout)) -> usize {
        let Lowered { kernel, buffers, offsets, .. } = &self.lowered;
        let is_whole = self.graph[edge.value].bytes() <= self.binding_bytes;
        let shared = kernel.operands.iter().zip(offsets).find_map(|(operand, &offset)| {
            let binding = operand.binding.filter(|&binding| buffers[binding].input == Some(edge.value))?;
            (is_whole || (offset == edge.offset && operand.strides == layout.strides)).then_some(binding)
        });
        let binding = shared.unwrap_or_else(|| self.bind(edge.value, Bound { input: Some(edge.value), output: None }));
        self.operand(Some(binding), layout, edge.offset, edge.alignment)
    }

    /// The operand through which a member is stored to a buffer of its own.
    fn output(&mut self, member: &Member) -> usize {
        let entry = &self.graph[member.value];
        let binding = self.bind(member.value, Bound { input: None, output: Some(member.value) });
        let base = entry.inputs().first().filter(|_| entry.op().is_some_and(Op::is_update));
        self.operand(
            Some(binding),
            &member.at,
            base.and_then(|base| base.offset),
            base.map_or(4, |base| base.alignment),
        )
    }

    /// An operand that the member can overwrite in place: each point writes only the element that it alone reads.
    fn overwritten(&mut self, member: &Member, is_expendable: impl Fn(ValueId) -> bool) -> Option<usize> {
        let Lowered { kernel, buffers, offsets, .. } = &mut self.lowered;
        let entry = &self.graph[member.value];
        let is_shared_by_row = matches!(kernel.family, Family::Rows { .. }) && entry.len != member.at.len();
        if is_shared_by_row {
            return None;
        }
        let input_of = |operand: &Operand| operand.binding.and_then(|binding| buffers[binding].input);
        let (index, binding) = kernel.operands.iter().enumerate().find_map(|(index, operand)| {
            let (binding, input) = (operand.binding?, input_of(operand)?);
            let is_factor = matches!(kernel.family, Family::Matmul { lhs, rhs, .. } if index == lhs || index == rhs);
            let matches = (self.graph[input].dtype, self.graph[input].len) == (entry.dtype, entry.len)
                && (offsets[index], &operand.strides) == (None, &member.at.strides)
                && kernel.operands.iter().filter(|other| input_of(other) == Some(input)).count() == 1;
            (matches && !is_factor && buffers[binding].output.is_none() && is_expendable(input))
                .then_some((index, binding))
        })?;
        buffers[binding].output = Some(member.value);
        kernel.bindings[binding].writable = true;
        Some(index)
    }

    fn bind(&mut self, value: ValueId, bound: Bound) -> usize {
        self.lowered.kernel.bindings.push(Binding { dtype: self.graph[value].dtype, writable: bound.output.is_some() });
        self.lowered.buffers.push(bound);
        self.lowered.buffers.len() - 1
    }

    fn operand(&mut self, binding: Option<usize>, layout: &Layout, offset: Option<Offset>, alignment: u8) -> usize {
        let operand = Operand { binding, strides: layout.strides.clone(), alignment };
        let Lowered { kernel, offsets, .. } = &mut self.lowered;
        kernel.operands.iter().zip(&*offsets).position(|known| known == (&operand, &offset)).unwrap_or_else(|| {
            kernel.operands.push(operand);
            offsets.push(offset);
            offsets.len() - 1
        })
    }
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// Merges the axes that every operand walks as one, so that most kernels see one or two whatever the tensors' rank.
fn simplify_space(kernel: &mut Kernel) {
    let (rank, outer) = (kernel.shape.len(), kernel.outer_axes());
    match kernel.family {
        Family::Map => _ = merge_axes(kernel, [Range { start: 0, end: rank }]),
        Family::Rows { .. } => kernel.family = Family::Rows { axes: merge_axes(kernel, [0..outer, outer..rank])[1] },
        Family::Matmul { lhs, rhs, axes } => {
            let [_, rows, columns, depth] = merge_axes(kernel, axes.ranges(rank));
            kernel.family = Family::Matmul { lhs, rhs, axes: MatrixAxes { rows, columns, depth } };
        }
        Family::Gather(_) => _ = merge_axes(kernel, [0..outer, outer..rank]),
        Family::ScatterAdd(_) => _ = merge_axes(kernel, [0..outer, outer..outer + 1, outer + 1..rank]),
        Family::Attention(_) | Family::Lines(_) => unreachable!("no group becomes such a kernel"),
    }
}

/// Merges axes within each of the `groups`, which cover the space in order. Returns how many each has left: one or more.
pub fn merge_axes<const N: usize>(kernel: &mut Kernel, groups: [Range<usize>; N]) -> [usize; N] {
    let groups = groups.map(|group| merged(kernel, group));
    let axes = groups.concat();
    kernel.shape = axes.iter().map(|&(size, _)| size).collect::<Dims>();
    for operand in &mut kernel.operands {
        operand.strides =
            axes.iter().map(|&(_, axis)| axis.map_or(0, |axis| operand.strides[axis])).collect::<Strides>();
    }
    groups.map(|group| group.len())
}

/// The size of each merged axis and the axis whose strides it takes. At least one is returned.
fn merged(kernel: &Kernel, axes: Range<usize>) -> Vec<(usize, Option<usize>)> {
    let mut runs: Vec<(usize, Option<usize>)> = Vec::new();
    for axis in axes.filter(|&axis| kernel.shape[axis] > 1) {
        let size = kernel.shape[axis];
        let continues = |last: usize| {
            kernel.operands.iter().all(|operand| operand.strides[last] == operand.strides[axis] * size as isize)
        };
        match runs.last_mut() {
            Some(run) if run.1.is_some_and(continues) => *run = (run.0 * size, Some(axis)),
            _ => runs.push((size, Some(axis))),
        }
    }
    if runs.is_empty() {
        runs.push((1, None));
    }
    runs
}
