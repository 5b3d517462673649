//! A stretch of recorded work as one composite, so that it can be recorded again at the cost of one op.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{Definition, Operands, Output, Outputs};
use crate::{CallCopies, Node, Target, View};

/// Its inputs and outputs are whole nodes, with one axis. Its scalars stand in for those inside it that have a
/// [`slot`](crate::Scalar::slot). Only clones are equal.
#[derive(Clone)]
pub struct Captured(Arc<Template>);

/// A copy of the work that holds no values, and that nothing ever flushes.
struct Template {
    inputs: Vec<Arc<Node>>,
    outputs: Vec<View>,
    nodes: usize,
}

impl Captured {
    /// The work from `inputs` to `outputs`. `None` unless all of it is pending, and was recorded after the id `start`.
    pub fn new(start: u64, inputs: &[Arc<Node>], outputs: &[Arc<Node>]) -> Option<Self> {
        let stand_ins: Vec<_> = inputs.iter().map(|input| Node::stand_in(input.dtype, input.len)).collect();
        let outputs: Vec<View> = outputs.iter().cloned().map(View::flat).collect();
        let (outputs, nodes) = copied(start, &outputs, inputs.iter().zip(&stand_ins))?;
        Some(Self(Arc::new(Template { inputs: stand_ins, outputs, nodes })))
    }

    /// How many nodes it stands for.
    pub fn nodes(&self) -> usize {
        self.0.nodes
    }
}

/// Copies what was recorded after `start` behind `views`, with the second node of each pair in place of the first. Also
/// returns the number of copies. `None` if that work rests on any other node.
fn copied<'a>(
    start: u64,
    views: &[View],
    substitutes: impl Iterator<Item = (&'a Arc<Node>, &'a Arc<Node>)>,
) -> Option<(Vec<View>, usize)> {
    let mut copies: HashMap<u64, Arc<Node>> = substitutes.map(|(old, new)| (old.id, new.clone())).collect();
    let (recorded, mut calls) = (View::recorded_after(start, views), CallCopies::default());
    for (node, producer) in &recorded {
        if !producer.inputs().all(|input| copies.contains_key(&input.node.id)) {
            return None;
        }
        let copy = producer.copy(node.dtype, node.len, &mut calls, |input| copies[&input.id].clone());
        copies.insert(node.id, copy);
    }
    let views = views.iter().map(|view| Some(View::flat(copies.get(&view.node.id)?.clone())));
    Some((views.collect::<Option<_>>()?, recorded.len()))
}

impl Definition for Captured {
    fn outputs(&self, _: Operands<'_>) -> Outputs<Output> {
        self.0.outputs.iter().map(|output| Output::row_major(output.dtype(), output.shape())).collect()
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let substitutes = self.0.inputs.iter().zip(inputs.iter().flatten().map(|input| &input.node));
        copied(0, &self.0.outputs, substitutes).expect("a template rests only on its inputs").0.into()
    }
}

impl PartialEq for Captured {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Captured {}

impl Hash for Captured {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Captured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Captured({} nodes)", self.0.nodes)
    }
}
