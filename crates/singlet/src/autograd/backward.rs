//! The backward pass of a training step: from a loss to all its variables, untracked.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::pass::{Pass, RELEASED};
use super::{Edge, Edges, Record, no_grad};
use crate::gradients::{Collector, SlabPart};
use crate::origin::Origin;
use crate::{Gradients, Result, Tensor};

/// What a backward pass is going to meet.
#[derive(Default)]
struct Survey {
    /// The id and the place of a packed variable, for each edge that ends at one.
    packed: Vec<(u64, SlabPart)>,
    has_eager_edge: bool,
    /// There is a variable, or a released record that may have led to one.
    may_reach_variable: bool,
}

impl Survey {
    fn of(root: &Arc<Record>) -> Self {
        let (mut survey, mut seen, mut stack) = (Self::default(), FxHashSet::default(), vec![root.clone()]);
        while let Some(record) = stack.pop() {
            match &*record.edges.lock() {
                Edges::Leaf(place) => {
                    survey.may_reach_variable = true;
                    survey.packed.extend(place.clone().map(|place| (record.id, place)));
                }
                Edges::Released => survey.may_reach_variable = true,
                Edges::To(edges) if seen.insert(record.id) => {
                    survey.has_eager_edge |= edges.iter().any(|edge| edge.is_eager);
                    stack.extend(edges.iter().filter(|edge| edge.carries_gradient()).map(|edge| edge.input.clone()));
                }
                Edges::To(_) | Edges::Input => {}
            }
        }
        survey
    }
}

/// Lets go of all the edges that a gradient reaches from `root`.
fn release_all(root: &Arc<Record>) {
    for record in root.reached(0, Edge::carries_gradient) {
        if let edges @ Edges::To(_) = &mut *record.edges.lock() {
            *edges = Edges::Released;
        }
    }
}

impl Tensor {
    /// The gradients of this one-element tensor with respect to the variables that it depends on.
    ///
    /// The tape is released, so a loss that is kept afterwards pins no activations. The gradients are not tracked:
    /// [`grad`](Self::grad) gives ones that are.
    pub fn backward(&self) -> Result<Gradients> {
        no_grad(|| self.differentiate(false))
    }

    /// As [`backward`](Self::backward), but keeps the tape, so that another loss can go back through the same ops.
    pub fn backward_keeping_tape(&self) -> Result<Gradients> {
        no_grad(|| self.differentiate(true))
    }

    fn differentiate(&self, keep_tape: bool) -> Result<Gradients> {
        let refuse = |reason: &str| Tensor::refuse("backward", &[self], reason);
        if self.len() != 1 {
            return Err(refuse("a loss must have one element; take its sum or its mean first"));
        }
        let root = self.record.as_ref().ok_or_else(|| {
            refuse("it depends on no trainable variable, or was detached, or was computed under `no_grad`")
        })?;
        self.check_nan_trace()?;
        let survey = Survey::of(root);
        if !survey.may_reach_variable {
            return Err(refuse("it depends on no trainable variable; `grad` gives the gradient of any other tensor"));
        }

        // A pass that can run out of memory keeps the tape until it is through, so that it can be repeated.
        let can_run_out = survey.has_eager_edge;
        let mut gradients = Collector::new(survey.packed);
        let mut pass = Pass::new(root, self.seed())?;
        while let Some(mut visit) = pass.next_visit()? {
            let edges = match &mut *visit.record.edges.lock() {
                Edges::Leaf(_) => {
                    gradients.add(&[(visit.record.id, visit.gradient)]);
                    continue;
                }
                Edges::Input => continue,
                Edges::Released => return Err(refuse(RELEASED)),
                Edges::To(edges) if keep_tape || can_run_out => edges.clone(),
                state => match std::mem::replace(state, Edges::Released) {
                    Edges::To(edges) => edges,
                    _ => unreachable!("the other states were matched above"),
                },
            };
            let mut completed = Vec::new();
            for mut edge in edges.into_iter().filter(Edge::carries_gradient) {
                pass.follow(&mut visit, &mut edge)?;
                let id = edge.input.id;
                if gradients.completes(id)
                    && let Some(terms) = pass.take(id)
                {
                    let _origin = Origin::backward(edge.op);
                    completed.push((id, terms.sum()?));
                    // A vector waits for the next, so that a norm's weight and bias are written by one kernel.
                    if edge.shape.len() > 1 {
                        gradients.add(&std::mem::take(&mut completed));
                    }
                }
            }
            gradients.add(&completed);
        }
        if can_run_out && !keep_tape {
            release_all(root);
        }
        self.device().executor().note_activations(pass.activations.peak_bytes());
        if self.is_pending() {
            self.device().anticipate(&self.view().node);
        }
        Ok(gradients.finish())
    }

    /// Ones: this tensor's gradient with respect to itself.
    pub(super) fn seed(&self) -> Tensor {
        self.constant(1.0, self.dtype()).broadcast(self.shape()).with_checks_of(self)
    }
}
