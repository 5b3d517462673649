//! Convolution, as an implicit matrix product: the input's windows are strides, which the product follows without
//! laying them out. The filters' gradient is another such product. The input's gradient is itself a few convolutions,
//! which together cost what the forward pass does.

use smallvec::smallvec;

use super::window::image_order;
use super::{Definition, Gradient, Operands, Output, Outputs, Windows, affine, required, unpack};
use crate::{Arithmetic, Dims, Layout, MatrixAxes, Target, View};

/// With fewer windows than this in a sample, one product takes those of all the samples, so that its tiles are full.
const FEW_WINDOWS: usize = 256;

/// Inputs: `x` of `[batch, channels, height, width]`, a weight of the same dtype and of
/// `[filters, channels / groups, height, width]`, and optionally a bias of `[filters]`. Output: `y`.
///
/// The gradient takes `g`, `x` and the weight, and gives those of `x`, the weight and the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// Down and across.
    pub windows: [Windows; 2],
    /// Into how many blocks the channels and the filters are split.
    pub groups: usize,
    /// How the input lies in memory, and so the outputs.
    pub is_channels_last: bool,
}

impl Definition for Convolution {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let ([x, weight], [down, across]) = (required(inputs), self.windows);
        let shape = [x.shape()[0], weight.shape()[0], down.count, across.count];
        smallvec![Output::in_order(x.dtype(), &shape, &image_order(self.is_channels_last))]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, target: &Target) -> Outputs<View> {
        let ([x, weight], [bias]) = unpack(inputs);
        let y = self.apply(x, &weight.split_axis(0, self.groups), target);
        smallvec![affine(y, None, bias.map(|bias| bias.with_axis(1).with_axis(1)).as_ref())]
    }
}

impl Definition for Gradient<Convolution> {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let ([g, x, weight], order) = (required(inputs), image_order(self.0.is_channels_last));
        let summed = Arithmetic::of(g.dtype()).dtype();
        smallvec![
            Output::in_order(g.dtype(), x.shape(), &order),
            Output::in_order(summed, weight.shape(), &order),
            Output::row_major(summed, &weight.shape()[..1]),
        ]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, target: &Target) -> Outputs<View> {
        let ([g, x, weight], Self(convolution)) = (required(inputs), self);
        let to_x = convolution.input_gradient(g, &weight.split_axis(0, convolution.groups), x.shape(), target);
        let to_weight = convolution.filter_gradient(g, x, target).merged(0..2);
        smallvec![to_x, to_weight, g.sum(&[0, 2, 3]).reshaped(&weight.shape()[..1])]
    }
}

/// Filters are `[groups, filters of a group, channels of a group, height, width]` here.
impl Convolution {
    /// The input as `[group, sample, window down, window across, channel, tap down, tap across]`, arranged further by
    /// `arrange`, and then its masks. A GPU masks its loads at no cost, where a processor does better to pad a copy.
    fn taps(self, x: &View, target: &Target, arrange: impl Fn(View) -> View) -> Vec<View> {
        let unfolded = match target.is_hardware() && !x.is_empty() {
            true => x.unfolded_with_masks(2, &self.windows),
            false => vec![x.unfolded(2, &self.windows, 0.0)],
        };
        let grouped = |view: &View| view.split_axis(1, self.groups).permuted(&[1, 0, 3, 5, 2, 4, 6]);
        unfolded.iter().map(|view| arrange(self.in_depth_order(&grouped(view)))).collect()
    }

    /// Taps or filters, with their last three axes in the order in which the input has them in memory.
    fn in_depth_order(self, factor: &View) -> View {
        let channel = factor.rank() - 3;
        let depth = if self.is_channels_last { [1, 2, 0] } else { [0, 1, 2] };
        factor.permuted(&(0..channel).chain(depth.map(|axis| channel + axis)).collect::<Dims>())
    }

    /// Whether to sum each output's terms directly. With one filter for each channel, a tile would have nothing to share.
    fn is_direct(self, x: &View, filters: usize, target: &Target) -> bool {
        let terms = self.windows.iter().fold(x.count(&[0, 1]), |terms, along| terms * along.count * along.taps);
        let is_depthwise = self.groups > 1 && [x.shape()[1], filters] == [self.groups; 2];
        // The terms are never stored, but they do need indices.
        is_depthwise && target.is_hardware() && i32::try_from(terms).is_ok()
    }

