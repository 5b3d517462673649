//! Turns what was recorded into primitives that the target can run.
//!
//! A composite becomes a claim if it has kernels of its own, and is otherwise replaced by its definition. A sum that is too long
//! is replaced by its stages, and an update with too many parts by several. Definitions and stages are recorded like any
//! op, on *stand-ins* for their operands, and the new nodes are then expanded in turn.

mod kernels;

use rustc_hash::FxHashMap;
use singlet_ir::composite::{Operands, Output};
use singlet_ir::{
    Composite, DType, Error, Layout, Node, Op, Pointwise, Producer, Result, Scalar, Target, View, stages,
};

use crate::Prepared;
use crate::claim::{Claim, Runner};
use crate::graph::{Definition, Edge, Entry, Graph, Number, Offset, ValueId, alignment_of};
use crate::outline::{Array, Item, Outline};

/// The most parts that one kernel writes into one array.
const MAX_PARTS: usize = 8;

/// What may take the place of a composite's definition.
#[derive(Clone, Copy)]
pub struct Claimant<'a> {
    /// Asks a backend for a kernel of its own. See [`Backend::claim`](crate::Backend::claim).
    pub ask: &'a dyn Fn(&Composite, Operands<'_>) -> Option<Prepared>,
    /// Whether the kernels of [`attention`](crate::attention) and [`lines`](crate::lines) are used where they suit.
    pub has_kernels: bool,
}

impl Claimant<'_> {
    pub const NONE: Self = Self { ask: &|_, _| None, has_kernels: false };
}

/// A composite with its operands.
#[derive(PartialEq)]
struct Application {
    composite: Composite,
    inputs: Vec<Option<Edge>>,
    scalars: Vec<Option<(DType, Number)>>,
}

impl Application {
    fn claim(&self, runner: Runner) -> Claim {
        let scalars = self.scalars.iter().flatten().map(|&(_, number)| number).collect();
        Claim { name: self.composite.name(), runner, scalars }
    }
}

/// The value of each output of a composite, unless it is empty.
type Values = Vec<Option<ValueId>>;

/// What each node that was recorded here stands for, by its id. The edge's own layout is of no interest.
type Known = FxHashMap<u64, Edge>;

/// The graph of an outline, and the claims that its entries name.
pub fn expand(outline: &Outline, target: &Target, claimant: Claimant<'_>) -> Result<(Graph, Vec<Claim>)> {
    let mut expander =
        Expander { target, claimant, graph: Graph::default(), claims: Vec::new(), pads: FxHashMap::default() };
    let (items, mut reader) = outline.read();
    let mut scalars = (0..).map(Number::Traced);
    // The value of each node of the trace, and those of the last call's outputs.
    let (mut values, mut outputs) = (Vec::<ValueId>::new(), Values::new());
    for &item in items {
        let mut next_edge = || reader.edge().map(|edge| Edge { value: values[edge.value], ..edge });
        let (value, live) = match item {
            Item::Stored(place, Array { dtype, len, live }) => {
                (expander.push(Definition::Stored(place, values.len()), dtype, len), live)
            }
            Item::Primitive(op, inputs, Array { dtype, len, live }) => {
                let inputs = (0..inputs).filter_map(|_| next_edge()).collect();
                let number = (op == Op::Constant).then(|| scalars.next()).flatten().unwrap_or(Number::Fixed(0.0));
                (expander.primitive(op, inputs, number, dtype, len), live)
            }
            Item::Call(inputs, count) => {
                let inputs = (0..inputs).map(|_| next_edge()).collect();
                let scalars = (0..count).map(|_| Some((reader.scalar()?, scalars.next()?))).collect();
                outputs = expander.call(&Application { composite: reader.composite().clone(), inputs, scalars });
                continue;
            }
            Item::Output(index, array) => (outputs[index].expect("an empty output has no node"), array.live),
        };
        expander.graph.entries[value].live = live;
        if live && !matches!(item, Item::Stored(..)) {
            expander.graph.results.push((values.len(), value));
        }
        values.push(value);
    }

    let Expander { mut graph, claims, .. } = expander;
    graph.prune();
    match graph.entries.iter().find(|entry| i32::try_from(entry.len).is_err()) {
        None => Ok((graph, claims)),
        Some(&Entry { dtype, len, .. }) => Err(Error::Argument {
            op: "plan",
            operands: format!("{dtype}[{len}]"),
            reason: "an op needs this on its way, and an array must have fewer than 2^31 elements; use a smaller batch"
                .into(),
        }),
    }
}

