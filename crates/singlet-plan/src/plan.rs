//! Turns a graph into steps: decides where each kernel runs, what is transferred for it, and which slots it binds.

use std::collections::BTreeMap;
use std::sync::Arc;

use singlet_ir::{DType, Error, Op, Result};

use crate::graph::{Graph, ValueId};
use crate::group::Group;
use crate::lower::{Bound, Lowered, lower};
use crate::slots::{Slot, SlotId, Slots};
use crate::split::SubKernel;
use crate::{Backend, Kernel, Place, Prepared, Unsupported, fusion, split};

/// How to compute a graph. It owns no memory, so it serves every trace of that graph.
#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub slots: Vec<Slot>,
    /// Where each live value that the plan computes ends up.
    pub results: Vec<(ValueId, SlotId)>,
    /// Each kernel that runs on the host for want of a device kernel, and the bytes transferred on its account.
    pub fallbacks: Vec<(Unsupported, usize)>,
    pub cost: Cost,
}

pub enum Step {
    Launch(Launch),
    Copy { from: SlotId, to: SlotId, bytes: usize },
}

pub struct Launch {
    pub place: Place,
    pub kernel: Arc<Kernel>,
    pub prepared: Prepared,
    pub buffers: Vec<SlotId>,
    /// For each operand, the index of its offset in the trace, and a shift to add.
    pub offsets: Vec<(Option<usize>, isize)>,
    pub scalars: Vec<ValueId>,
}

/// What one run of a plan adds to the device's report.
#[derive(Default)]
pub struct Cost {
    pub dispatches: u64,
    pub bytes_moved: u64,
    pub matmul_flops: BTreeMap<DType, u64>,
}

impl Plan {
    /// `backends` are the device and the host.
    pub fn new(graph: &Graph, backends: [&dyn Backend; 2], fuse: bool) -> Result<Self> {
        let groups = fusion::groups(graph, backends[Place::Device as usize].limits(), fuse);
        let mut last_use = vec![0; graph.entries.len()];
        for (turn, group) in groups.iter().enumerate() {
            inputs(graph, group).for_each(|value| last_use[value] = turn);
        }
        let fallback_of = vec![None; graph.entries.len()];
        let mut planner =
            Planner { graph, backends, last_use, fallback_of, slots: Slots::new(graph), plan: Self::default() };
        let turns: Vec<_> = groups.iter().enumerate().collect();
        for (&(turn, group), placed) in turns.iter().zip(planner.compile(&turns, Place::Device)?) {
            planner.schedule(turn, group, placed)?;
        }

        let Planner { slots, mut plan, .. } = planner;
        let computed = graph.entries.iter().enumerate().filter(|(_, entry)| entry.live && entry.op().is_some());
        plan.results = computed.map(|(value, _)| (value, slots.nearest(value, Place::Device))).collect();
        plan.slots = slots.into_slots();
        Ok(plan)
    }
}

/// The node that the group's result starts as a copy of, if it is an update.
fn base(graph: &Graph, group: &Group) -> Option<ValueId> {
    let root = &graph[group.root()];
    let base = root.op().is_some_and(Op::is_update).then(|| root.inputs()[0].value);
    base.filter(|&base| graph[base].op() != Some(Op::Blank))
}

fn inputs<'a>(graph: &'a Graph, group: &'a Group) -> impl Iterator<Item = ValueId> + 'a {
    group.reads(graph).map(|read| read.edge.value).chain(base(graph, group))
}

struct Planner<'a> {
    graph: &'a Graph,
    backends: [&'a dyn Backend; 2],
    /// For each value, the turn of the last group that loads it.
    last_use: Vec<usize>,
    /// For each value computed on the host, its entry in the plan's fallbacks.
    fallback_of: Vec<Option<usize>>,
    slots: Slots<'a>,
    plan: Plan,
}

/// A group, compiled for one place.
struct Placed {
    place: Place,
    lowered: Lowered,
    sub_kernels: Vec<(SubKernel, Prepared)>,
}

