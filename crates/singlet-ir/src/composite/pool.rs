//! Pooling. It goes one axis at a time, with the axes in the order in which they lie in memory.

use smallvec::smallvec;

use super::window::image_order;
use super::{Definition, Gradient, Operands, Output, Outputs, Windows, required, unpack};
use crate::{DType, Dims, Target, View};

/// From `x` of `[batch, channels, height, width]`, in f32 or f64, to `y`. Max pooling also gives the column that wins
/// in each row of `x`, and then the row that wins for each element of `y`. Both count from the start of the padding.
///
/// The gradient takes `g`, and those two if there are any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    /// Down and across.
    pub along: [Pooling; 2],
    /// The height and the width of `x`.
    pub size: [usize; 2],
    /// How the input lies in memory, and so the outputs.
    pub is_channels_last: bool,
}

/// What is done along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pooling {
    /// Each window's maximum, or NaN if it has one.
    Max(Windows),
    /// Each window's mean.
    Mean {
        /// The windows.
        windows: Windows,
        /// Whether padding counts as zeros, or is left out.
        counts_padding: bool,
    },
    /// The means of so many ranges, which cover the axis as evenly as they can.
    Adaptive(usize),
}

impl Pool {
    /// The axis of the rows, once the axes are in their order in memory. That of the columns follows it.
    fn rows(&self) -> usize {
        if self.is_channels_last { 1 } else { 2 }
    }

    fn image(&self, dtype: DType, like: &View, [height, width]: [usize; 2]) -> Output {
        Output::in_order(dtype, &[like.shape()[0], like.shape()[1], height, width], &image_order(self.is_channels_last))
    }
}

impl Definition for Pool {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let ([x], [height, width]) = (required(inputs), self.along.map(Pooling::count));
        let mut outputs: Outputs<_> = smallvec![self.image(x.dtype(), x, [height, width])];
        if let Pooling::Max(_) = self.along[0] {
            outputs.extend([self.size[0], height].map(|height| self.image(DType::I32, x, [height, width])));
        }
        outputs
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, target: &Target) -> Outputs<View> {
        let ([x], [down, across], order) = (required(inputs), self.along, image_order(self.is_channels_last));
        if let Pooling::Adaptive(_) = down {
            // Whole rows are cheaper to add than neighbours, so that is done while the array is large.
            let (shortened, _) = down.apply(&x.permuted(&order), self.rows(), target);
            return smallvec![across.apply(&shortened, self.rows() + 1, target).0.unpermuted(&order)];
        }
        let (narrowed, columns) = across.apply(&x.permuted(&order), self.rows() + 1, target);
        let (y, rows) = down.apply(&narrowed, self.rows(), target);
        [y].into_iter().chain(columns).chain(rows).map(|output| output.unpermuted(&order)).collect()
    }
}

impl Definition for Gradient<Pool> {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [g] = required(inputs);
        smallvec![self.0.image(g.dtype(), g, self.0.size)]
    }

    fn expand(&self, inputs: Operands<'_>, _: Operands<'_>, target: &Target) -> Outputs<View> {
        let Pool { along: [down, across], size: [height, width], is_channels_last } = self.0;
        let (([g], winners), order) = (unpack(inputs), image_order(is_channels_last));
        let [columns, rows] = winners.map(|winners| Some(winners?.permuted(&order)));
        if let Pooling::Adaptive(_) = down {
            let to_shortened = across.gradient(&g.permuted(&order), None, self.0.rows() + 1, width, target);
            return smallvec![down.gradient(&to_shortened, None, self.0.rows(), height, target).unpermuted(&order)];
        }
        let to_narrowed = down.gradient(&g.permuted(&order), rows, self.0.rows(), height, target);
        smallvec![across.gradient(&to_narrowed, columns, self.0.rows() + 1, width, target).unpermuted(&order)]
    }
}

impl Pooling {
    /// The size of the axis afterwards.
    pub fn count(self) -> usize {
        match self {
            Self::Max(windows) | Self::Mean { windows, .. } => windows.count,
            Self::Adaptive(count) => count,
        }
    }

    /// The pooled array and, for maxima, their positions.
    fn apply(self, x: &View, axis: usize, target: &Target) -> (View, Option<View>) {
        let size = x.shape()[axis];
        let means = match self {
            Self::Max(windows) => {
                let [maxima, winners] = window_maxima(x, axis, windows, target);
                return (maxima, Some(winners));
            }
            Self::Mean { windows, counts_padding } => {
                let sums = x.unfolded(axis, &[windows], 0.0, target).sum(&[axis + 1]).without_axis(axis + 1);
                return (&sums / divisors(&sums, axis, size, windows, counts_padding), None);
            }
            Self::Adaptive(count) if count > 0 && size.is_multiple_of(count) => {
                x.split_axis(axis, count).mean(&[axis + 1])
            }
            Self::Adaptive(count) => {
                let ranges = Ranges { size, count };
                return (ranges.sums(x, axis, |range, _| ranges.length(range)), None);
            }
        };
        (means.without_axis(axis + 1), None)
    }