struct Expander<'a> {
    target: &'a Target,
    claimant: Claimant<'a>,
    graph: Graph,
    claims: Vec<Claim>,
    /// The paddings that definitions have made so far, by the value that was padded.
    pads: FxHashMap<Option<ValueId>, Vec<(Application, Values)>>,
}

impl Expander<'_> {
    fn push(&mut self, definition: Definition, dtype: DType, len: usize) -> ValueId {
        self.graph.entries.push(Entry { definition, dtype, len, live: false });
        self.graph.entries.len() - 1
    }

    fn primitive(&mut self, op: Op, inputs: Vec<Edge>, number: Number, dtype: DType, len: usize) -> ValueId {
        let mut known = Known::default();
        let mut stand_in = |input: usize| self.stand_in(&inputs[input], &mut known);
        let staged = match op {
            Op::Reduce { reduction, axes } => stages::reduction(&stand_in(0), reduction, axes, self.target),
            Op::Matmul(axes) => stages::product(&Vec::from_iter((0..inputs.len()).map(stand_in)), axes, self.target),
            // Under an offset, the rest of the array would have no view.
            Op::ScatterAdd if inputs[0].offset.is_none() => {
                let operands = [0, 1, 2].map(stand_in);
                stages::scatter(&operands, self.target).or_else(|| self.sorted_scatter(&operands, &mut known))
            }
            Op::SliceUpdate => return self.update(&inputs, dtype, len),
            _ => None,
        };
        match staged {
            Some(result) => self.import(&[Output::row_major(dtype, result.shape()).holding(result)], known, &[])[0],
            None => self.push(Definition::Computed(op, inputs, number), dtype, len),
        }
    }

    /// An update as a chain of those that one kernel can bind. `inputs` are pairs of a region and its values.
    fn update(&mut self, inputs: &[Edge], dtype: DType, len: usize) -> ValueId {
        let limits = self.target.limits;
        let fit = |parts: &[[Edge; 2]]| span_of(parts).unwrap_or(len) * dtype.bytes() <= limits.binding_bytes;
        let (mut base, mut rest) = (inputs[0].value, inputs.as_chunks().0);
        while !rest.is_empty() {
            let most = rest.len().min(MAX_PARTS).min(limits.bindings - 1);
            let count = (2..=most).rev().find(|&count| fit(&rest[..count])).unwrap_or(1);
            let parts = rest.split_off(..count).expect("there are that many parts");
            let inputs = parts.iter().cloned().flat_map(|[region, values]| [Edge { value: base, ..region }, values]);
            base = self.push(Definition::Computed(Op::SliceUpdate, inputs.collect(), Number::Fixed(0.0)), dtype, len);
        }
        base
    }

    /// The first outputs of a call, as far as kernels of its own give them.
    fn claimed(&mut self, call: &Application, arrays: Operands<'_>, declared: &[Output], known: &mut Known) -> Values {
        let Some(prepared) = (self.claimant.ask)(&call.composite, arrays) else {
            return self.own_kernels(call, arrays, declared, known);
        };
        let inputs = call.inputs.iter().flatten().cloned().collect();
        self.claim(call.claim(Runner::Backend(prepared)), inputs, declared).into_iter().map(Some).collect()
    }

    fn claim(&mut self, claim: Claim, inputs: Vec<Edge>, outputs: &[Output]) -> Vec<ValueId> {
        let number = self.claims.len();
        self.claims.push(claim);
        let definition = || Definition::Claimed(number, inputs.clone());
        outputs.iter().map(|output| self.push(definition(), output.dtype, output.layout.len())).collect()
    }

    fn call(&mut self, call: &Application) -> Values {
        let Application { composite, inputs, scalars } = call;
        let mut known = Known::default();
        let arrays: Vec<_> = inputs.iter().map(|edge| Some(self.stand_in(edge.as_ref()?, &mut known))).collect();
        let declared = composite.outputs(&arrays);
        let is_empty =
            declared.iter().any(|output| output.layout.is_empty()) || arrays.iter().flatten().any(View::is_empty);
        let mut values = if is_empty { Values::new() } else { self.claimed(call, &arrays, &declared, &mut known) };
        if values.len() == declared.len() {
            return values;
        }

        let mut constant = |(dtype, number): (DType, Number)| {
            let value = self.push(Definition::Computed(Op::Constant, Vec::new(), number), dtype, 1);
            self.stand_in(&whole(value, &[]), &mut known)
        };
        let numbers: Vec<_> = scalars.iter().map(|scalar| scalar.map(&mut constant)).collect();
        let first_new = self.graph.entries.len();
        let mut results = composite.expand(&arrays, &numbers, self.target);
        results.retain(|result| !result.is_empty());
        let mut imported = self.import(&results, known, scalars).into_iter();

        for (index, output) in declared.iter().enumerate() {
            let value = (!output.layout.is_empty()).then(|| imported.next()).flatten();
            if index < values.len() {
                continue;
            }
            // Each output gets a buffer to itself, even if the definition just passes something on.
            let is_shared = |value: ValueId| value < first_new || values.contains(&Some(value));
            values.push(value.map(|value| if is_shared(value) { self.copy(value) } else { value }));
        }
        values
    }

    /// The same for a call in a definition. A padding that is equal to an earlier one shares its result.
    fn nested_call(&mut self, call: Application) -> Values {
        if !matches!(call.composite, Composite::Pad(_)) {
            return self.call(&call);
        }
        let key = call.inputs.iter().flatten().next().map(|edge| edge.value);
        if let Some((_, values)) = self.pads.get(&key).into_iter().flatten().find(|(earlier, _)| *earlier == call) {
            return values.clone();
        }
        let values = self.call(&call);
        self.pads.entry(key).or_default().push((call, values.clone()));
        values
    }

    fn copy(&mut self, value: ValueId) -> ValueId {
        let Entry { dtype, len, .. } = self.graph[value];
        self.primitive(Op::Map(Pointwise::Cast), vec![whole(value, &[len])], Number::Fixed(0.0), dtype, len)
    }

    /// A view that looks like `edge`, of a node that nothing will compute. Offsets in it count from the edge's.
    fn stand_in(&self, edge: &Edge, known: &mut Known) -> View {
        let Entry { dtype, len, .. } = self.graph[edge.value];
        let node = Node::stand_in(dtype, len);
        known.insert(node.id, edge.clone());
        View { node, layout: edge.layout.clone() }
    }

    /// Adds all that lies between the stand-ins and `results`, in the order in which it was recorded. `slots` are the
    /// scalars of the call that is being expanded.
    fn import(&mut self, results: &[View], mut known: Known, slots: &[Option<(DType, Number)>]) -> Vec<ValueId> {
        let number = |Scalar { value, dtype, slot }: Scalar| {
            slot.map_or(Some((dtype, Number::Fixed(value))), |slot| slots[slot as usize])
        };
        let mut outputs: FxHashMap<u64, Values> = FxHashMap::default();
        for (node, producer) in View::recorded_after(0, results) {
            let edge = |view: &View| edge_of(view, &known[&view.node.id]);
            let value = match producer {
                Producer::Primitive { op, inputs, scalar } => {
                    self.primitive(op, inputs.iter().map(edge).collect(), Number::Fixed(scalar), node.dtype, node.len)
                }
                Producer::Output(call, index) => {
                    let values = outputs.entry(call.id).or_insert_with(|| {
                        let inputs = call.inputs.iter().map(|input| input.as_ref().map(edge)).collect();
                        let scalars = call.scalars.iter().map(|scalar| scalar.and_then(number)).collect();
                        self.nested_call(Application { composite: call.composite.clone(), inputs, scalars })
                    });
                    values[index].expect("an empty output has no node")
                }
            };
            known.insert(node.id, whole(value, &[]));
        }
        results.iter().map(|result| known[&result.node.id].value).collect()
    }
}

