//! Pooling. It goes across and then down, one axis at a time, with the axes in the order in which they lie in memory.

use singlet_ir::{Dims, Reduction};

use super::window::{Sliding, Windows};
use crate::origin::Origin;
use crate::{Result, Tensor};

/// The windows of a pooling op. Each pair is `[down, across]`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct PoolOptions {
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    ceil_mode: bool,
}

impl PoolOptions {
    /// Windows of this size, side by side, with no padding.
    pub fn new(kernel: [usize; 2]) -> Self {
        Self { kernel, stride: kernel, padding: [0; 2], dilation: [1; 2], ceil_mode: false }
    }

    /// How far apart the windows are.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// How many positions are added on both sides: at most half the kernel's size.
    pub fn padding(self, padding: [usize; 2]) -> Self {
        Self { padding, ..self }
    }

    /// How far apart the taps of one window are. Only max pooling takes this.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Whether a last window that hangs over the end is kept.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    fn windows(self, op: &'static str, x: &Tensor) -> Result<[Windows; 2]> {
        let sizes = x.image_size(op)?;
        let [down, across] = [0, 1].map(|i| {
            let (kernel, padding) = (self.kernel[i], self.padding[i]);
            if padding > kernel / 2 {
                return Err(format!("the padding {padding} is more than half of the kernel's size {kernel}"));
            }
            Sliding { kernel, stride: self.stride[i], padding, dilation: self.dilation[i], ceil_mode: self.ceil_mode }
                .over(sizes[i])
        });
        down.and_then(|down| Ok([down, across?])).map_err(|reason| Tensor::refuse(op, &[x], reason))
    }
}

impl Tensor {
    /// The maximum of each window of `[batch, channels, height, width]`, or NaN if it has one. Padding never wins, and
    /// the gradient goes to the first of several maxima, or to the last NaN.
    pub fn max_pool2d(&self, options: PoolOptions) -> Result<Tensor> {
        let _origin = Origin::forward("max_pool2d");
        let windows = options.windows("max_pool2d", self)?;
        self.pooled(windows, Tensor::window_maxima)
    }

    /// The mean of each window of `[batch, channels, height, width]`. Padding counts as zeros if `count_include_pad`,
    /// and is otherwise left out.
    pub fn avg_pool2d(&self, options: PoolOptions, count_include_pad: bool) -> Result<Tensor> {
        let _origin = Origin::forward("avg_pool2d");
        let windows = options.windows("avg_pool2d", self)?;
        if options.dilation != [1; 2] {
            return Err(Tensor::refuse("avg_pool2d", &[self], "only max pooling takes a dilation"));
        }
        self.pooled(windows, |x, axis, windows| x.window_means(axis, windows, count_include_pad))
    }

    /// Averages `[batch, channels, height, width]` to this height and width. Of `m` outputs along an axis of `n`, output
    /// `i` covers the positions from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
    pub fn adaptive_avg_pool2d(&self, output_size: [usize; 2]) -> Result<Tensor> {
        const OP: &str = "adaptive_avg_pool2d";
        let _origin = Origin::forward(OP);
        if self.image_size(OP)?.contains(&0) {
            return Err(Tensor::refuse(OP, &[self], "the height and the width must be 1 or more"));
        }
        self.pooled(output_size, |x, axis, count| {
            let size = x.shape()[axis];
            if count > 0 && size % count == 0 {
                return Ok(x.split_axis(axis, count).average(&[axis + 1])?.without_axes(&[axis + 1]));
            }
            x.uneven_means(OP, axis, count)
        })
    }

    fn image_size(&self, op: &'static str) -> Result<[usize; 2]> {
        self.require_float(op)?;
        match *self.shape() {
            [_, _, height, width] => Ok([height, width]),
            _ => Err(Tensor::refuse(op, &[self], "it needs the axes [batch, channels, height, width]")),
        }
    }

    fn pooled<T>(&self, [down, across]: [T; 2], pool: impl Fn(&Tensor, usize, T) -> Result<Tensor>) -> Result<Tensor> {
        let (order, rows) = if self.is_channels_last() { ([0, 2, 3, 1], 1) } else { ([0, 1, 2, 3], 2) };
        self.in_order(&order, |x| x.in_floats(|x| pool(&pool(x, rows + 1, across)?, rows, down)))
    }

    fn window_maxima(&self, axis: usize, windows: Windows) -> Result<Tensor> {
        const OP: &str = "max_pool2d";
        let taps = self.unfolded(OP, axis, &[windows], f64::NEG_INFINITY)?;
        let maxima = taps.reduce(Reduction::Max, &[axis + 1]);
        // Positions count from the start of the padding.
        let positions = taps.positions(axis)?.mul(windows.stride as i32)?;
        let positions = positions.add(taps.positions(axis + 1)?.mul(windows.dilation as i32)?)?;
        let is_maximum = taps.eq(&maxima)?.logical_and(positions.ge(-windows.start as i32)?)?;
        // The least key wins. That of a NaN is its position mirrored below 0, so the last one is the least.
        let keys = taps.isnan()?.select(positions.subtracted_from(-1)?, is_maximum.select(&positions, i32::MAX)?)?;
        let least = keys.reduce(Reduction::Min, &[axis + 1]);
        let winners = least.maximum(least.subtracted_from(-1)?)?;

        let spread = Spread::new(OP, axis, windows, self.shape()[axis]);
        let winners = winners.without_axes(&[axis + 1]);
        Ok(maxima.without_axes(&[axis + 1]).with_gradient(self, [&winners], move |g, [winners]| {
            let winners = spread.candidates(winners)?;
            spread.sum(g, &winners.eq(spread.positions(&winners)?)?)
        }))
    }

