//! Cross-entropy and the negative log-likelihood, against one class for each position.

use smallvec::smallvec;

use super::{Definition, Gradient, Operands, Output, Outputs, required, unpack};
use crate::{DType, Dims, Target, View};

/// Inputs: the scores, in f32 or f64, and the classes, which have size 1 along the scores' axis of classes.
/// Scalars: the class that is ignored and, for label smoothing, the share that is kept and the share that is spread.
/// Outputs: the loss, the number of classes that are not ignored and, from logits, each position's largest logit and
/// its sum of exponentials.
///
/// The gradient takes `g`, the two inputs and the outputs after the loss, and the same scalars. It computes the
/// probabilities again, so that they are never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClassLoss {
    /// The axis of the classes.
    pub axis: usize,
    /// Whether the scores are logits, and not yet log-probabilities.
    pub takes_logits: bool,
    /// How the positions' losses are combined.
    pub reduction: LossReduction,
}

/// How a loss combines its elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LossReduction {
    /// Their mean, over the targets that are not ignored.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Not at all: the loss has the targets' shape.
    None,
}

impl Definition for ClassLoss {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [scores, classes] = required(inputs);
        let shape =
            if self.reduction == LossReduction::None { &classes.without_axis(self.axis).layout.shape[..] } else { &[] };
        let mut outputs: Outputs<_> =
            smallvec![Output::row_major(scores.dtype(), shape), Output::row_major(DType::I32, &[])];
        if self.takes_logits {
            outputs.extend([(); 2].map(|()| Output::reduced(scores, &[self.axis])));
        }
        outputs
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([scores, classes], ([ignored], [kept, spread])) = (required(inputs), unpack(scalars));
        let statistics = self.takes_logits.then(|| {
            let peak = scores.amax(&[self.axis]);
            let total = (scores - &peak).exp().sum(&[self.axis]);
            [peak, total]
        });
        let shifted = |scores: &View| statistics.as_ref().map_or_else(|| scores.clone(), |[peak, _]| scores - peak);

        // What is gathered for an ignored class does not matter.
        let mut expected = shifted(&scores.gather(self.axis, classes));
        if let Some((kept, spread)) = kept.zip(spread) {
            expected = expected * kept + shifted(scores).mean(&[self.axis]) * spread;
        }
        let losses = statistics.as_ref().map_or_else(|| expected.neg(), |[_, total]| total.log() - &expected);
        let is_counted = classes.ne(ignored);
        let losses = is_counted.select(losses, 0.0);

        let all: Dims = (0..classes.rank()).collect();
        let total = (self.reduction != LossReduction::None).then(|| losses.sum(&all).reshaped(&[]));
        let count = is_counted.sum(&all).reshaped(&[]);
        let loss = match total {
            None => losses.without_axis(self.axis),
            Some(total) if self.reduction == LossReduction::Mean => total / &count,
            Some(total) => total,
        };
        [loss, count].into_iter().chain(statistics.into_iter().flatten()).collect()
    }
}

impl Definition for Gradient<ClassLoss> {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [_, scores] = required(inputs);
        smallvec![Output::like(scores)]
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([g, scores, classes], [count, peak, total]) = unpack(inputs);
        let (([ignored], [kept, spread]), ClassLoss { axis, reduction, .. }) = (unpack(scalars), self.0);
        let g = match (reduction, count) {
            (LossReduction::None, _) => g.with_axis(axis),
            (LossReduction::Mean, Some(count)) => g / count,
            _ => g.clone(),
        };
        let g = classes.ne(ignored).select(g, 0.0);

        let is_target = scores.positions(axis).eq(classes);
        let smoothed = kept.zip(spread).map(|(kept, spread)| {
            let elsewhere = spread / scores.shape()[axis];
            is_target.select(kept + &elsewhere, elsewhere)
        });
        let gradient = match (peak.zip(total), smoothed) {
            (Some((peak, total)), smoothed) => {
                let wanted = smoothed.unwrap_or_else(|| is_target.cast(scores.dtype()));
                ((scores - peak).exp() / total - wanted) * g
            }
            (None, Some(smoothed)) => smoothed * g.neg(),
            (None, None) => is_target.select(g.neg(), 0.0),
        };
        smallvec![gradient.broadcast(scores.shape())]
    }
}
