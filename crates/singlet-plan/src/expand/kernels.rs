//! What the planner's own kernels take the place of: attention, sorts, running sums and large scatters.

use std::slice;

use singlet_ir::composite::{Operands, Output, Scan, Sort};
use singlet_ir::{Composite, DType, Dims, Layout, Processor, View};

use super::{Application, Expander, Known, Values, edge_of, whole};
use crate::attention::{FlashCall, Role};
use crate::claim::{Claim, Runner};
use crate::graph::{Edge, alignment_of};
use crate::lines::{LinePass, Step};

/// A sorted scatter visits every choice, which pays only if they are not far more than the entries.
const MAX_CHOICES_FOR_EACH_ENTRY: usize = 16;
/// One invocation adds up to twice this many elements of a segment one by one, and the rest as the totals of groups.
const MIN_SEGMENT_SPAN: usize = 256;

impl Expander<'_> {
    /// The first outputs of a call, as far as the planner has kernels for them.
    pub(super) fn own_kernels(
        &mut self,
        call: &Application,
        arrays: Operands<'_>,
        declared: &[Output],
        known: &mut Known,
    ) -> Values {
        let Some(Some(x)) = arrays.first().filter(|_| self.claimant.has_kernels) else { return Values::new() };
        let result = match call.composite {
            Composite::Sort(Sort { count, descending }) if self.has_lines_of(x.dtype()) && x.dtype() != DType::F64 => {
                let [_, positions] = self.sort(x, count, descending, known);
                positions
            }
            Composite::Scan(Scan { axis, is_reversed }) if self.has_lines_of(x.dtype()) => {
                let order: Dims = x.layout.memory_order().into_iter().filter(|&it| it != axis).chain([axis]).collect();
                self.scan(&x.permuted(&order), declared[0].layout.permute(&order), is_reversed, known)
            }
            _ => return self.flash_attention(call, arrays, declared, known),
        };
        vec![Some(known[&result.node.id].value)]
    }

    fn flash_attention(
        &mut self,
        call: &Application,
        arrays: Operands<'_>,
        declared: &[Output],
        known: &Known,
    ) -> Values {
        let Application { composite, inputs, scalars } = call;
        let has_scalar = |index: usize| scalars.get(index).is_some_and(Option::is_some);
        let Some(flash) = FlashCall::of(composite, arrays, declared, has_scalar, self.target) else {
            return Values::new();
        };

        let mut edges: Vec<(Role, Edge)> =
            flash.inputs.iter().zip(inputs).filter_map(|(&role, edge)| Some((role, edge.clone()?))).collect();
        if let Some(deltas) = flash.deltas(arrays) {
            let value = self.import(slice::from_ref(&deltas), known.clone(), &[])[0];
            edges.push((Role::Deltas, whole(value, deltas.shape())));
        }
        let edge = |role: Role| &edges.iter().find(|edge| edge.0 == role).expect("the call has this input").1;
        let mut values = Values::new();
        for pass in flash.passes {
            let roles = pass.pass.outputs();
            let outputs = &declared[values.len()..][..roles.len()];
            let kernel = pass.kernel(flash.scores, |role| match roles.iter().position(|&output| output == role) {
                Some(at) => (outputs[at].dtype, outputs[at].layout.clone(), alignment_of(0)),
                None => (self.graph[edge(role).value].dtype, edge(role).layout.clone(), edge(role).alignment),
            });
            let inputs = pass.inputs().map(|role| edge(role).clone()).collect();
            let runner = Runner::Kernel(Box::new(kernel), Vec::new());
            values.extend(self.claim(call.claim(runner), inputs, outputs).into_iter().map(Some));
        }
        values
    }

    /// The CPU has loops of its own for lines.
    fn has_lines_of(&self, dtype: DType) -> bool {
        let has_dtype = matches!(dtype, DType::F32 | DType::I32) || (dtype == DType::F64 && self.target.features.f64);
        self.claimant.has_kernels && self.target.processor != Processor::Cpu && has_dtype
    }

    /// The keys and the positions of the first `count` elements of each line, in sorted order.
    fn sort(&mut self, x: &View, count: usize, descending: bool, known: &mut Known) -> [View; 2] {
        let mut sorted = vec![x.clone()];
        for pass in LinePass::sorting(length_of(x), count, descending, self.target) {
            let kept = Output::row_major(DType::I32, &lines_of(x, pass.kept(length_of(&sorted[0]))));
            sorted = self.line_pass(pass, &sorted, &[kept.clone(), kept], known);
        }
        [sorted[0].clone(), sorted[1].clone()]
    }

    /// The running sums of each line, laid out as `layout` says.
    fn scan(&mut self, x: &View, layout: Layout, is_reversed: bool, known: &mut Known) -> View {
        let span = LinePass::summing_span(length_of(x), self.target);
        let (mut inputs, has_carries) = (vec![x.clone()], length_of(x) > span);
        if has_carries {
            let totals = self.totals(x, span, is_reversed, known);
            inputs.push(self.scan(&totals, totals.layout.clone(), false, known));
        }
        let pass = LinePass { step: Step::Scan { is_reversed, has_carries }, span };
        self.line_pass(pass, &inputs, &[Output { dtype: x.dtype(), layout }], known).remove(0)
    }

    fn totals(&mut self, x: &View, span: usize, is_reversed: bool, known: &mut Known) -> View {
        let totals = lines_like(x, length_of(x).div_ceil(span));
        let pass = LinePass { step: Step::Totals { is_reversed }, span };
        self.line_pass(pass, slice::from_ref(x), &[totals], known).remove(0)
    }

    /// A scatter over `[lines.., entries, choices]`, as the whole of the array that it adds to.
    ///
    /// A GPU's scatter walks a line's entries in turn. Where those are many, they are sorted by their index instead, and
    /// each choice sums its own. The sort is stable, so the sums have the same bits on every run.
    pub(super) fn sorted_scatter(&mut self, [base, index, values]: &[View; 3], known: &mut Known) -> Option<View> {
        let axis = base.rank() - 2;
        let (entries, choices) = (base.shape()[axis], base.shape()[axis + 1]);
        let is_large = entries > self.target.limits.scatter_entries && choices <= MAX_CHOICES_FOR_EACH_ENTRY * entries;
        if !(is_large && self.target.is_hardware() && self.has_lines_of(base.dtype())) {
            return None;
        }
        let [index, values] = [index, values].map(|view| view.sliced(axis + 1, 0..1).without_axis(axis + 1));
        // Lines that share their indices share the sort.
        let distinct = index.without_repeats();
        let sorted = self.sort(&distinct.broadcast(&lines_of(&distinct, entries)), entries, false, known);
        let [keys, origins] = sorted.map(|view| view.broadcast(index.shape()));

        let order = values.layout.memory_order();
        let place = order.iter().position(|&other| other == axis)?;
        let values = values.permuted(&order).gather(place, &origins.permuted(&order)).unpermuted(&order);
        let span = (entries.isqrt() + 1).next_power_of_two().max(MIN_SEGMENT_SPAN);
        let (sums, totals) = (lines_like(&values, choices), self.totals(&values, span, false, known));
        let pass = LinePass { step: Step::SegmentSums, span };
        let sums = self.line_pass(pass, &[values, keys, totals], &[sums], known).remove(0);

        let before = base.sliced(axis, 0..1).without_axis(axis);
        Some(View::flat(base.node.clone()).overwrite_each(&[(before.layout.clone(), &(&before + sums))]))
    }

    /// Adds a pass, and what its inputs need. Returns stand-ins for its outputs.
    fn line_pass(&mut self, pass: LinePass, inputs: &[View], outputs: &[Output], known: &mut Known) -> Vec<View> {
        let mut edges = Vec::new();
        for input in inputs {
            if !known.contains_key(&input.node.id) {
                let value = self.import(slice::from_ref(input), known.clone(), &[])[0];
                known.insert(input.node.id, whole(value, &[]));
            }
            edges.push(edge_of(input, &known[&input.node.id]));
        }
        let read = inputs.iter().zip(&edges).map(|(input, edge)| (input.dtype(), edge.layout.clone(), edge.alignment));
        let written = outputs.iter().map(|output| (output.dtype, output.layout.clone(), alignment_of(0)));
        let runner = Runner::Kernel(Box::new(pass.kernel(&read.chain(written).collect::<Vec<_>>())), Vec::new());
        let values = self.claim(Claim { name: pass.step.name(), runner, scalars: Vec::new() }, edges, outputs);
        let stand_in = |(value, output): (_, &Output)| {
            self.stand_in(&Edge { layout: output.layout.clone(), ..whole(value, &[]) }, known)
        };
        values.into_iter().zip(outputs).map(stand_in).collect()
    }
}

fn length_of(x: &View) -> usize {
    x.shape()[x.rank() - 1]
}

/// The shape of `x`, with lines of another length.
fn lines_of(x: &View, length: usize) -> Vec<usize> {
    [&x.shape()[..x.rank() - 1], &[length]].concat()
}

/// The same as an array that lies in memory as `x` does.
fn lines_like(x: &View, length: usize) -> Output {
    Output { dtype: x.dtype(), layout: Layout::dense(&lines_of(x, length), &x.layout.memory_order()) }
}