fn whole(value: ValueId, shape: &[usize]) -> Edge {
    Edge { value, layout: Layout::contiguous(shape), offset: None, alignment: alignment_of(0) }
}

/// The edge for a view of a node that stands for `origin`.
fn edge_of(View { node, layout }: &View, origin: &Edge) -> Edge {
    // A masked factor can have the size of its node, and yet be shifted against it.
    if layout.covers(node.len) && layout.offset == 0 && origin.offset.is_none() {
        return Edge { layout: Layout { offset: 0, ..layout.clone() }, ..whole(origin.value, &[]) };
    }
    Edge {
        value: origin.value,
        layout: Layout { offset: 0, ..layout.clone() },
        offset: Some(origin.offset.unwrap_or_default().shifted(layout.offset)),
        alignment: origin.alignment.min(alignment_of(layout.offset)),
    }
}

/// How many elements the regions of `parts` span together, if their offsets are part of the plan.
fn span_of(parts: &[[Edge; 2]]) -> Option<usize> {
    let (mut start, mut end) = (isize::MAX, isize::MIN);
    for [region, _] in parts {
        let Offset { traced: None, shift } = region.offset.unwrap_or_default() else { return None };
        let span = region.layout.span();
        (start, end) = (start.min(shift + span.start), end.max(shift + span.end));
    }
    Some((end - start) as usize)
}
