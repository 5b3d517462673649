//! Softmax and its relatives. The planner fuses each, and each gradient, into one row kernel.

use singlet_ir::Reduction;

use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{Axes, Result, Tensor};

impl Tensor {
    /// `exp(x) / sum(exp(x))` along `dim`. An entry of `-inf` gives 0, and a row of only those gives NaN.
    pub fn softmax(&self, dim: isize) -> Result<Tensor> {
        let _origin = Origin::forward("softmax");
        let axes = self.axes("softmax", dim)?;
        self.under(Policy::Full).in_floats(|x| {
            let exponentials = x.detach().sub(x.reduce(Reduction::Max, &axes))?.exp()?;
            let y = exponentials.mul(exponentials.total(&axes).reciprocal()?)?;
            Ok(y.clone().with_gradient(x, [&y], move |g, [y]| y.softmax_gradient(g, &axes)))
        })
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax(&self, dim: isize) -> Result<Tensor> {
        let _origin = Origin::forward("log_softmax");
        let axes = self.axes("log_softmax", dim)?;
        self.under(Policy::Full).in_floats(|x| {
            let shifted = x.detach().sub(x.reduce(Reduction::Max, &axes))?;
            let y = shifted.sub(shifted.exp()?.total(&axes).log()?)?;
            Ok(y.clone().with_gradient(x, [&y], move |g, [y]| g.sub(y.exp()?.mul(g.total(&axes))?)))
        })
    }

    /// `log(sum(exp(x)))` over `dims`, without overflow. Over no elements, or only `-inf`, it is `-inf`.
    pub fn logsumexp(&self, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
        let _origin = Origin::forward("logsumexp");
        let axes = self.axes("logsumexp", dims)?;
        let result = self.under(Policy::Full).in_floats(|x| {
            let peak = x.reduce(Reduction::Max, &axes);
            let peak = peak.isfinite()?.select(&peak, 0.0)?;
            let rest = x.detach().sub(&peak)?.exp()?.total(&axes).log()?;
            // Subtracting the two in turn keeps the digits that their sum has lost.
            let rule = |g: &Tensor, [x, peak, rest]: &[Tensor; 3]| x.sub(peak)?.sub(rest)?.exp()?.mul(g);
            Ok(peak.add(&rest)?.with_gradient(x, [x, &peak, &rest], rule))
        })?;
        Ok(result.keeping(&axes, keepdim))
    }

    /// The gradient of the scores whose softmax this is, from its own gradient `g`.
    pub(super) fn softmax_gradient(&self, g: &Tensor, axes: &[usize]) -> Result<Tensor> {
        g.sub(g.mul(self)?.total(axes))?.mul(self)
    }
}
