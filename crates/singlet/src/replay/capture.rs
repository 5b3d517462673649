//! One captured step: its work as a composite, and how that is connected to variables and results.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use singlet_ir::composite::Captured;
use singlet_ir::{Layout, Node, View};

use super::log::Log;
use crate::gradients::Blueprint;
use crate::tensor::Checks;
use crate::{DType, Error, Gradients, Tensor, Variable, random};

pub struct Capture {
    work: Captured,
    /// The dtype and the length of each of the composite's inputs.
    arrays: Vec<(DType, usize)>,
    /// Where the step's inputs lay, and then the variables' values.
    operands: Vec<Handle>,
    /// Each with whether it was trainable.
    variables: Vec<(Variable, bool)>,
    /// For some of the step's inputs, a size that their integers must be indices below.
    bounds: Vec<(usize, usize)>,
    draws: u32,
    loss: Handle,
    gradients: (Vec<Handle>, Blueprint),
    assignments: Vec<(Variable, Handle)>,
    /// The flag and the error of each check that the step leaves to the device.
    checks: Vec<(Handle, Error)>,
}

/// A view of one of the composite's inputs or, counted on from those, of one of its outputs.
struct Handle {
    array: usize,
    layout: Layout,
}

/// Numbers nodes as they are first seen.
#[derive(Default)]
struct Arrays {
    nodes: Vec<Arc<Node>>,
    indices: FxHashMap<u64, usize>,
}

impl Arrays {
    fn handle(&mut self, tensor: &Tensor) -> Handle {
        let View { node, layout } = tensor.view();
        let array = *self.indices.entry(node.id).or_insert_with(|| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        });
        Handle { array, layout: layout.clone() }
    }
}

impl Capture {
    /// Captures a step that began at the node id `start`, and gives it with the arrays that it was recorded on. `None` if
    /// it cannot be replayed.
    pub fn new(
        start: u64,
        inputs: &[&Tensor],
        log: Log,
        loss: &Tensor,
        gradients: &Gradients,
    ) -> Option<(Self, Vec<Arc<Node>>)> {
        let mut reads: Vec<(Variable, Tensor)> = log.reads.into_values().collect();
        reads.sort_by_key(|(variable, _)| variable.id());
        let operands: Vec<&Tensor> = inputs.iter().copied().chain(reads.iter().map(|(_, value)| value)).collect();
        let is_plain = |operand: &&Tensor| {
            operand.view().node.id < start && operand.checks().are_clear() && operand.device() == loss.device()
        };
        if log.is_spoilt || operands.is_empty() || !operands.iter().all(is_plain) {
            return None;
        }
        let mut arrays = Arrays::default();
        let operands = operands.iter().map(|operand| arrays.handle(operand)).collect();
        let given = arrays.nodes.len();

        let (packs, blueprint) = gradients.dismantled()?;
        let assigned: Vec<(Variable, Tensor)> =
            log.assigned.into_iter().map(|variable| (variable.clone(), variable.value())).collect();
        let checks = Checks::of(packs.iter().copied().chain([loss])).flags_and_errors()?;
        if packs
            .iter()
            .copied()
            .chain(assigned.iter().map(|(_, value)| value))
            .any(|result| result.device() != loss.device())
        {
            return None;
        }
        let bounded =
            |&(node, size): &(u64, usize)| Some((inputs.iter().position(|input| input.view().node.id == node)?, size));
        let (loss, packs) = (arrays.handle(loss), packs.into_iter().map(|pack| arrays.handle(pack)).collect());
        let assignments = assigned.into_iter().map(|(variable, value)| (variable, arrays.handle(&value))).collect();
        let checks = checks.into_iter().map(|(flag, error)| (arrays.handle(&flag), error)).collect();

        let outputs = arrays.nodes.split_off(given);
        let capture = Self {
            work: Captured::new(start, &arrays.nodes, &outputs)?,
            arrays: arrays.nodes.iter().map(|node| (node.dtype, node.len)).collect(),
            operands,
            variables: reads.into_iter().map(|(variable, value)| (variable, value.is_tracked())).collect(),
            bounds: log.bounds.iter().filter_map(bounded).collect(),
            draws: log.draws,
            loss,
            gradients: (packs, blueprint),
            assignments,
            checks,
        };
        Some((capture, arrays.nodes))
    }

    /// What it takes of the host's memory, in nodes.
    pub fn size(&self) -> usize {
        self.work.nodes()
    }

    /// The arrays behind these inputs and the variables' values, if all lie as they did when the step was captured.
    pub fn arrays_of(&self, inputs: &[&Tensor]) -> Option<Vec<Arc<Node>>> {
        let is_within = |&(input, size): &(usize, usize)| inputs[input].is_known_to_index(size);
        if !self.bounds.iter().all(is_within) {
            return None;
        }
        let (mut nodes, mut handles) = (Vec::with_capacity(self.arrays.len()), self.operands.iter());
        let mut is_alike = |operand: &Tensor| {
            let (View { node, layout }, handle) = (operand.view(), handles.next().expect("every operand has a handle"));
            if handle.array == nodes.len() {
                nodes.push(node.clone());
            }
            (node.dtype, node.len) == self.arrays[handle.array]
                && Arc::ptr_eq(node, &nodes[handle.array])
                && *layout == handle.layout
                && operand.checks().are_clear()
                && operand.device() == inputs[0].device()
        };
        let all_alike = inputs.iter().all(|input| is_alike(input))
            && self.variables.iter().all(|(variable, was_trainable)| {
                variable.is_trainable() == *was_trainable && variable.with_value(&mut is_alike)
            });
        all_alike.then_some(nodes)
    }

    /// Records the step on these arrays, with fresh random keys, and makes its assignments.
    pub fn record(&self, arrays: Vec<Arc<Node>>, first_input: &Tensor) -> (Tensor, Gradients) {
        let keys: Vec<_> = (0..self.draws).flat_map(|_| random::halves(random::next_key())).map(Some).collect();
        let flat = |node| Tensor::generated(View::flat(node), first_input.device());
        let mut arrays: Vec<Tensor> = arrays.into_iter().map(flat).collect();
        let outputs = Tensor::call(self.work.clone(), &arrays.iter().map(Some).collect::<Vec<_>>(), &keys);
        arrays.extend(outputs);

        let tensor = |Handle { array, layout }: &Handle| arrays[*array].with_layout(layout.clone());
        self.assignments.iter().for_each(|(variable, value)| variable.rebind(tensor(value)));
        let checks = self.checks.iter().map(|(flag, error)| Checks::single(tensor(flag), Some(error.clone())));
        let checks = checks.fold(Checks::default(), |all, one| all.and(&one));
        let (packs, blueprint) = &self.gradients;
        let gradients = blueprint.assembled(packs.iter().map(|pack| tensor(pack).with_checks(&checks)));
        (tensor(&self.loss).with_checks(&checks), gradients)
    }
}
