//! Turns a graph into steps: decides where each kernel runs, what is transferred for it, and which slots it binds.

use std::collections::BTreeMap;
use std::sync::Arc;

use singlet_ir::{DType, Error, Result};
use smallvec::SmallVec;

use crate::claim::{Claim, Runner, expand_and_compile};
use crate::graph::{Graph, Number, Offset, ValueId};
use crate::group::{Group, Kind};
use crate::lower::{Bound, Lowered, lower};
use crate::outline::Outline;
use crate::slots::{Slot, SlotId, Slots};
use crate::split::SubKernel;
use crate::{Backend, Kernel, KernelTime, Place, Prepared, Unsupported, barriers, fusion, split, waves};

/// How to compute a graph. It owns no memory, so it serves every trace of that graph.
#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub slots: Vec<Slot>,
    /// The slots that are filled from a pool, in the order in which to ask for them. Those of results come last: they
    /// are kept for the next step, and the others then get the same buffers at every step.
    pub leased: Vec<SlotId>,
    /// Where each live node that the plan computes ends up, after its index in the trace.
    pub results: Vec<(usize, SlotId)>,
    /// Each kernel that runs on the host for want of a device kernel, and the bytes transferred on its account.
    pub fallbacks: Vec<(Unsupported, usize)>,
    pub cost: Cost,
    /// The number of its primitives, which its own size follows.
    pub primitives: usize,
}

#[expect(clippy::large_enum_variant, reason = "launches that lie side by side in memory are quicker to go through")]
pub enum Step {
    Launch(Launch),
    Copy {
        from: SlotId,
        to: SlotId,
        bytes: usize,
    },
    /// See [`Backend::transition`].
    Transition(Vec<SlotId>),
    Submit,
}

pub struct Launch {
    pub place: Place,
    pub work: Work,
    pub prepared: Prepared,
    pub buffers: SmallVec<[SlotId; 6]>,
    /// Those of them that it writes.
    pub writes: Vec<SlotId>,
    pub offsets: SmallVec<[Offset; 6]>,
    pub scalars: Vec<Number>,
}

/// What a launch does, for a profile.
#[derive(Clone)]
pub enum Work {
    Kernel(Arc<Kernel>),
    Claim(Arc<KernelTime>),
}

impl Launch {
    pub fn reads(&self) -> impl Iterator<Item = SlotId> + '_ {
        self.buffers.iter().copied().filter(|slot| !self.writes.contains(slot))
    }
}

/// What one run of a plan adds to the device's report.
#[derive(Default)]
pub struct Cost {
    pub graph_entries: u64,
    pub dispatches: u64,
    pub barriers: u64,
    pub bytes_moved: u64,
    pub matmul_flops: BTreeMap<DType, u64>,
}

impl Plan {
    /// `backends` are the device and the host. With `fuse` off, each primitive of each definition is a kernel.
    pub fn new(outline: &Outline, backends: [&dyn Backend; 2], fuse: bool) -> Result<Self> {
        let device = backends[Place::Device as usize];
        let target = device.target();
        let (graph, claims) = &mut expand_and_compile(outline, device, fuse)?;
        let groups = waves::ordered(graph, fusion::groups(graph, target, fuse), target);
        let mut last_use = vec![0; graph.entries.len()];
        for (turn, (group, _)) in groups.iter().enumerate() {
            group.inputs(graph).for_each(|value| last_use[value] = turn);
        }
        let (fallback_of, slots) = (vec![None; graph.entries.len()], Slots::new(graph));
        let mut planner =
            Planner { graph, backends, last_use, fallback_of, slots, overlaps: false, plan: Self::default() };

        let turns = groups.iter().map(|(group, _)| group).enumerate();
        let kernels: Vec<_> = turns.filter(|(_, group)| !matches!(group.kind, Kind::Claimed(_))).collect();
        let mut compiled = planner.compile(&kernels, Place::Device)?.into_iter();
        let mut claims: Vec<Option<Claim>> = claims.drain(..).map(Some).collect();
        for (turn, (group, overlaps)) in groups.iter().enumerate() {
            planner.overlaps = *overlaps;
            match group.kind {
                Kind::Claimed(claim) => {
                    planner.schedule_claim(group, claims[claim].take().expect("a claim has one group"))
                }
                _ => planner.schedule(turn, group, compiled.next().expect("each kernel was compiled"))?,
            }
            planner.release_inputs(turn, group);
        }

        let Planner { slots, mut plan, .. } = planner;
        plan.results = graph.results.iter().map(|&(node, value)| (node, slots.nearest(value, Place::Device))).collect();
        plan.slots = slots.into_slots();
        let mut is_result = vec![false; plan.slots.len()];
        plan.results.iter().for_each(|&(_, slot)| is_result[slot] = true);
        plan.leased = (0..plan.slots.len()).filter(|&slot| plan.slots[slot].stored.is_none()).collect();
        plan.leased.sort_by_key(|&slot| is_result[slot]);
        (plan.steps, plan.cost.barriers) = barriers::scheduled(plan.steps, plan.slots.len(), target);
        (plan.cost.graph_entries, plan.primitives) = (outline.entries() as u64, graph.entries.len());
        Ok(plan)
    }
}