    /// The gradient of an array that had `size` elements along `axis`.
    fn gradient(self, g: &View, winners: Option<View>, axis: usize, size: usize, target: &Target) -> View {
        let mut shape = Dims::from_slice(g.shape());
        shape[axis] = size;
        match self {
            Self::Max(windows) => {
                let spread = Spread::new(axis, windows, size, target);
                let winners = spread.candidates(&winners.expect("max pooling gives its winners"));
                spread.sum(g, &winners.eq(spread.positions(&winners)))
            }
            Self::Mean { windows, counts_padding } => {
                let (spread, g) =
                    (Spread::new(axis, windows, size, target), g / divisors(g, axis, size, windows, counts_padding));
                let offsets = spread.offsets(&g);
                spread.sum(&g, &offsets.ge(0.0).and(offsets.lt(windows.taps)))
            }
            Self::Adaptive(0) => View::zeros(&shape, g.dtype()),
            Self::Adaptive(count) if size.is_multiple_of(count) => {
                let shares = g / (size / count);
                shares.with_layout(shares.layout.insert_axis(axis + 1, size / count, 0)).reshaped(&shape)
            }
            Self::Adaptive(count) => {
                // Range `i` covers position `p` just if range `p` of the map the other way round covers `i`.
                Ranges { size: count, count: size }.sums(g, axis, |_, range| Ranges { size, count }.length(range))
            }
        }
    }
}

/// Each window's maximum, and the position of the first maximum or else of the last NaN.
fn window_maxima(x: &View, axis: usize, windows: Windows, target: &Target) -> [View; 2] {
    let taps = x.unfolded(axis, &[windows], f64::NEG_INFINITY, target);
    let maxima = taps.amax(&[axis + 1]);
    let positions = taps.positions(axis) * windows.stride + taps.positions(axis + 1) * windows.dilation;
    let is_maximum = taps.eq(&maxima).and(positions.ge(-windows.start));
    // The least key wins. That of a NaN is its position mirrored below 0, so the last one is the least.
    let keys = taps.is_nan().select(-1.0 - &positions, is_maximum.select(&positions, f64::from(i32::MAX)));
    let least = keys.amin(&[axis + 1]);
    let winners = least.maximum(-1.0 - &least);
    [maxima, winners].map(|result| result.without_axis(axis + 1))
}

/// How many elements count in each of the windows that `pooled` has along `axis`.
fn divisors(pooled: &View, axis: usize, size: usize, windows: Windows, counts_padding: bool) -> View {
    let margin = if counts_padding { -windows.start } else { 0 };
    let starts = pooled.positions(axis) * windows.stride + windows.start;
    (&starts + windows.taps).minimum(size as isize + margin) - starts.maximum(-margin)
}

/// `count` ranges that cover `size` positions. Range `i` goes from `floor(i * size / count)` up to `ceil((i + 1) * size / count)`.
#[derive(Clone, Copy)]
struct Ranges {
    size: usize,
    count: usize,
}

impl Ranges {
    fn start(self, range: &View) -> View {
        range * self.size / self.count
    }

    fn end(self, range: &View) -> View {
        (range * self.size + (self.size - 1)) / self.count + 1.0
    }

    fn length(self, range: &View) -> View {
        self.end(range) - self.start(range)
    }

    /// Each range's sum along `axis`, with every term divided by `divisor(range, position)`.
    fn sums(self, x: &View, axis: usize, divisor: impl FnOnce(&View, &View) -> View) -> View {
        let (ranges, longest) = (View::iota(&[self.count, 1]), self.size / self.count.max(1) + 2);
        let positions = self.start(&ranges) + View::iota(&[1, longest]);
        let (is_inside, positions) = (positions.lt(self.end(&ranges)), positions.minimum(self.size - 1));
        let weights = is_inside.cast(x.dtype()) / divisor(&ranges, &positions);
        x.resampled(axis, positions, weights)
    }
}

/// Carries a gradient from windows back to positions, without a scatter: each position looks at the few windows that
/// could cover it. The positions come in blocks, a stride long, which share those candidates, so
/// the work has the axes `[block, candidate, position in the block]` in place of the pooled one.
#[derive(Clone, Copy)]
struct Spread<'a> {
    axis: usize,
    size: usize,
    padding: usize,
    stride: usize,
    /// Over the pooled axis, one for each block.
    blocks: Windows,
    target: &'a Target,
}

impl<'a> Spread<'a> {
    fn new(axis: usize, windows: Windows, size: usize, target: &'a Target) -> Self {
        let (padding, stride) = (windows.start.unsigned_abs(), windows.stride);
        // The windows that reach block 0.
        let first = -(windows.start + windows.extent() as isize - 1).div_euclid(stride as isize);
        let taps = (padding.div_ceil(stride) as isize - first + 1) as usize;
        let blocks = Windows { taps, start: first, ..Windows::singles(size.div_ceil(stride)) };
        Self { axis, size, padding, stride, blocks, target }
    }

    /// What `pooled` holds for each candidate of each position.
    fn candidates(self, pooled: &View) -> View {
        let pooled = if pooled.layout.memory_order().is_sorted() { pooled.clone() } else { pooled.copied() };
        let candidates = pooled.unfolded(self.axis, &[self.blocks], 0.0, self.target);
        candidates.with_layout(candidates.layout.insert_axis(self.axis + 2, self.stride, 0))
    }

    /// Each position along the padded axis.
    fn positions(self, candidates: &View) -> View {
        candidates.positions(self.axis) * self.stride + self.padding + candidates.positions(self.axis + 2)
    }

    /// How far each position is from the start of each of its candidates.
    fn offsets(self, pooled: &View) -> View {
        let candidates = self.candidates(pooled);
        let blocks_back = -self.blocks.start as f64 - candidates.positions(self.axis + 1);
        blocks_back * self.stride + self.padding + candidates.positions(self.axis + 2)
    }

    /// For each position, the sum of `g` over the candidates that it `receives` from.
    fn sum(self, g: &View, receives: &View) -> View {
        let sums = receives.select(self.candidates(g), 0.0).sum(&[self.axis + 1]);
        sums.merged(self.axis..self.axis + 3).sliced(self.axis, 0..self.size)
    }
}
