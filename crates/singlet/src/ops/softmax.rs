//! Softmax and its relatives.

use singlet_ir::Reduction;
use singlet_ir::composite::{Gradient, Softmax};

use super::backward::Backward;
use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{Axes, Result, Tensor};

impl Tensor {
    /// `exp(x) / sum(exp(x))` along `dim`. An entry of `-inf` gives 0, and a row of only those gives NaN.
    pub fn softmax(&self, dim: isize) -> Result<Tensor> {
        self.any_softmax("softmax", dim, false)
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax(&self, dim: isize) -> Result<Tensor> {
        self.any_softmax("log_softmax", dim, true)
    }

    fn any_softmax(&self, op: &'static str, dim: isize, is_log: bool) -> Result<Tensor> {
        let _origin = Origin::forward(op);
        let softmax = Softmax { axes: self.axes(op, dim)?, is_log };
        self.under(Policy::Full).in_floats(|x| {
            let [y] = Tensor::call_for(softmax.clone(), &[Some(x)], &[]);
            Ok(y.tracked_as_softmax_of(x, softmax))
        })
    }

    /// This untracked softmax of `x`, with its gradient.
    pub(super) fn tracked_as_softmax_of(&self, x: &Tensor, softmax: Softmax) -> Tensor {
        Backward::new(Gradient(softmax), &[Some(self)], &[]).attach(self.clone(), &[Some(x)])
    }

    /// `log(sum(exp(x)))` over `dims`, without overflow. Over no elements, or only `-inf`, it is `-inf`.
    pub fn logsumexp(&self, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
        let _origin = Origin::forward("logsumexp");
        let axes = self.axes("logsumexp", dims)?;
        let result = self.under(Policy::Full).in_floats(|x| {
            let peak = x.reduce(Reduction::Max, &axes);
            let peak = peak.isfinite()?.select(&peak, 0.0)?;
            let rest = x.detach().sub(&peak)?.exp()?.total(&axes).log()?;
            let softmax = Softmax { axes: axes.clone(), is_log: false };
            let rule = move |g: &Tensor, [x, peak, rest]: &[Tensor; 3]| {
                // Subtracting the two in turn keeps the digits that their sum has lost.
                let shares = x.detach().sub(peak)?.sub(rest)?.exp()?;
                shares.tracked_as_softmax_of(x, softmax.clone()).mul(g)
            };
            Ok(peak.add(&rest)?.with_gradient(x, [x, &peak, &rest], rule))
        })?;
        Ok(result.keeping(&axes, keepdim))
    }
}

/// The gradient of the scores whose softmax along `dim`, or its logarithm, is `y`.
pub fn softmax_backward(g: &Tensor, y: &Tensor, dim: isize, is_log: bool) -> Result<Tensor> {
    const OP: &str = "softmax_backward";
    y.require_float(OP)?;
    let (softmax, y) = (Softmax { axes: y.axes(OP, dim)?, is_log }, y.detach().widened());
    let [to_x] = Backward::new(Gradient(softmax), &[Some(&y)], &[]).apply_checked(OP, g, y.shape())?;
    Ok(to_x)
}
