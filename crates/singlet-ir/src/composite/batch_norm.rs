//! Batch normalisation of `[batch, channels, ..]`. Every other array here is `[channels]`.

use smallvec::smallvec;

use super::norm::moments;
use super::{Definition, Gradient, Operands, Output, Outputs, affine, required, unpack};
use crate::{Dims, Target, View};

/// Inputs: `x`, in f32 or f64, and optionally a weight, a bias, the running mean and the running variance.
/// Scalars: the epsilon and, to update the running statistics, the share of the old ones, of the batch's mean, and of
/// the batch's variance.
/// Outputs: `y`, the mean, the reciprocal of the standard deviation and, in training, the new running statistics.
///
/// The gradient takes `g`, `x`, that mean and that reciprocal, and optionally the weight. It gives those of `x`, the
/// weight and the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchNorm {
    /// Whether it normalises with the batch's own statistics, and not the running ones.
    pub is_training: bool,
}

/// All the axes but that of the channels.
fn reduced_axes(x: &View) -> Dims {
    (0..x.rank()).filter(|&axis| axis != 1).collect()
}

/// `values` in the dtype of `x`, and in a shape that broadcasts against it.
fn per_channel(values: &View, x: &View) -> View {
    let shape: Dims = (0..x.rank()).map(|axis| if axis == 1 { x.shape()[1] } else { 1 }).collect();
    values.cast(x.dtype()).reshaped(&shape)
}

impl Definition for BatchNorm {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let ([x], [_, _, old_mean, old_variance]) = unpack(inputs);
        let statistic = Output::row_major(x.dtype(), &x.shape()[1..2]);
        let running = [old_mean, old_variance].into_iter().flatten().filter(|_| self.is_training).map(Output::like);
        [Output::like(x), statistic.clone(), statistic].into_iter().chain(running).collect()
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([x], [weight, bias, old_mean, old_variance]) = unpack(inputs);
        let (axes, running) = (reduced_axes(x), old_mean.zip(old_variance));
        let [mean, variance] = match running {
            Some((mean, variance)) if !self.is_training => [mean, variance].map(|old| per_channel(old, x)),
            _ => {
                let [mean, squares] = moments(x, &axes);
                [mean, squares / x.count(&axes).max(1)]
            }
        };
        let [eps] = required(scalars);
        let rstd = (&variance + eps).rsqrt();
        let [weight, bias] = [weight, bias].map(|values| Some(per_channel(values?, x)));
        let scale = affine(rstd.clone(), weight.as_ref(), None);
        let y = affine(x - &mean, Some(&scale), bias.as_ref());

        let [mean, variance, rstd] = [mean, variance, rstd].map(|statistic| statistic.reshaped(&x.shape()[1..2]));
        let updated = running.filter(|_| self.is_training).map(|(old_mean, old_variance)| {
            let [_, kept, mean_share, variance_share] = required(scalars);
            [old_mean * kept + &mean * mean_share, old_variance * kept + variance * variance_share]
        });
        [y, mean, rstd].into_iter().chain(updated.into_iter().flatten()).collect()
    }
}

impl Definition for Gradient<BatchNorm> {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [_, x] = required(inputs);
        let of_parameter = Output::row_major(x.dtype(), &x.shape()[1..2]);
        smallvec![Output::like(x), of_parameter.clone(), of_parameter]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([g, x, mean, rstd], [weight]) = unpack(inputs);
        let (axes, [mean, rstd]) = (reduced_axes(x), [mean, rstd].map(|statistic| per_channel(statistic, x)));
        let to_bias = g.sum(&axes);
        let to_weight = ((x - &mean) * g).sum(&axes) * &rstd;

        let scale = affine(rstd.clone(), weight.map(|weight| per_channel(weight, x)).as_ref(), None);
        let to_x = if self.0.is_training {
            let count = x.count(&axes);
            let (shift, slope) = (&to_bias / count, &to_weight * rstd / count);
            (g - shift - (x - mean) * slope) * scale
        } else {
            g * scale
        };
        smallvec![to_x, to_weight.reshaped(&x.shape()[1..2]), to_bias.reshaped(&x.shape()[1..2])]
    }
}