    fn window_means(&self, axis: usize, windows: Windows, counts_padding: bool) -> Result<Tensor> {
        const OP: &str = "avg_pool2d";
        let spread = Spread::new(OP, axis, windows, self.shape()[axis]);
        let sums = self.unfolded(OP, axis, &[windows], 0.0)?.reduce(Reduction::Sum, &[axis + 1]);
        let sums = sums
            .without_axes(&[axis + 1])
            .with_gradient(self, [], move |g, []| spread.sum(g, &spread.offsets(g)?.lt(windows.taps as i32)?));
        let margin = if counts_padding { -windows.start as i32 } else { 0 };
        let starts = sums.positions(axis)?.mul(windows.stride as i32)?.add(windows.start as i32)?;
        let ends = starts.add(windows.taps as i32)?.minimum(self.shape()[axis] as i32 + margin)?;
        sums.div(ends.sub(starts.maximum(-margin)?)?)
    }

    /// The means of `count` ranges of unequal length, which are gathered as if they were all as long as the longest.
    fn uneven_means(&self, op: &'static str, axis: usize, count: usize) -> Result<Tensor> {
        let size = self.shape()[axis];
        let longest = size / count.max(1) + 2;
        let mut shape = Dims::from_slice(self.shape());
        shape[axis] = count;
        shape.insert(axis + 1, longest);
        Tensor::checked_len(op, &shape)?;
        Tensor::checked_len(op, &[count, size + 1])?;

        let grid = self.zeros_shaped(&shape);
        let (n, m) = (size as i32, count.max(1) as i32);
        let scaled = grid.positions(axis)?.mul(n)?;
        let (starts, ends) = (scaled.floor_divide(m)?, scaled.add(n - 1)?.floor_divide(m)?.add(1)?);
        let positions = starts.add(grid.positions(axis + 1)?)?;
        let index = positions.minimum(n - 1)?.flatten(axis as isize, axis as isize + 1)?;
        let mut gathered_shape = Dims::from_slice(self.shape());
        gathered_shape[axis] = count * longest;
        let taps = self.gathered(axis, &index.broadcast(&gathered_shape)).reshaped(&shape);
        let sums = positions.lt(&ends)?.select(taps, 0.0)?.total(&[axis + 1]);
        Ok(sums.div(ends.sub(starts)?)?.without_axes(&[axis + 1]))
    }
}

/// Carries a gradient from windows back to positions, without a scatter: each position looks at the few windows that
/// could cover it. The positions of the padded axis come in blocks, a stride long, which share those candidates, so
/// the work has the axes `[block, candidate, position in the block]` in place of the pooled one.
#[derive(Clone, Copy)]
struct Spread {
    op: &'static str,
    axis: usize,
    size: usize,
    padding: usize,
    stride: usize,
    /// Over the pooled axis, one for each block.
    blocks: Windows,
}

impl Spread {
    fn new(op: &'static str, axis: usize, windows: Windows, size: usize) -> Self {
        let (padding, stride) = (windows.start.unsigned_abs(), windows.stride);
        let taps = windows.extent().div_ceil(stride);
        let blocks = Windows { taps, start: 1 - taps as isize, ..Windows::singles((padding + size).div_ceil(stride)) };
        Self { op, axis, size, padding, stride, blocks }
    }

    /// What `pooled` holds for each candidate of each position.
    fn candidates(self, pooled: &Tensor) -> Result<Tensor> {
        let pooled = if pooled.layout().memory_order().is_sorted() { pooled.clone() } else { pooled.copied() };
        let candidates = pooled.unfolded(self.op, self.axis, &[self.blocks], 0.0)?;
        let layout = candidates.layout().insert_axis(self.axis + 2, self.stride, 0);
        Tensor::checked_len(self.op, &layout.shape)?;
        Ok(candidates.with_layout(layout))
    }

    /// Each position along the padded axis.
    fn positions(self, candidates: &Tensor) -> Result<Tensor> {
        candidates.positions(self.axis)?.mul(self.stride as i32)?.add(candidates.positions(self.axis + 2)?)
    }

    /// How far each position is from the start of each of its candidates.
    fn offsets(self, pooled: &Tensor) -> Result<Tensor> {
        let candidates = self.candidates(pooled)?;
        let blocks_back = candidates.positions(self.axis + 1)?.subtracted_from(self.blocks.taps as i32 - 1)?;
        blocks_back.mul(self.stride as i32)?.add(candidates.positions(self.axis + 2)?)
    }

    /// For each position, the sum of `g` over the candidates that it `receives` from.
    fn sum(self, g: &Tensor, receives: &Tensor) -> Result<Tensor> {
        let sums = receives.select(self.candidates(g)?, 0.0)?.reduce(Reduction::Sum, &[self.axis + 1]);
        Ok(sums.flatten(self.axis as isize, self.axis as isize + 2)?.sliced(self.axis, self.padding, self.size, 1))
    }
}
