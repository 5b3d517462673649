//! Convolution, as an implicit matrix product: the input's windows are strides, which the product follows without
//! laying them out. The filters' gradient is another such product. The input's gradient is at most four convolutions,
//! which together cost what the forward pass does.

use std::ops::Range;

use smallvec::smallvec;

use super::window::image_order;
use super::{Definition, Frame, Gradient, Operands, Output, Outputs, Windows, affine, required, unpack};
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
        let order = if self.is_channels_last { [0, 3, 4, 1, 2] } else { [0, 1, 2, 3, 4] };
        let y = y.permuted(&order).contiguous().unpermuted(&order).merged(1..3);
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
    /// `arrange`, and then its masks.
    fn taps(self, x: &View, target: &Target, arrange: impl Fn(View) -> View) -> Vec<View> {
        let unfolded = match target.is_hardware() && !x.is_empty() {
            true => x.unfolded_with_masks(2, &self.windows),
            false => vec![x.unfolded(2, &self.windows, 0.0, target)],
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
    fn depthwise(self, x: &View, other: &View, axes: &[usize], target: &Target) -> View {
        let summed = Arithmetic::of(x.dtype()).dtype();
        // The order of the products in memory is the order in which a kernel walks them: its rows come last.
        let (mut order, inner): (Dims, Dims) = match self.is_channels_last {
            true => [0, 2, 4, 1, 3, 5].into_iter().partition(|axis| !axes.contains(axis)),
            false => [0, 1, 2, 4, 3, 5].into_iter().partition(|axis| !axes.contains(axis)),
        };
        order.extend_from_slice(&inner);
        let taps = x.unfolded(2, &self.windows, 0.0, target);
        let [taps, other] =
            [&taps, &other.broadcast(taps.shape())].map(|factor| factor.permuted(&order).copied_as(summed));
        (taps * other).sum(&Dims::from_iter(order.len() - axes.len()..order.len())).unpermuted(&order)
    }

    /// The result as `[sample, group, filter, window down, window across]`, in the arithmetic type. The filters of a group
    /// may lie along several axes, which the result then has too.
    fn apply(self, x: &View, filters: &View, target: &Target) -> View {
        let (samples, [height, width]) = (x.shape()[0], self.windows.map(|along| along.count));
        let (own, depth) = (filters.rank() - 4, filters.rank() - 3..filters.rank());
        if self.is_direct(x, filters.layout.along(0..depth.start).len(), target) {
            let y = self.depthwise(x, &filters.merged(0..depth.start + 1).with_axis(2).with_axis(1), &[3, 5], target);
            return y.reshaped(&[&[samples], &filters.shape()[..depth.start], &[height, width]].concat());
        }
        // Filters are read once for each tile of windows, so it pays a processor to have them as a plain matrix.
        let filters = self.in_depth_order(filters);
        let is_scattered = filters.layout.along(depth).runs().len() > 1;
        let filters = match target.is_hardware() {
            // With a channel to a group, its vectors lie across the groups.
            false if self.is_channels_last && self.groups > 1 && x.shape()[1] == self.groups => {
                filters.copied_in(&(1..filters.rank()).chain([0]).collect::<Dims>())
            }
            false if is_scattered => filters.copied(),
            _ => filters,
        };
        if self.is_channels_last {
            let (taps, axes) = (self.taps(x, target, |taps| taps), MatrixAxes { rows: 3, columns: own, depth: 3 });
            let order: Dims = [1, 0].into_iter().chain(4..4 + own).chain([2, 3]).collect();
            View::contract_masked(&taps, &[filters], axes).permuted(&order)
        } else if height * width < FEW_WINDOWS {
            let (taps, axes) = (self.taps(x, target, |taps| taps), MatrixAxes { rows: own, columns: 3, depth: 3 });
            let order: Dims = [own + 1].into_iter().chain(0..=own).chain([own + 2, own + 3]).collect();
            View::contract_masked(&[filters], &taps, axes).permuted(&order)
        } else {
            let filters = filters.broadcast(&[&[samples], filters.shape()].concat());
            let taps = self.taps(x, target, |taps| taps.permuted(&[1, 0, 2, 3, 4, 5, 6]));
            View::contract_masked(&[filters], &taps, MatrixAxes { rows: own, columns: 2, depth: 3 })
        }
    }

    fn filter_gradient(self, g: &View, x: &View, target: &Target) -> View {
        if self.is_direct(x, g.shape()[1], target) {
            let sums = self.depthwise(x, &g.with_axis(4).with_axis(3), &[0, 2, 4], target);
            return sums.without_axis(4).permuted(&[1, 0, 2, 3, 4]);
        }
        let outputs = g.split_axis(1, self.groups).permuted(&[1, 2, 0, 3, 4]);
        let inputs = self.taps(x, target, |taps| taps.permuted(&[0, 4, 5, 6, 1, 2, 3]));
        let gradient = View::contract_masked(&[outputs], &inputs, MatrixAxes { rows: 1, columns: 3, depth: 3 });
        if self.is_channels_last { gradient.permuted(&[0, 1, 4, 2, 3]) } else { gradient }
    }

    fn input_gradient(self, g: &View, filters: &View, shape: &[usize], target: &Target) -> View {
        let order = image_order(self.is_channels_last);
        if g.is_empty() || shape.contains(&0) {
            return View::zeros(shape, g.dtype());
        }
        let [down, across] = [0, 1].map(|i| Phases::all(self.windows[i], shape[i + 2]));
        // Phases that share a product run over the same windows, so some of them may reach past the input's edges.
        let room =
            [(&down, 2), (&across, 3)].map(|(all, axis)| frame_around(all, axis, shape[axis], Phases::positions));
        let room_shape = [shape[0], shape[1], room[0].size, room[1].size];
        let is_covered = |all: &[Phases], axis: usize| {
            all.iter().map(|phases| phases.count).sum::<usize>() == self.windows[axis - 2].stride
        };
        let mut gradient = match is_covered(&down, 2) && is_covered(&across, 3) {
            true => View::blank(&room_shape, &order, g.dtype()),
            false => View::zeros(&room_shape, g.dtype()).copied_in(&order),
        };
        // Where the windows are not masked, they all share one padded copy.
        let read = [(&down, 2), (&across, 3)].map(|(all, axis)| match target.is_hardware() {
            true => Frame { axis, start: 0, size: g.shape()[axis] },
            false => frame_around(all, axis, g.shape()[axis], Phases::taps_read),
        });
        let g = g.framed(&read, 0.0);

        for (down, across) in down.iter().flat_map(|down| across.iter().map(move |across| (down, across))) {
            // Of [group, filter, channel, phase down, tap down, phase across, tap across], the channel and the phases
            // become the filters' own axes, in the order that the result has them in memory.
            let own = if self.is_channels_last { [3, 5, 2] } else { [2, 3, 5] };
            let filters = filters.with_layout(down.taps(&across.taps(&filters.layout, 4), 3));
            let filters = filters.permuted(&[0, own[0], own[1], own[2], 1, 4, 6]);
            let windows = [(down, read[0]), (across, read[1])]
                .map(|(phases, read)| Windows { start: phases.windows.start - read.start, ..phases.windows });
            let part = Self { windows, ..self }.apply(&g, &filters, target).cast(g.dtype());
            // To [sample, group, channel, window down, phase down, window across, phase across].
            let part =
                part.permuted(if self.is_channels_last { &[0, 1, 4, 5, 2, 6, 3] } else { &[0, 1, 2, 5, 3, 6, 4] });
            let grouped = gradient.split_axis(1, self.groups).layout;
            let region = down.region(&across.region(&grouped, 4, room[1].start), 3, room[0].start);
            if region.len() == gradient.layout.len() {
                let in_order = region.memory_order();
                gradient = part.permuted(&in_order).contiguous().with_layout(gradient.layout);
            } else {
                gradient = gradient.overwrite_each(&[(region, &part)]);
            }
        }
        gradient.framed(&room.map(|Frame { axis, start, .. }| Frame { axis, start: -start, size: shape[axis] }), 0.0)
    }
}

/// Positions of the input that are a stride apart meet the same taps, and make a *phase*. Its gradient is therefore a
/// convolution, with a stride of 1, of the output's gradient with those taps in reverse. Phases with as many taps are
/// filters of one such convolution, and there are at most two numbers of taps.
struct Phases {
    forward: Windows,
    count: usize,
    /// Those of the first phase. Each later one is a tap further on.
    first_position: isize,
    last_tap: usize,
    tap_step: usize,
    /// Over the output's gradient, one for each position of a phase.
    windows: Windows,
}

impl Phases {
    /// Those that any tap meets, along an axis of `size` elements.
    fn all(forward: Windows, size: usize) -> Vec<Self> {
        let common = greatest_common_divisor(forward.stride, forward.dilation);
        let (stride, tap_step, dilation) =
            (forward.stride as isize, forward.stride / common, forward.dilation / common);
        let (fewest, longer) = (forward.taps / tap_step, forward.taps % tap_step);
        let classes = [(0..longer, fewest + 1), (longer..tap_step, fewest)].into_iter();
        let classes = classes.filter(|(first_taps, taps)| !first_taps.is_empty() && *taps > 0);
        let all = classes.filter_map(|(first_taps, taps)| {
            let (count, last_tap) = (first_taps.len(), first_taps.start + (taps - 1) * tap_step);
            // Where the last tap of window 0 falls, and the windows for which some phase's last tap is inside the input.
            let origin = forward.start + (last_tap * forward.dilation) as isize;
            let start = -(origin + ((count - 1) * forward.dilation) as isize).div_euclid(stride);
            let end = (size as isize - 1 - origin).div_euclid(stride) + 1;
            let windows = Windows { count: usize::try_from(end - start).ok()?, taps, start, stride: 1, dilation };
            let first_position = origin + start * stride;
            (end > start).then_some(Self { forward, count, first_position, last_tap, tap_step, windows })
        });
        all.collect()
    }

    /// From the first position of the input to the last.
    fn positions(&self) -> Range<isize> {
        let reach = (self.windows.count - 1) * self.forward.stride + (self.count - 1) * self.forward.dilation;
        self.first_position..self.first_position + reach as isize + 1
    }

    /// The same for the output's gradient.
    fn taps_read(&self) -> Range<isize> {
        self.windows.start..self.windows.start + self.windows.reach() as isize
    }

    /// `filters` with `[phase, tap]` in place of `axis`.
    fn taps(&self, filters: &Layout, axis: usize) -> Layout {
        let reversed = filters.slice(axis, self.last_tap, self.windows.taps, -(self.tap_step as isize));
        reversed.insert_axis(axis, self.count, filters.strides[axis])
    }

    /// `input`, which begins at the position `start`, with `[window, phase]` in place of `axis`.
    fn region(&self, input: &Layout, axis: usize, start: isize) -> Layout {
        let first = (self.first_position - start) as usize;
        let first_phase = input.slice(axis, first, self.windows.count, self.forward.stride as isize);
        first_phase.insert_axis(axis + 1, self.count, input.strides[axis] * self.forward.dilation as isize)
    }
}

/// The least frame that holds the `size` positions of an axis, and what `range` gives for each of `all`.
fn frame_around(all: &[Phases], axis: usize, size: usize, range: fn(&Phases) -> Range<isize>) -> Frame {
    let whole = all.iter().map(range).fold(0..size as isize, |a, b| a.start.min(b.start)..a.end.max(b.end));
    Frame { axis, start: whole.start, size: whole.len() }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
