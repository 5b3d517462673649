//! Softmax and its relatives. The planner fuses each, and each gradient, into one row kernel.

use singlet_ir::{Dims, Reduction};

use crate::autocast::Policy;
use crate::{Axes, Result, Tensor};

impl Tensor {
    /// `exp(x) / sum(exp(x))` along `dim`. An entry of `-inf` gives 0, and a row of only those gives NaN.
    pub fn softmax(&self, dim: isize) -> Result<Tensor> {
        let axes = self.axes("softmax", dim)?;
        self.under(Policy::Full).in_floats(|x| x.normalized_exponentials(x.reduce(Reduction::Max, &axes), axes))
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax(&self, dim: isize) -> Result<Tensor> {
        let axes = self.axes("log_softmax", dim)?;
        self.under(Policy::Full).in_floats(|x| {
            let shifted = x.detach().sub(x.reduce(Reduction::Max, &axes))?;
            let y = shifted.sub(shifted.exp()?.total(&axes).log()?)?;
            Ok(y.clone().with_gradient(x, [&y], move |g, [y]| g.sub(y.exp()?.mul(g.total(&axes))?)))
        })
    }

    /// `log(sum(exp(x)))` over `dims`, without overflow. Over no elements, or only `-inf`, it is `-inf`.
    pub fn logsumexp(&self, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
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

    /// Softmax along the last axis, in which a row of only `-inf` gives zeros.
    pub(crate) fn attention_weights(&self) -> Result<Tensor> {
        let axes = Dims::from_slice(&[self.rank() - 1]);
        let peak = self.reduce(Reduction::Max, &axes);
        self.normalized_exponentials(peak.eq(f64::NEG_INFINITY)?.select(0.0, &peak)?, axes)
    }

    fn normalized_exponentials(&self, peak: Tensor, axes: Dims) -> Result<Tensor> {
        let exponentials = self.detach().sub(peak)?.exp()?;
        // The peak's own term is 1, so the floor changes only a sum that is 0.
        let y = exponentials.mul(exponentials.total(&axes).maximum(1.0)?.reciprocal()?)?;
        Ok(y.clone().with_gradient(self, [&y], move |g, [y]| g.sub(g.mul(y)?.total(&axes))?.mul(y)))
    }
}
