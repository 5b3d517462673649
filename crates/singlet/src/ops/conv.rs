//! Convolution along one or two axes.

use singlet_ir::composite::{Convolution, Gradient, Windows};

use super::window::Sliding;
use super::{Backward, differentiable};
use crate::origin::Origin;
use crate::{Result, Tensor};

/// The optional parts of a convolution along `N` axes.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ConvOptions<const N: usize> {
    pub(super) stride: [usize; N],
    pub(super) padding: [usize; N],
    pub(super) dilation: [usize; N],
    pub(crate) groups: usize,
}

impl<const N: usize> Default for ConvOptions<N> {
    fn default() -> Self {
        Self { stride: [1; N], padding: [0; N], dilation: [1; N], groups: 1 }
    }
}

impl<const N: usize> ConvOptions<N> {
    /// A stride and a dilation of 1, no padding, and one group.
    pub fn new() -> Self {
        Self::default()
    }

    /// How far apart the windows are.
    pub fn stride(self, stride: [usize; N]) -> Self {
        Self { stride, ..self }
    }

    /// How many zeros are added on both sides.
    pub fn padding(self, padding: [usize; N]) -> Self {
        Self { padding, ..self }
    }

    /// How far apart the taps of one window are.
    pub fn dilation(self, dilation: [usize; N]) -> Self {
        Self { dilation, ..self }
    }

    /// Into how many consecutive blocks the channels and the filters are split. A filter sees only its own block.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

impl Tensor {
    /// [`conv2d`](Self::conv2d) along one axis: `[batch, channels, length]` with `[filters, channels / groups, taps]`.
    pub fn conv1d(&self, weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions<1>) -> Result<Tensor> {
        let _origin = Origin::forward("conv1d");
        let [along] = self.check_convolution("conv1d", weight, bias, options)?;
        let (x, weight) = (self.unsqueeze(2)?, weight.unsqueeze(2)?);
        Ok(x.convolved("conv1d", &weight, bias, [Windows::singles(1), along], options.groups)?.without_axes(&[2]))
    }

    /// Slides a `weight` of `[filters, channels / groups, height, width]` over `[batch, channels, height, width]`, and
    /// adds a `bias` of `[filters]`. The kernel is not flipped. The result is [channels-last](Self::channels_last) if
    /// the input is.
    pub fn conv2d(&self, weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions<2>) -> Result<Tensor> {
        let _origin = Origin::forward("conv2d");
        let windows = self.check_convolution("conv2d", weight, bias, options)?;
        self.convolved("conv2d", weight, bias, windows, options.groups)
    }

    fn check_convolution<const N: usize>(
        &self,
        op: &'static str,
        weight: &Tensor,
        bias: Option<&Tensor>,
        ConvOptions { stride, padding, dilation, groups }: ConvOptions<N>,
    ) -> Result<[Windows; N]> {
        let operands: Vec<&Tensor> = [self, weight].into_iter().chain(bias).collect();
        let refuse = |reason: String| Tensor::refuse(op, &operands, reason);
        Tensor::require_same_device(op, &operands)?;
        if self.rank() != N + 2 || weight.rank() != N + 2 {
            return Err(refuse(format!("the input and the weight need {} axes each", N + 2)));
        }
        let (channels, filters, per_group) = (self.shape()[1], weight.shape()[0], weight.shape()[1]);
        if !(1..=channels.max(filters).max(1)).contains(&groups) || channels % groups + filters % groups != 0 {
            return Err(refuse(format!("{channels} channels and {filters} filters do not split into {groups} groups")));
        }
        if per_group != channels / groups {
            return Err(refuse(format!("the weight takes {} channels, not {channels}", per_group * groups)));
        }
        if let Some(bias) = bias.filter(|bias| bias.shape() != [filters]) {
            return Err(refuse(bias.wrong_shape("the bias", &[filters])));
        }
        let mut windows = [Windows::singles(1); N];
        for (i, along) in windows.iter_mut().enumerate() {
            let kernel = weight.shape()[i + 2];
            let sliding =
                Sliding { kernel, stride: stride[i], padding: padding[i], dilation: dilation[i], ceil_mode: false };
            *along = sliding.over(self.shape()[i + 2]).map_err(refuse)?;
        }
        Tensor::checked_len(op, &[&[self.shape()[0], filters], &windows.map(|along| along.count)[..]].concat())?;
        Ok(windows)
    }

    fn convolved(
        &self,
        op: &'static str,
        weight: &Tensor,
        bias: Option<&Tensor>,
        windows: [Windows; 2],
        groups: usize,
    ) -> Result<Tensor> {
        let dtype = Tensor::product_dtype(op, self, weight)?;
        self.require_room_for_windows(op, windows)?;
        let convolution = Convolution { windows, groups, is_channels_last: self.is_channels_last() };
        Ok(self.cast(dtype).convolved_by(convolution, &weight.cast(dtype), bias))
    }

    /// The tracked composite, on factors of one dtype.
    pub(super) fn convolved_by(&self, convolution: Convolution, weight: &Tensor, bias: Option<&Tensor>) -> Tensor {
        let inputs = [Some(self), Some(weight), bias];
        let [y] = Tensor::call_for(convolution, &inputs, &[]);
        // Each factor's values serve only the other's gradient, so a frozen layer keeps no activations.
        let kept = |factor: &Tensor, other: &Tensor| {
            if other.is_tracked() { factor.clone() } else { factor.zeros_shaped(factor.shape()) }
        };
        let saved = [kept(self, weight), kept(weight, self)];
        Backward::new(Gradient(convolution), &saved.each_ref().map(Some), &[]).attach(y, &inputs)
    }
}

/// The gradients of `x`, in the dtype of the product, and of the weight and the bias. They are tracked if an operand is.
pub fn conv2d_backward(g: &Tensor, x: &Tensor, weight: &Tensor, options: ConvOptions<2>) -> Result<[Tensor; 3]> {
    const OP: &str = "conv2d_backward";
    let (windows, dtype) = (x.check_convolution(OP, weight, None, options)?, Tensor::product_dtype(OP, x, weight)?);
    x.require_room_for_windows(OP, windows)?;
    let convolution = Convolution { windows, groups: options.groups, is_channels_last: x.is_channels_last() };
    let [g, x, weight] = [g, x, weight].map(|operand| operand.cast(dtype));
    let shape = [x.shape()[0], weight.shape()[0], windows[0].count, windows[1].count];
    let gradients =
        Backward::new(Gradient(convolution), &[Some(&x), Some(&weight)], &[]).apply_checked(OP, &g, &shape)?;
    Ok(differentiable::conv::tracked(convolution, gradients, [&g, &x, &weight]))
}
