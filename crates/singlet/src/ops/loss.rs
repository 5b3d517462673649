//! Losses.

use singlet_ir::Dims;

use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{Result, Tensor};

/// How a loss combines its elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean, over the targets that are not ignored.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Not at all: the loss has the targets' shape.
    None,
}

/// The optional parts of a loss over classes.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LossOptions {
    reduction: Reduction,
    ignore_index: i32,
    label_smoothing: f64,
}

impl Default for LossOptions {
    fn default() -> Self {
        Self { reduction: Reduction::Mean, ignore_index: -100, label_smoothing: 0.0 }
    }
}

impl LossOptions {
    /// PyTorch's defaults: the mean, ignoring targets of -100, with no smoothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the elements are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// The target that has no loss and no gradient.
    pub fn ignore_index(self, ignore_index: i32) -> Self {
        Self { ignore_index, ..self }
    }

    /// The share of each target that is spread evenly over all the classes.
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }
}

/// The targets of a loss over classes, checked, with an axis of size 1 where the scores have their classes.
struct Targets {
    axis: usize,
    classes: Tensor,
    is_counted: Tensor,
}

impl Tensor {
    /// The mean cross-entropy of logits `[classes]` or `[batch, classes, ..]` against integer targets, which have that
    /// shape without the classes. Targets of -100 are ignored.
    pub fn cross_entropy(&self, targets: &Tensor) -> Result<Tensor> {
        self.cross_entropy_with(targets, LossOptions::new())
    }

    /// [`cross_entropy`](Self::cross_entropy) with options.
    pub fn cross_entropy_with(&self, targets: &Tensor, options: LossOptions) -> Result<Tensor> {
        let _origin = Origin::forward("cross_entropy");
        let targets = Targets::new("cross_entropy", self, targets, options)?;
        let (axis, smoothing) = (targets.axis, options.label_smoothing);
        self.under(Policy::Full).in_floats(|logits| {
            let x = logits.detach();
            let peak = x.reduce(singlet_ir::Reduction::Max, &[axis]);
            let total = x.sub(&peak)?.exp()?.total(&[axis]);
            let losses = targets.expected(&x, smoothing, |x| x.sub(&peak))?.subtracted_from(total.log()?)?;

            // The gradient is computed from the logits again, so that the probabilities are never stored.
            let saved = [&x, &peak, &total, &targets.classes];
            let losses = losses.with_gradient(logits, saved, move |g, [x, peak, total, classes]| {
                let count = x.shape()[axis];
                let is_target = x.positions(axis)?.eq(classes)?;
                let [elsewhere, there] =
                    [0.0, 1.0 - smoothing].map(|share| x.constant(share + smoothing / count as f64, x.dtype()));
                x.sub(peak)?.exp()?.div(total)?.sub(is_target.select(there, elsewhere)?)?.mul(g)
            });
            targets.combine(&losses, options.reduction)
        })
    }

    /// The negative log-likelihood: [`cross_entropy_with`](Self::cross_entropy_with) for log-probabilities.
    pub fn nll_loss(&self, targets: &Tensor, options: LossOptions) -> Result<Tensor> {
        let _origin = Origin::forward("nll_loss");
        let targets = Targets::new("nll_loss", self, targets, options)?;
        self.under(Policy::Full).in_floats(|x| {
            targets.combine(&targets.expected(x, options.label_smoothing, |x| Ok(x.clone()))?.neg()?, options.reduction)
        })
    }

    /// The squared differences from `targets`, which have this shape and also get a gradient.
    pub fn mse_loss(&self, targets: &Tensor, reduction: Reduction) -> Result<Tensor> {
        let _origin = Origin::forward("mse_loss");
        self.elementwise_loss("mse_loss", targets, reduction, |x, targets| x.sub(targets)?.square())
    }

    /// The cross-entropy of `sigmoid(self)` against probabilities, which have this shape and also get a gradient.
    pub fn binary_cross_entropy_with_logits(&self, targets: &Tensor, reduction: Reduction) -> Result<Tensor> {
        let _origin = Origin::forward("binary_cross_entropy_with_logits");
        self.elementwise_loss("binary_cross_entropy_with_logits", targets, reduction, |logits, targets| {
            let (x, p) = (logits.detach(), targets.detach());
            // The large terms cancel first, so that a confident, right answer keeps its small loss.
            let losses = x.maximum(0.0)?.sub(x.mul(&p)?)?.add(x.abs()?.neg()?.exp()?.log1p()?)?;
            Ok(losses.with_gradient(logits, [&x, &p], |g, [x, p]| x.sigmoid()?.sub(p)?.mul(g)).with_gradient(
                targets,
                [&x],
                |g, [x]| x.mul(g)?.neg(),
            ))
        })
    }

    fn elementwise_loss(
        &self,
        op: &'static str,
        targets: &Tensor,
        reduction: Reduction,
        loss: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.require_float(op)?;
        if self.shape() != targets.shape() {
            return Err(Tensor::refuse(op, &[self, targets], "their shapes must be equal"));
        }
        let (x, targets, dtype) = self.paired(op, targets.into(), |dtype| Policy::Full.apply(dtype))?;
        let losses = loss(&x, &targets)?;
        let combined = match reduction {
            Reduction::None => losses,
            Reduction::Sum => losses.sum(.., false)?,
            Reduction::Mean => losses.mean(.., false)?,
        };
        Ok(combined.cast(dtype))
    }
}

impl Targets {
    fn new(op: &'static str, scores: &Tensor, targets: &Tensor, options: LossOptions) -> Result<Self> {
        let refuse = |reason: &str| Tensor::refuse(op, &[scores, targets], reason);
        scores.require_float(op)?;
        Tensor::require_same_device(op, &[scores, targets])?;
        if !(0.0..=1.0).contains(&options.label_smoothing) {
            return Err(refuse(&format!("the label smoothing must be from 0 to 1, not {}", options.label_smoothing)));
        }
        let axis = scores.rank().checked_sub(1).ok_or_else(|| refuse("the scores need an axis of classes"))?.min(1);
        let mut shape = Dims::from_slice(scores.shape());
        let count = shape.remove(axis);
        if targets.shape() != &shape[..] {
            return Err(refuse(&format!(
                "the classes are axis {axis}, so {}",
                targets.wrong_shape("the targets", &shape)
            )));
        }
        let classes = targets.checked_indices(op, count, Some(options.ignore_index))?.unsqueeze(axis as isize)?;
        Ok(Self { axis, is_counted: classes.ne(options.ignore_index)?, classes })
    }

    /// The mean of `adjust(scores)` under each smoothed target. What it is for an ignored target does not matter.
    fn expected(&self, scores: &Tensor, smoothing: f64, adjust: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let picked = adjust(&scores.gathered(self.axis, &self.classes))?;
        if smoothing == 0.0 {
            return Ok(picked);
        }
        picked.mul(1.0 - smoothing)?.add(adjust(scores)?.average(&[self.axis])?.mul(smoothing)?)
    }

    fn combine(&self, losses: &Tensor, reduction: Reduction) -> Result<Tensor> {
        let losses = self.is_counted.select(losses, 0.0)?;
        match reduction {
            Reduction::None => Ok(losses.without_axes(&[self.axis])),
            Reduction::Sum => losses.sum(.., false),
            Reduction::Mean => losses.sum(.., false)?.div(self.is_counted.sum(.., false)?),
        }
    }
}
