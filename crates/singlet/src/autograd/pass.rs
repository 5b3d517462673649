//! One walk back over the tape, which `backward` and `grad` each steer in their own way.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Edge, Gives, Record, Source, is_recording};
use crate::gradients::Terms;
use crate::origin::Origin;
use crate::recompute::Activations;
use crate::{DType, Result, Tensor, autocast};

pub const RELEASED: &str = "an earlier call released its tape; make that one `backward_keeping_tape`";

/// The gradients are tracked if this thread is recording.
pub struct Pass {
    /// The terms so far, by the id of the record.
    waiting: BTreeMap<u64, (Arc<Record>, Terms)>,
    pub activations: Activations,
}

/// A record whose gradient is complete.
pub struct Visit {
    pub record: Arc<Record>,
    pub gradient: Tensor,
    /// What its earlier edges have left for the later ones.
    shared: Vec<Tensor>,
}

impl Pass {
    pub fn new(root: &Arc<Record>, seed: Tensor) -> Result<Self> {
        let mut terms = Terms::new(seed.shape());
        terms.add(None, seed)?;
        Ok(Self { waiting: BTreeMap::from([(root.id, (root.clone(), terms))]), activations: Activations::default() })
    }

    /// The latest record that has a term. Nothing that is left can give it another.
    pub fn next_visit(&mut self) -> Result<Option<Visit>> {
        let Some((_, (record, terms))) = self.waiting.pop_last() else { return Ok(None) };
        Ok(Some(Visit { record, gradient: terms.sum()?, shared: Vec::new() }))
    }

    /// Takes out the terms of a record that will get no more.
    pub fn take(&mut self, id: u64) -> Option<Terms> {
        self.waiting.remove(&id).map(|(_, terms)| terms)
    }

    /// Gives the edge's input its term.
    pub fn follow(&mut self, visit: &mut Visit, edge: &mut Edge) -> Result<()> {
        let _origin = Origin::backward(edge.op);
        let mut saved = self.saved_by(edge, visit);
        let (_, terms) =
            self.waiting.entry(edge.input.id).or_insert_with(|| (edge.input.clone(), Terms::new(&edge.shape)));
        if let Gives::Sum = edge.gives {
            saved.push(terms.take_whole().unwrap_or_else(|| visit.gradient.widened().zeros_shaped(&edge.shape)));
        }
        let part = visit.apply(edge, &saved)?;
        let (slice, part) = match edge.gives {
            Gives::Slice(slice) => (Some(slice), part),
            _ => (None, part.sum_to(&edge.shape).into_dtype(edge.dtype)),
        };
        part.check_nan_trace()?;
        terms.add(slice, part)
    }

    /// For an edge whose input needs no gradient: does only what the later edges rely on.
    pub fn pass_over(&mut self, visit: &mut Visit, edge: &mut Edge) -> Result<()> {
        if let Gives::Terms = edge.gives {
            let _origin = Origin::backward(edge.op);
            let saved = self.saved_by(edge, visit);
            visit.apply(edge, &saved)?;
        }
        Ok(())
    }

    fn saved_by(&mut self, edge: &mut Edge, visit: &Visit) -> Vec<Tensor> {
        let mut saved = std::mem::take(&mut edge.saved);
        self.activations.fetch(&mut saved, edge.block.as_deref());
        if is_recording() {
            for (tensor, source) in saved.iter_mut().zip(&edge.sources) {
                tensor.record = match source {
                    Source::Constant => None,
                    Source::Tracked(record) => Some(record.clone()),
                    Source::Result => Some(visit.record.clone()),
                };
            }
        }
        saved
    }
}

impl Visit {
    fn apply(&mut self, edge: &Edge, saved: &[Tensor]) -> Result<Tensor> {
        autocast(DType::F32, || (edge.rule)(&self.gradient, saved, &mut self.shared))
    }
}
