//! Convolution, as an implicit matrix product: the input's windows are strides, which the product follows without
//! laying them out. The filters' gradient is another such product. The input's gradient is itself a few convolutions,
//! which together cost what the forward pass does.

use singlet_ir::{Dims, Layout, MatrixAxes, Reduction};

use super::window::{Sliding, Windows};
use crate::origin::Origin;
use crate::{Result, Tensor};

/// With fewer windows than this in a sample, one product takes those of all the samples, so that its tiles are full.
const FEW_WINDOWS: usize = 256;

/// The optional parts of a convolution along `N` axes.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ConvOptions<const N: usize> {
    stride: [usize; N],
    padding: [usize; N],
    dilation: [usize; N],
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
        let (x, filters) = (self.cast(dtype), weight.cast(dtype).split_axis(0, groups));
        let convolution = Convolution { op, windows, groups, is_channels_last: self.is_channels_last() };
        let input_shape = Dims::from_slice(x.shape());
        let taps = convolution.taps(&x.detach())?;
        let y = convolution
            .apply(&taps, &filters.detach(), bias.map(Tensor::detach).as_ref())?
            .cast(dtype)
            .with_gradient(&x, [&filters], move |g, [filters]| convolution.input_gradient(g, filters, &input_shape))
            .with_gradient(&filters, [&taps], move |g, [taps]| convolution.filter_gradient(g, taps));
        Ok(bias.into_iter().fold(y, |y, bias| {
            y.with_gradient(bias, [], |g, []| Ok(g.reduce(Reduction::Sum, &[0, 2, 3]).without_axes(&[0, 2, 3])))
        }))
    }
}

/// The untracked work. Filters are `[groups, filters of a group, channels of a group, height, width]`.
#[derive(Clone, Copy)]
struct Convolution {
    op: &'static str,
    windows: [Windows; 2],
    groups: usize,
    is_channels_last: bool,
}

impl Convolution {
    /// The input as `[group, sample, window down, window across, channel, tap down, tap across]`.
    fn taps(self, x: &Tensor) -> Result<Tensor> {
        x.unfolded(self.op, 2, &self.windows, 0.0)?.split_axis(1, self.groups).permute([1, 0, 3, 5, 2, 4, 6])
    }

    /// Taps or filters, with their last three axes in the order in which the input has them in memory.
    fn in_depth_order(self, factor: &Tensor) -> Tensor {
        let channel = factor.rank() - 3;
        let depth = if self.is_channels_last { [1, 2, 0] } else { [0, 1, 2] };
        factor.permuted((0..channel).chain(depth.map(|axis| channel + axis)).collect())
    }

    /// The result in the arithmetic type.
    fn apply(self, taps: &Tensor, filters: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let (samples, [height, width]) = (taps.shape()[1], self.windows.map(|along| along.count));
        let (taps, filters) = (self.in_depth_order(taps), self.in_depth_order(filters));
        // Filters are read once for each tile of windows, so it pays to have them as a plain matrix.
        let filters = if filters.layout().along(2..5).runs().len() > 1 { filters.copied() } else { filters };
        // Each product becomes [sample, group, filter, window down, window across].
        let y = if self.is_channels_last {
            Tensor::contract(&taps, &filters, MatrixAxes { rows: 3, columns: 1, depth: 3 }).permute([1, 0, 4, 2, 3])?
        } else if height * width < FEW_WINDOWS {
            Tensor::contract(&filters, &taps, MatrixAxes { rows: 1, columns: 3, depth: 3 }).permute([2, 0, 1, 3, 4])?
        } else {
            let filters = filters.broadcast(&[&[samples], filters.shape()].concat());
            Tensor::contract(&filters, &taps.transpose(0, 1)?, MatrixAxes { rows: 1, columns: 2, depth: 3 })
        };
        let y = y
            .in_order(if self.is_channels_last { &[0, 3, 4, 1, 2] } else { &[0, 1, 2, 3, 4] }, |y| Ok(y.contiguous()))?
            .flatten(1, 2)?;
        bias.map_or(Ok(y.clone()), |bias| y.add(bias.reshaped(&[bias.len(), 1, 1])))
    }

    fn filter_gradient(self, g: &Tensor, taps: &Tensor) -> Result<Tensor> {
        let outputs = g.split_axis(1, self.groups).permute([1, 2, 0, 3, 4])?;
        let inputs = self.in_depth_order(taps).permute([0, 4, 5, 6, 1, 2, 3])?;
        let gradient = Tensor::contract(&outputs, &inputs, MatrixAxes { rows: 1, columns: 3, depth: 3 });
        if self.is_channels_last { gradient.permute([0, 1, 4, 2, 3]) } else { Ok(gradient) }
    }

    fn input_gradient(self, g: &Tensor, filters: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let order = if self.is_channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        let [down, across] = [0, 1].map(|i| Phase::all(self.windows[i], shape[i + 2]));
        let transposed = filters.transpose(1, 2)?;
        let mut gradient = g.zeros_shaped(shape).copied_in(&order);
        for (down, across) in down.iter().flat_map(|down| across.iter().map(move |across| (down, across))) {
            let filters = transposed.with_layout(across.taps(&down.taps(transposed.layout(), 3), 4));
            let phase = Self { windows: [down.windows, across.windows], ..self };
            let part = phase.apply(&phase.taps(g)?, &filters, None)?.cast(g.dtype());
            if part.shape() == shape {
                return Ok(part);
            }
            gradient = gradient.overwrite(|layout| across.positions(&down.positions(layout, 2), 3), &part);
        }
        Ok(gradient)
    }
}

/// Positions of the input that are a stride apart meet the same taps. Their gradient is therefore a convolution, with a
/// stride of 1, of the output's gradient with those taps in reverse. No two phases share a position.
struct Phase {
    first_position: usize,
    stride: usize,
    last_tap: usize,
    tap_step: usize,
    /// Over the output's gradient, one for each position.
    windows: Windows,
}

impl Phase {
    /// Those that any tap meets, along an axis of `size` elements.
    fn all(forward: Windows, size: usize) -> Vec<Self> {
        let common = greatest_common_divisor(forward.stride, forward.dilation);
        let (stride, tap_step, dilation) = (forward.stride, forward.stride / common, forward.dilation / common);
        let phases = (0..tap_step.min(forward.taps)).filter_map(|first_tap| {
            let taps = (forward.taps - first_tap).div_ceil(tap_step);
            let last_tap = first_tap + (taps - 1) * tap_step;
            // Where the last tap of window 0 falls. The window whose last tap is at `first_position` comes first.
            let origin = forward.start + (last_tap * forward.dilation) as isize;
            let (first_position, start) =
                (origin.rem_euclid(stride as isize) as usize, -origin.div_euclid(stride as isize));
            let count = size.saturating_sub(first_position).div_ceil(stride);
            let windows = Windows { count, taps, start, stride: 1, dilation };
            (count > 0).then_some(Self { first_position, stride, last_tap, tap_step, windows })
        });
        phases.collect()
    }

    fn taps(&self, filters: &Layout, axis: usize) -> Layout {
        filters.slice(axis, self.last_tap, self.windows.taps, -(self.tap_step as isize))
    }

    fn positions(&self, input: &Layout, axis: usize) -> Layout {
        input.slice(axis, self.first_position, self.windows.count, self.stride as isize)
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
