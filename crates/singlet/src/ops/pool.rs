//! Pooling over the height and the width of images.

use singlet_ir::composite::{Gradient, Pool, Pooling, Windows};

use super::Backward;
use super::window::Sliding;
use crate::origin::Origin;
use crate::{DType, Result, Tensor};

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
        let windows = down.and_then(|down| Ok([down, across?])).map_err(|reason| Tensor::refuse(op, &[x], reason))?;
        x.require_room_for_windows(op, windows).map(|()| windows)
    }

    fn maxima(self, x: &Tensor) -> Result<Pool> {
        Ok(pool(x, self.windows("max_pool2d", x)?.map(Pooling::Max)))
    }

    fn means(self, x: &Tensor, counts_padding: bool) -> Result<Pool> {
        let windows = self.windows("avg_pool2d", x)?;
        if self.dilation != [1; 2] {
            return Err(Tensor::refuse("avg_pool2d", &[x], "only max pooling takes a dilation"));
        }
        Ok(pool(x, windows.map(|windows| Pooling::Mean { windows, counts_padding })))
    }
}

fn adaptive_means(x: &Tensor, output_size: [usize; 2]) -> Result<Pool> {
    const OP: &str = "adaptive_avg_pool2d";
    let sizes = x.image_size(OP)?;
    if sizes.contains(&0) {
        return Err(Tensor::refuse(OP, &[x], "the height and the width must be 1 or more"));
    }
    Tensor::checked_len(OP, &[&x.shape()[..2], &output_size].concat())?;
    for (size, count) in sizes.into_iter().zip(output_size).filter(|&(size, count)| !size.is_multiple_of(count)) {
        // The kernel multiplies the two to find where a range begins.
        Tensor::checked_len(OP, &[count, size + 1])?;
    }
    Ok(pool(x, output_size.map(Pooling::Adaptive)))
}

fn pool(x: &Tensor, along: [Pooling; 2]) -> Pool {
    Pool { along, size: [x.shape()[2], x.shape()[3]], is_channels_last: x.is_channels_last() }
}

impl Tensor {
    /// The maximum of each window of `[batch, channels, height, width]`, or NaN if it has one. Padding never wins, and
    /// the gradient goes to the first of several maxima, or to the last NaN.
    pub fn max_pool2d(&self, options: PoolOptions) -> Result<Tensor> {
        let _origin = Origin::forward("max_pool2d");
        self.pooled(options.maxima(self)?)
    }

    /// The mean of each window of `[batch, channels, height, width]`. Padding counts as zeros if `count_include_pad`,
    /// and is otherwise left out.
    pub fn avg_pool2d(&self, options: PoolOptions, count_include_pad: bool) -> Result<Tensor> {
        let _origin = Origin::forward("avg_pool2d");
        self.pooled(options.means(self, count_include_pad)?)
    }

    /// Averages `[batch, channels, height, width]` to this height and width. Of `m` outputs along an axis of `n`, output
    /// `i` covers the positions from `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
    pub fn adaptive_avg_pool2d(&self, output_size: [usize; 2]) -> Result<Tensor> {
        let _origin = Origin::forward("adaptive_avg_pool2d");
        self.pooled(adaptive_means(self, output_size)?)
    }

    fn image_size(&self, op: &'static str) -> Result<[usize; 2]> {
        self.require_float(op)?;
        match *self.shape() {
            [_, _, height, width] => Ok([height, width]),
            _ => Err(Tensor::refuse(op, &[self], "it needs the axes [batch, channels, height, width]")),
        }
    }

    pub(super) fn pooled(&self, pool: Pool) -> Result<Tensor> {
        self.in_floats(|x| {
            let mut outputs = Tensor::call(pool, &[Some(x)], &[]);
            let y = outputs.remove(0);
            Ok(Backward::new(Gradient(pool), &[outputs.first(), outputs.get(1)], &[]).attach(y, &[Some(x)]))
        })
    }
}

/// [`Tensor::max_pool2d`], followed by the column that wins in each row of `x`, and the row that wins for each element
/// of the result. Both count from the start of the padding.
pub fn max_pool2d(x: &Tensor, options: PoolOptions) -> Result<[Tensor; 3]> {
    Ok(Tensor::call_for(options.maxima(x)?, &[Some(&x.detach().widened())], &[]))
}

/// The gradient of `x`, from the two `winners` that [`max_pool2d`] gave. The values of `x` are not used, here or below.
pub fn max_pool2d_backward(g: &Tensor, x: &Tensor, winners: [&Tensor; 2], options: PoolOptions) -> Result<Tensor> {
    let pool = options.maxima(x)?;
    for (winners, height) in winners.into_iter().zip([pool.size[0], pool.along[0].count()]) {
        winners.require_shape(BACKWARD, "the winners", &[x.shape()[0], x.shape()[1], height, pool.along[1].count()])?;
    }
    pool_backward(g, x, pool, &winners.map(|winners| winners.cast(DType::I32)).each_ref().map(Some))
}

/// The gradient of `x`.
pub fn avg_pool2d_backward(g: &Tensor, x: &Tensor, options: PoolOptions, count_include_pad: bool) -> Result<Tensor> {
    pool_backward(g, x, options.means(x, count_include_pad)?, &[])
}

/// The gradient of `x`.
pub fn adaptive_avg_pool2d_backward(g: &Tensor, x: &Tensor) -> Result<Tensor> {
    pool_backward(g, x, adaptive_means(x, g.image_size(BACKWARD)?)?, &[])
}

const BACKWARD: &str = "pool_backward";

fn pool_backward(g: &Tensor, x: &Tensor, pool: Pool, winners: &[Option<&Tensor>]) -> Result<Tensor> {
    let shape = [&x.shape()[..2], &pool.along.map(Pooling::count)].concat();
    let [to_x] = Backward::new(Gradient(pool), winners, &[]).apply_checked(BACKWARD, &g.detach().widened(), &shape)?;
    Ok(to_x)
}
