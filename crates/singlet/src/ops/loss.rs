//! Losses.

use singlet_ir::composite::{ClassLoss, Gradient};
use singlet_ir::{Dims, Scalar};

use super::Backward;
use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{DType, Reduction, Result, Tensor};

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

/// A loss over classes whose operands have been checked.
struct Checked {
    composite: ClassLoss,
    /// With an axis of size 1 where the scores have their classes.
    classes: Tensor,
    scalars: [Option<Scalar>; 3],
}

impl Tensor {
    /// The mean cross-entropy of logits `[classes]` or `[batch, classes, ..]` against integer targets, which have that
    /// shape without the classes. Targets of -100 are ignored.
    pub fn cross_entropy(&self, targets: &Tensor) -> Result<Tensor> {
        self.cross_entropy_with(targets, LossOptions::new())
    }

    /// [`cross_entropy`](Self::cross_entropy) with options.
    pub fn cross_entropy_with(&self, targets: &Tensor, options: LossOptions) -> Result<Tensor> {
        self.class_loss("cross_entropy", targets, options, true)
    }

    /// The negative log-likelihood: [`cross_entropy_with`](Self::cross_entropy_with) for log-probabilities.
    pub fn nll_loss(&self, targets: &Tensor, options: LossOptions) -> Result<Tensor> {
        self.class_loss("nll_loss", targets, options, false)
    }

    fn class_loss(
        &self,
        op: &'static str,
        targets: &Tensor,
        options: LossOptions,
        takes_logits: bool,
    ) -> Result<Tensor> {
        let _origin = Origin::forward(op);
        let Checked { composite, classes, scalars } = Checked::new(op, self, targets, options, takes_logits)?;
        self.under(Policy::Full).in_floats(|x| {
            let mut outputs = Tensor::call(composite, &[Some(x), Some(&classes)], &scalars);
            let loss = outputs.remove(0);
            let count = outputs.first().filter(|_| options.reduction == Reduction::Mean);
            let saved = [Some(x), Some(&classes), count, outputs.get(1), outputs.get(2)];
            Ok(Backward::new(Gradient(composite), &saved, &scalars).attach(loss, &[Some(x)]))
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
            Ok(losses.with_gradient(logits, [logits, targets], |g, [x, p]| x.sigmoid()?.sub(p)?.mul(g)).with_gradient(
                targets,
                [logits],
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
            Reduction::Mean => losses.mean(.., false)?,
            Reduction::Sum => losses.sum(.., false)?,
            _ => losses,
        };
        Ok(combined.cast(dtype))
    }
}

impl Checked {
    fn new(
        op: &'static str,
        scores: &Tensor,
        targets: &Tensor,
        options: LossOptions,
        takes_logits: bool,
    ) -> Result<Self> {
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
        let LossOptions { reduction, ignore_index, label_smoothing: smoothing } = options;
        let share = |share: f64| (smoothing > 0.0).then(|| Scalar::new(share, scores.dtype().widened()));
        let scalars = [Some(Scalar::new(ignore_index.into(), DType::I32)), share(1.0 - smoothing), share(smoothing)];
        Ok(Self { composite: ClassLoss { axis, takes_logits, reduction }, classes, scalars })
    }
}

/// The gradient of the log-probabilities `scores`. `count` is the number of targets that are not ignored.
pub fn nll_loss_backward(
    g: &Tensor,
    scores: &Tensor,
    targets: &Tensor,
    count: &Tensor,
    options: LossOptions,
) -> Result<Tensor> {
    const OP: &str = "nll_loss_backward";
    let Checked { composite, classes, scalars } = Checked::new(OP, scores, targets, options, false)?;
    count.require_shape(OP, "the count", &[])?;
    let (scores, shape) =
        (scores.detach().widened(), if options.reduction == Reduction::None { targets.shape() } else { &[] });
    let [to_scores] = Backward::new(Gradient(composite), &[Some(&scores), Some(&classes), Some(count)], &scalars)
        .apply_checked(OP, g, shape)?;
    Ok(to_scores)
}
