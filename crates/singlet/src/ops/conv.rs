//! Convolution, as a matrix product with the input's windows laid out as columns.
//!
//! The columns are many times the input's size, so they are never saved: the weight's gradient makes them again. The
//! input's gradient is itself a few convolutions, which together cost what the forward pass does.

use singlet_ir::{Dims, Layout, Reduction};

use super::window::{Sliding, Windows};
use crate::{Result, Tensor};

/// A batch whose columns would have more elements than this is taken in parts.
const MAX_COLUMNS: usize = 1 << 26;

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
        let [along] = self.check_convolution("conv1d", weight, bias, options)?;
        let (x, weight) = (self.unsqueeze(2)?, weight.unsqueeze(2)?);
        Ok(x.convolved("conv1d", &weight, bias, [Windows::singles(1), along], options.groups)?.without_axes(&[2]))
    }

    /// Slides a `weight` of `[filters, channels / groups, height, width]` over `[batch, channels, height, width]`, and
    /// adds a `bias` of `[filters]`. The kernel is not flipped. The result is [channels-last](Self::channels_last) if
    /// the input is.
    pub fn conv2d(&self, weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions<2>) -> Result<Tensor> {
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
            return Err(refuse(format!("the input and the weight have {} axes each", N + 2)));
        }
        let (channels, filters, per_group) = (self.shape()[1], weight.shape()[0], weight.shape()[1]);
        if !(1..=channels.max(filters).max(1)).contains(&groups) || channels % groups + filters % groups != 0 {
            return Err(refuse(format!("{channels} channels and {filters} filters do not split into {groups} groups")));
        }
        if per_group != channels / groups {
            return Err(refuse(format!("the weight takes {} channels, not {channels}", per_group * groups)));
        }
        if bias.is_some_and(|bias| bias.shape() != [filters]) {
            return Err(refuse(format!("the bias has the shape [{filters}]")));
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
        let y = convolution
            .apply(&x.detach(), &filters.detach(), bias.map(Tensor::detach).as_ref())?
            .with_gradient(&x, [&filters], move |g, [filters]| convolution.input_gradient(g, filters, &input_shape))
            .with_gradient(&filters, [&x], move |g, [x]| convolution.filter_gradient(g, x));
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
    fn apply(self, x: &Tensor, filters: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let (per_group, [height, width]) = (filters.shape()[1], self.windows.map(|along| along.count));
        let filters = if self.is_channels_last { filters.permute([0, 1, 3, 4, 2])? } else { filters.clone() };
        let filters = filters.flatten(2, 4)?;
        let bias = bias.map(|bias| bias.reshaped(&[self.groups, per_group, 1]));
        let parts = self.parts(x).map(|(start, count)| {
            let columns = self.columns(&x.sliced(0, start, count, 1), self.is_channels_last)?;
            if !self.is_channels_last {
                let y = Tensor::product(&filters, &columns, bias.as_ref(), x.dtype())?;
                return Ok(y.reshaped(&[count, self.groups * per_group, height, width]));
            }
            let bias = bias.as_ref().map(Tensor::transposed);
            let y = Tensor::product(&columns.transposed(), &filters.transposed(), bias.as_ref(), x.dtype())?;
            y.transpose(1, 2)?.reshaped(&[count, height, width, self.groups * per_group]).permute([0, 3, 1, 2])
        });
        Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)
    }

    /// The first sample and the number of samples of each part of the batch. There is at least one part.
    fn parts(self, x: &Tensor) -> impl Iterator<Item = (usize, usize)> {
        let per_sample =
            self.windows.iter().fold(x.shape()[1], |len, along| len.saturating_mul(along.count * along.taps));
        let (batch, step) = (x.shape()[0], (MAX_COLUMNS / per_sample.max(1)).max(1));
        (0..batch.max(1)).step_by(step).map(move |start| (start, step.min(batch - start)))
    }

    /// `[samples, groups, taps of all channels, windows]`, or if `as_one_sample` the same with the windows of all the
    /// samples in one matrix. Pointwise filters with a stride of 1 need no copy.
    fn columns(self, x: &Tensor, as_one_sample: bool) -> Result<Tensor> {
        let [down, across] = self.windows;
        let (batch, channels) = (x.shape()[0], x.shape()[1] / self.groups);
        // The axes are [sample, group, channel, window down, tap down, window across, tap across].
        let taps = x.unfolded(self.op, 2, &self.windows, 0.0)?.split_axis(1, self.groups);
        let (samples, together) = if as_one_sample { (1, batch) } else { (batch, 1) };
        let (depth, count) = (channels * down.taps * across.taps, together * down.count * across.count);
        if self.is_channels_last {
            let rows = taps.permute([0, 3, 5, 1, 4, 6, 2])?.reshaped(&[samples, count, self.groups, depth]);
            return rows.permute([0, 2, 3, 1]);
        }
        let order = if as_one_sample { [1, 2, 4, 6, 0, 3, 5] } else { [0, 1, 2, 4, 6, 3, 5] };
        Ok(taps.permute(order)?.reshaped(&[samples, self.groups, depth, count]))
    }

    fn filter_gradient(self, g: &Tensor, x: &Tensor) -> Result<Tensor> {
        let [down, across] = self.windows;
        let (filters, channels) = (g.shape()[1] / self.groups, x.shape()[1] / self.groups);
        let depth = channels * down.taps * across.taps;
        // A product for each sample gives a device more to do in parallel, and is worth it while its result is smaller
        // than its factors.
        let as_one_sample = filters * depth > (down.count * across.count).saturating_mul(filters + depth);
        let pointwise = Self { windows: self.windows.map(|along| Windows::singles(along.count)), ..self };

        let mut sum: Option<Tensor> = None;
        for (start, count) in self.parts(x) {
            let outputs = pointwise.columns(&g.sliced(0, start, count, 1), as_one_sample)?;
            let inputs = self.columns(&x.sliced(0, start, count, 1), as_one_sample)?;
            Tensor::checked_len(self.op, &[inputs.shape()[0], self.groups, filters, depth])?;
            let part = Tensor::multiply(&outputs, &inputs.transposed()).reduce(Reduction::Sum, &[0]);
            sum = Some(sum.map_or(Ok(part.clone()), |sum| sum.add(part))?);
        }
        let sum = sum.expect("there is at least one part");
        if self.is_channels_last {
            return sum.reshaped(&[self.groups, filters, down.taps, across.taps, channels]).permute([0, 1, 4, 2, 3]);
        }
        Ok(sum.reshaped(&[self.groups, filters, channels, down.taps, across.taps]))
    }

    fn input_gradient(self, g: &Tensor, filters: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let order = if self.is_channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
        let [down, across] = [0, 1].map(|i| Phase::all(self.windows[i], shape[i + 2]));
        let transposed = filters.transpose(1, 2)?;
        let mut gradient = g.zeros_shaped(shape).copied_in(&order);
        for (down, across) in down.iter().flat_map(|down| across.iter().map(move |across| (down, across))) {
            let filters = transposed.with_layout(across.taps(&down.taps(transposed.layout(), 3), 4));
            let part = Self { windows: [down.windows, across.windows], ..self }.apply(g, &filters, None)?;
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
