//! The best model of a run so far.

use singlet::{Tensor, Variable};

use super::Metric;
use crate::error::Result;
use crate::metrics::Evaluation;

pub(super) struct Best {
    metric: Metric,
    /// The best step and its evaluation.
    leader: Option<(usize, Evaluation)>,
    evaluations_since: usize,
    /// On the host, where memory is less scarce.
    weights: Vec<Vec<f32>>,
}

impl Best {
    pub fn new(metric: Metric) -> Self {
        Self { metric, leader: None, evaluations_since: 0, weights: Vec::new() }
    }

    /// Notes an evaluation, and says whether it beats all before it.
    pub fn observe(&mut self, step: usize, evaluation: Evaluation) -> bool {
        let improved = self.leader.is_none_or(|(_, best)| self.metric.merit(&evaluation) > self.metric.merit(&best));
        if improved {
            (self.leader, self.evaluations_since) = (Some((step, evaluation)), 0);
        } else {
            self.evaluations_since += 1;
        }
        improved
    }

    pub fn evaluations_since(&self) -> usize {
        self.evaluations_since
    }

    pub fn keep(&mut self, parameters: &[(String, Variable)]) -> Result<()> {
        self.weights =
            parameters.iter().map(|(_, variable)| variable.value().to_vec()).collect::<singlet::Result<_>>()?;
        Ok(())
    }

    /// Puts back the weights that were kept, and gives their step and evaluation.
    pub fn restore(self, parameters: &[(String, Variable)]) -> Result<Option<(usize, Evaluation)>> {
        for ((_, variable), values) in parameters.iter().zip(self.weights) {
            let current = variable.value();
            variable.assign(&Tensor::from_slice(&values, current.shape(), current.device())?)?;
        }
        Ok(self.leader)
    }
}