impl Planner<'_> {
    fn schedule(&mut self, turn: usize, group: &Group, on_device: Result<Placed, Unsupported>) -> Result<()> {
        let placed = match on_device {
            Ok(placed) => placed,
            Err(unsupported) => {
                let fallback = Some(self.plan.fallbacks.len());
                group.members.iter().for_each(|member| self.fallback_of[member.value] = fallback);
                self.plan.fallbacks.push((unsupported, 0));
                self.compile(&[(turn, group)], Place::Host)?.remove(0).map_err(
                    |Unsupported { op, dtype, reason }| Error::Argument { op, operands: dtype.to_string(), reason },
                )?
            }
        };
        let Placed { place, lowered, sub_kernels } = placed;
        let buffers: Vec<SlotId> = lowered.buffers.iter().map(|&bound| self.bind(turn, group, bound, place)).collect();
        self.count(&lowered.kernel, place, sub_kernels.len());
        for (SubKernel { kernel, shifts }, prepared) in sub_kernels {
            let offsets = lowered.offsets.iter().copied().zip(shifts).collect();
            let (kernel, buffers, scalars) = (Arc::new(kernel), buffers.clone(), lowered.scalars.clone());
            self.plan.steps.push(Step::Launch(Launch { place, kernel, prepared, buffers, offsets, scalars }));
        }
        for value in inputs(self.graph, group) {
            if self.dies(value, turn) {
                self.slots.release(value);
            }
        }
        Ok(())
    }

    /// Compiles groups, each with its turn. The backend gets them all at once, so that it can use every core.
    fn compile(&self, groups: &[(usize, &Group)], place: Place) -> Result<Vec<Result<Placed, Unsupported>>> {
        let backend = self.backends[place as usize];
        let limits = backend.limits();
        let split = groups.iter().map(|&(turn, group)| {
            let base = base(self.graph, group);
            let is_expendable = |value| self.dies(value, turn) && Some(value) != base;
            let lowered = lower(self.graph, group, limits.binding_bytes, is_expendable);
            split::split(lowered.kernel.clone(), limits).map(|sub_kernels| (lowered, sub_kernels))
        });
        let split: Vec<_> = split.collect();
        let kernels =
            split.iter().flatten().flat_map(|(_, sub_kernels)| sub_kernels).map(|sub_kernel| &sub_kernel.kernel);
        let mut prepared = backend.prepare_all(&kernels.collect::<Vec<_>>())?.into_iter();
        let placed = split.into_iter().map(|split| {
            let (lowered, sub_kernels) = split?;
            let own: Vec<_> = prepared.by_ref().take(sub_kernels.len()).collect();
            let sub_kernels =
                sub_kernels.into_iter().zip(own).map(|(sub_kernel, prepared)| Ok((sub_kernel, prepared?)));
            Ok(Placed { place, lowered, sub_kernels: sub_kernels.collect::<Result<_, Unsupported>>()? })
        });
        Ok(placed.collect())
    }

    /// Whether nothing can read `value` after this turn.
    fn dies(&self, value: ValueId, turn: usize) -> bool {
        !self.graph[value].live && self.last_use[value] == turn
    }

    /// The slot behind a binding, with whatever must be in it before the kernel runs.
    fn bind(&mut self, turn: usize, group: &Group, bound: Bound, place: Place) -> SlotId {
        let base = base(self.graph, group).filter(|_| bound.output == Some(group.root()));
        let is_loaded = |value: ValueId| group.reads(self.graph).any(|read| read.edge.value == value);
        match (bound.input.or(base), bound.output) {
            (Some(input), None) => self.fetch(input, group, place),
            (None, Some(output)) => self.slots.assign(output, place),
            (Some(input), Some(output)) if base.is_none() || (self.dies(input, turn) && !is_loaded(input)) => {
                let slot = self.fetch(input, group, place);
                self.slots.hand_over(input, output, place);
                slot
            }
            (Some(input), Some(output)) => self.copy(input, output, group, place),
            (None, None) => unreachable!("every binding holds a value"),
        }
    }

    fn fetch(&mut self, value: ValueId, group: &Group, place: Place) -> SlotId {
        self.slots.home(value, place).unwrap_or_else(|| self.copy(value, value, group, place))
    }

    /// Copies `source` into a new slot at `place`, which then holds `target`.
    fn copy(&mut self, source: ValueId, target: ValueId, group: &Group, place: Place) -> SlotId {
        let bytes = self.graph[source].bytes();
        if self.slots.home(source, place).is_none() {
            let to_blame = if place == Place::Host { group.root() } else { source };
            if let Some(fallback) = self.fallback_of[to_blame] {
                self.plan.fallbacks[fallback].1 += bytes;
            }
        }
        let from = self.slots.nearest(source, place);
        let to = self.slots.assign(target, place);
        self.plan.steps.push(Step::Copy { from, to, bytes });
        to
    }

    fn count(&mut self, kernel: &Kernel, place: Place, sub_kernels: usize) {
        let cost = &mut self.plan.cost;
        if kernel.flops() > 0 {
            *cost.matmul_flops.entry(kernel.headline().1).or_default() += kernel.flops() as u64;
        }
        if place == Place::Device {
            cost.dispatches += sub_kernels as u64;
            cost.bytes_moved += kernel.bytes_moved() as u64;
        }
    }
}