    /// The windows of `[sample, channel, window down, tap down, window across, tap across]` times `other`, summed over `axes`.
    fn depthwise(self, x: &View, other: &View, axes: &[usize]) -> View {
        let summed = Arithmetic::of(x.dtype()).dtype();
        // The order of the products in memory is the order in which a kernel walks them: its rows come last.
        let (mut order, inner): (Dims, Dims) = match self.is_channels_last {
            true => [0, 2, 4, 1, 3, 5].into_iter().partition(|axis| !axes.contains(axis)),
            false => [0, 1, 2, 4, 3, 5].into_iter().partition(|axis| !axes.contains(axis)),
        };
        order.extend_from_slice(&inner);
        let taps = x.unfolded(2, &self.windows, 0.0);
        let [taps, other] =
            [&taps, &other.broadcast(taps.shape())].map(|factor| factor.permuted(&order).copied_as(summed));
        (taps * other).sum(&Dims::from_iter(order.len() - axes.len()..order.len())).unpermuted(&order)
    }

    /// The result in the arithmetic type.
    fn apply(self, x: &View, filters: &View, target: &Target) -> View {
        let (samples, [height, width]) = (x.shape()[0], self.windows.map(|along| along.count));
        if self.is_direct(x, filters.count(&[0, 1]), target) {
            let filters = filters.without_axis(1).with_axis(3);
            return self.depthwise(x, &filters, &[3, 5]).without_axis(5).without_axis(3);
        }
        // Filters are read once for each tile of windows, so it pays a processor to have them as a plain matrix.
        let filters = self.in_depth_order(filters);
        let is_scattered = filters.layout.along(2..5).runs().len() > 1;
        let filters = if is_scattered && !target.is_hardware() { filters.copied() } else { filters };
        // Each product becomes [sample, group, filter, window down, window across].
        let y = if self.is_channels_last {
            let (taps, axes) = (self.taps(x, target, |taps| taps), MatrixAxes { rows: 3, columns: 1, depth: 3 });
            View::contract_masked(&taps, &[filters], axes).permuted(&[1, 0, 4, 2, 3])
        } else if height * width < FEW_WINDOWS {
            let (taps, axes) = (self.taps(x, target, |taps| taps), MatrixAxes { rows: 1, columns: 3, depth: 3 });
            View::contract_masked(&[filters], &taps, axes).permuted(&[2, 0, 1, 3, 4])
        } else {
            let filters = filters.broadcast(&[&[samples], filters.shape()].concat());
            let taps = self.taps(x, target, |taps| taps.permuted(&[1, 0, 2, 3, 4, 5, 6]));
            View::contract_masked(&[filters], &taps, MatrixAxes { rows: 1, columns: 2, depth: 3 })
        };
        let order = if self.is_channels_last { [0, 3, 4, 1, 2] } else { [0, 1, 2, 3, 4] };
        y.permuted(&order).contiguous().unpermuted(&order).merged(1..3)
    }

    fn filter_gradient(self, g: &View, x: &View, target: &Target) -> View {
        if self.is_direct(x, g.shape()[1], target) {
            let sums = self.depthwise(x, &g.with_axis(4).with_axis(3), &[0, 2, 4]);
            return sums.without_axis(4).permuted(&[1, 0, 2, 3, 4]);
        }
        let outputs = g.split_axis(1, self.groups).permuted(&[1, 2, 0, 3, 4]);
        let inputs = self.taps(x, target, |taps| taps.permuted(&[0, 4, 5, 6, 1, 2, 3]));
        let gradient = View::contract_masked(&[outputs], &inputs, MatrixAxes { rows: 1, columns: 3, depth: 3 });
        if self.is_channels_last { gradient.permuted(&[0, 1, 4, 2, 3]) } else { gradient }
    }

    fn input_gradient(self, g: &View, filters: &View, shape: &[usize], target: &Target) -> View {
        let [down, across] = [0, 1].map(|i| Phase::all(self.windows[i], shape[i + 2]));
        let transposed = filters.permuted(&[0, 2, 1, 3, 4]);
        let covered = |phases: &[Phase]| phases.iter().map(|phase| phase.windows.count).sum::<usize>();
        let mut gradient = match (image_order(self.is_channels_last), [covered(&down), covered(&across)] == shape[2..])
        {
            (order, true) if !shape.contains(&0) => View::blank(shape, &order, g.dtype()),
            (order, _) => View::zeros(shape, g.dtype()).copied_in(&order),
        };
        for (down, across) in down.iter().flat_map(|down| across.iter().map(move |across| (down, across))) {
            let filters = transposed.with_layout(across.taps(&down.taps(&transposed.layout, 3), 4));
            let phase = Self { windows: [down.windows, across.windows], ..self };
            let part = phase.apply(g, &filters, target).cast(g.dtype());
            if part.shape() == shape {
                return part;
            }
            gradient = gradient.overwrite(|layout| across.positions(&down.positions(layout, 2), 3), &part);
        }
        gradient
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
