//! The best model of a run so far.

use std::collections::BTreeMap;

use singlet::nn::Module;
use singlet::{Device, Tensor};

use crate::error::Result;
use crate::metrics::Outcome;
use crate::model::Model;
use crate::recipe::Metric;

pub(super) struct Best {
    metric: Metric,
    /// The best step and its evaluation.
    pub leader: Option<(usize, Outcome)>,
    pub evaluations_since: usize,
    /// On the host, where memory is less scarce.
    pub weights: BTreeMap<String, Tensor>,
}

impl Best {
    pub fn new(metric: Metric) -> Self {
        Self { metric, leader: None, evaluations_since: 0, weights: BTreeMap::new() }
    }

    /// Notes an evaluation, and says whether it beats all before it.
    pub fn observe(&mut self, step: usize, outcome: &Outcome) -> bool {
        let merit = |outcome: &Outcome| self.metric.merit(&outcome.evaluation);
        let improved = self.leader.as_ref().is_none_or(|(_, best)| merit(outcome) > merit(best));
        if improved {
            (self.leader, self.evaluations_since) = (Some((step, outcome.clone())), 0);
        } else {
            self.evaluations_since = self.evaluations_since.saturating_add(1);
        }
        improved
    }

    pub fn keep(&mut self, model: &Model) -> Result<()> {
        for (name, weights) in model.state() {
            self.weights.insert(name, weights.to_device(&Device::cpu())?);
        }
        Ok(())
    }

    /// Puts back the weights that were kept, and gives their step and evaluation.
    pub fn restore(self, model: &Model) -> Result<Option<(usize, Outcome)>> {
        if self.leader.is_some() {
            model.load_state(&self.weights)?;
        }
        Ok(self.leader)
    }
}