struct Planner<'a> {
    graph: &'a Graph,
    backends: [&'a dyn Backend; 2],
    /// For each value, the turn of the last group that loads it.
    last_use: Vec<usize>,
    /// For each value computed on the host, its entry in the plan's fallbacks.
    fallback_of: Vec<Option<usize>>,
    slots: Slots<'a>,
    /// Whether the group at hand is in the same wave as the one before it.
    overlaps: bool,
    plan: Plan,
}

/// What the launches of one kernel's parts have in common. See [`Launch`].
#[derive(Clone)]
struct Operands {
    place: Place,
    buffers: SmallVec<[SlotId; 6]>,
    writes: Vec<SlotId>,
    offsets: SmallVec<[Offset; 6]>,
    scalars: Vec<Number>,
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
        let written = buffers.iter().zip(&lowered.kernel.bindings).filter(|(_, binding)| binding.writable);
        let writes: Vec<SlotId> = written.map(|(&slot, _)| slot).collect();
        let scalars: Vec<Number> = lowered.scalars.iter().map(|&value| self.graph.number(value)).collect();
        let offsets = lowered.offsets.iter().map(|offset| offset.unwrap_or_default()).collect();
        self.launch_all(sub_kernels, Operands { place, buffers: buffers.into(), writes, offsets, scalars });
        Ok(())
    }

    fn launch_all(&mut self, sub_kernels: Vec<(SubKernel, Prepared)>, operands: Operands) {
        for (SubKernel { kernel, shifts }, prepared) in sub_kernels {
            let Operands { place, buffers, writes, offsets, scalars } = operands.clone();
            let offsets = offsets.iter().zip(shifts).map(|(offset, shift)| offset.shifted(shift)).collect();
            let work = Work::Kernel(Arc::new(kernel));
            self.plan.steps.push(Step::Launch(Launch { place, work, prepared, buffers, writes, offsets, scalars }));
        }
    }

    fn schedule_claim(&mut self, group: &Group, Claim { name, runner, scalars }: Claim) {
        let (graph, place) = (self.graph, Place::Device);
        let (inputs, outputs) = (graph[group.root()].inputs(), group.members.iter().rev().map(|member| member.value));
        let mut buffers: SmallVec<_> = inputs.iter().map(|edge| self.fetch(edge.value, group, place)).collect();
        let writes: Vec<SlotId> = outputs.clone().map(|value| self.slots.assign(value, place, self.overlaps)).collect();
        buffers.extend_from_slice(&writes);
        let mut offsets: SmallVec<_> = inputs.iter().map(|edge| edge.offset.unwrap_or_default()).collect();
        let prepared = match runner {
            Runner::Backend(prepared) => prepared,
            Runner::Kernel(kernel, sub_kernels) => {
                self.count(&kernel, place, sub_kernels.len());
                offsets.resize(kernel.operands.len(), Offset::default());
                return self.launch_all(sub_kernels, Operands { place, buffers, writes, offsets, scalars });
            }
        };

        let loaded =
            inputs.iter().map(|edge| edge.layout.len().min(graph[edge.value].len) * graph[edge.value].dtype.bytes());
        let bytes = loaded.chain(outputs.map(|value| graph[value].bytes())).sum();
        self.plan.cost.dispatches += 1;
        self.plan.cost.bytes_moved += bytes as u64;
        let variant = self.backends[place as usize].variant(&prepared);
        let (dtype, shape) = (graph[inputs[0].value].dtype, inputs[0].layout.shape.to_vec());
        let work =
            Work::Claim(Arc::new(KernelTime { family: name, ..KernelTime::custom(variant, dtype, shape, bytes) }));
        self.plan.steps.push(Step::Launch(Launch { place, work, prepared, buffers, writes, offsets, scalars }));
    }

    fn release_inputs(&mut self, turn: usize, group: &Group) {
        for value in group.inputs(self.graph) {
            if self.dies(value, turn) {
                self.slots.release(value);
            }
        }
    }

    /// Compiles groups, each with its turn. The backend gets them all at once, so that it can use every core.
    fn compile(&self, groups: &[(usize, &Group)], place: Place) -> Result<Vec<Result<Placed, Unsupported>>> {
        let backend = self.backends[place as usize];
        let limits = backend.target().limits;
        let split = groups.iter().map(|&(turn, group)| {
            let base = group.base(self.graph);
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
        let base = group.base(self.graph).filter(|_| bound.output == Some(group.root()));
        let is_loaded = |value: ValueId| group.reads(self.graph).any(|read| read.edge.value == value);
        match (bound.input.or(base), bound.output) {
            (Some(input), None) => self.fetch(input, group, place),
            (None, Some(output)) => self.slots.assign(output, place, self.overlaps),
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
        let to = self.slots.assign(target, place, false);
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
