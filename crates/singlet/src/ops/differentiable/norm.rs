//! The norms' gradients, with statistics that move with the input.

use singlet_ir::Dims;
use singlet_ir::composite::{BatchNorm, Norm, Outputs};
use smallvec::smallvec;

use super::{Saved, unpack};
use crate::{Result, Tensor};

/// A norm's operands, in shapes that broadcast against each other.
struct Normalization<'a> {
    g: Tensor,
    x: Tensor,
    mean: Option<Tensor>,
    rstd: Tensor,
    /// Those that the statistics were taken over. `None` if they are running ones.
    axes: Option<Dims>,
    weight: Option<&'a Tensor>,
    /// The shape in which a parameter broadcasts against `x`.
    aligned: Dims,
}

pub fn gradients(kind: Norm, g: &Tensor, saved: Saved) -> Result<Outputs<Tensor>> {
    let ([x, rstd], [mean, weight]) = unpack(saved);
    let (rows, first, aligned, parameter): (_, _, Dims, _) = match kind {
        Norm::Layer(axes) | Norm::Rms(axes) => {
            let first = x.rank() - axes;
            (x.clone(), first, x.shape()[first..].into(), &x.shape()[first..])
        }
        Norm::Group(groups) => {
            let rows = x.split_axis(1, groups);
            let aligned = (1..rows.rank()).map(|axis| if axis < 3 { rows.shape()[axis] } else { 1 }).collect();
            (rows, 2, aligned, &x.shape()[1..2])
        }
    };
    let (g, axes) = (g.reshaped(rows.shape()), Some((first..rows.rank()).collect()));
    Normalization { g, x: rows, mean: mean.cloned(), rstd: rstd.clone(), axes, weight, aligned }
        .gradients(x.shape(), parameter)
}

pub fn batch_gradients(BatchNorm { is_training }: BatchNorm, g: &Tensor, saved: Saved) -> Result<Outputs<Tensor>> {
    let ([x, mean, rstd], [weight]) = unpack(saved);
    let aligned: Dims = (0..x.rank()).map(|axis| if axis == 1 { x.shape()[1] } else { 1 }).collect();
    let axes = is_training.then(|| (0..x.rank()).filter(|&axis| axis != 1).collect());
    let (mean, rstd) = (Some(mean.reshaped(&aligned)), rstd.reshaped(&aligned));
    Normalization { g: g.clone(), x: x.clone(), mean, rstd, axes, weight, aligned }
        .gradients(x.shape(), &x.shape()[1..2])
}

impl Normalization<'_> {
    /// Those of the input, the weight and the bias, in the shapes that the op was given.
    fn gradients(self, input: &[usize], parameter: &[usize]) -> Result<Outputs<Tensor>> {
        let Self { g, x, mean, mut rstd, axes, weight, aligned } = self;
        let deviations = match &mean {
            Some(mean) if axes.is_some() => x.sub(mean.tracked_as_mean_of(&x))?,
            Some(running) => x.sub(running)?,
            None => x.clone(),
        };
        if let Some(axes) = &axes {
            let factor = -1.0 / x.count(axes) as f64;
            rstd = rstd.clone().with_gradient(&deviations, [&deviations, &rstd], move |g, [deviations, rstd]| {
                g.mul(rstd.square()?.mul(factor)?)?.mul(deviations.mul(rstd)?)
            });
        }
        let y = deviations.mul(&rstd)?;
        let [to_weight, to_bias] = [g.mul(&y)?, g.clone()].map(|terms| terms.sum_to(&aligned).reshaped(parameter));

        let g = weight.map_or(Ok(g.clone()), |weight| g.mul(weight.reshaped(&aligned)))?;
        let mut across = g.clone();
        if let Some(axes) = &axes {
            across = across.sub(y.mul(g.mul(&y)?.average(axes)?)?)?;
            if mean.is_some() {
                across = across.sub(g.average(axes)?)?;
            }
        }
        Ok(smallvec![across.mul(rstd)?.reshaped(input), to_weight, to_bias])
    }
}
