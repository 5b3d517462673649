//! Convolution over one to three axes, plain or transposed, from the 2-d one and its gradients.

use super::conv::conv2d_backward;
use super::taps::Taps;
use crate::origin::Origin;
use crate::{ConvOptions, Result, Tensor};

/// Sizes from here on could overflow the arithmetic on them, and no tensor has room for such windows.
const TOO_LARGE: usize = 1 << 31;

impl Tensor {
    /// [`conv2d`](Self::conv2d) over `[batch, channels, depth, height, width]`.
    pub fn conv3d(&self, weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions<3>) -> Result<Tensor> {
        let _origin = Origin::forward("conv3d");
        GeneralConvolution::of(options).apply(self, weight, bias)
    }

    /// The transpose of [`conv2d`](Self::conv2d), for a `weight` of `[channels, filters / groups, height, width]`. Inputs
    /// of several sizes have one size of output under a stride, and `output_padding` is added to the least of those.
    pub fn conv_transpose2d(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions<2>,
        output_padding: [usize; 2],
    ) -> Result<Tensor> {
        const OP: &str = "conv_transpose2d";
        let _origin = Origin::forward(OP);
        let dtype = Tensor::product_dtype(OP, self, weight)?;
        let (x, weight) = (self.cast(dtype), weight.cast(dtype));
        let y = GeneralConvolution::of(options).transposed(&x, &weight, &output_padding)?;
        let y = y.with_gradients(&[&x, &weight], vec![x.clone(), weight.clone()], move |g, saved| {
            Ok(GeneralConvolution::of(options).transposed_gradients(g, &saved[0], &saved[1], &output_padding)?.into())
        });
        GeneralConvolution::biased(y, bias)
    }
}

/// The options of a convolution along any number of axes from one to three.
pub struct GeneralConvolution {
    /// How far apart the windows are.
    pub stride: Vec<usize>,
    /// How many zeros are added on both sides.
    pub padding: Vec<usize>,
    /// How far apart the taps of one window are.
    pub dilation: Vec<usize>,
    /// Into how many blocks the channels and the filters are split.
    pub groups: usize,
}

impl GeneralConvolution {
    fn of<const N: usize>(ConvOptions { stride, padding, dilation, groups }: ConvOptions<N>) -> Self {
        Self { stride: stride.into(), padding: padding.into(), dilation: dilation.into(), groups }
    }

    /// Checks what the arithmetic here rests on. The 2-d convolution checks the rest.
    fn check(&self, x: &Tensor, weight: &Tensor) -> Result<()> {
        let lists = [&self.stride, &self.padding, &self.dilation];
        let reason = if !(3..=5).contains(&x.rank()) || weight.rank() != x.rank() || weight.is_empty() {
            format!("the input and the weight need {} axes each, and the weight some elements", self.stride.len() + 2)
        } else if lists.iter().any(|sizes| sizes.len() + 2 != x.rank() || sizes.iter().any(|&size| size >= TOO_LARGE)) {
            "it needs a stride, a padding and a dilation of a usable size for each axis after the channels".into()
        } else if self.stride.contains(&0) || self.dilation.contains(&0) || !(1..TOO_LARGE).contains(&self.groups) {
            "the stride, the dilation and the number of groups must be 1 or more".into()
        } else {
            return Ok(());
        };
        Err(Tensor::refuse("convolution", &[x, weight], reason))
    }

    fn options(&self) -> ConvOptions<2> {
        let last_two = |sizes: &[usize], missing: usize| sizes.last_chunk().copied().unwrap_or([missing, sizes[0]]);
        let options = ConvOptions::new().stride(last_two(&self.stride, 1)).padding(last_two(&self.padding, 0));
        options.dilation(last_two(&self.dilation, 1)).groups(self.groups)
    }

    /// How many positions along an axis of the input one window spans.
    fn extent(&self, weight: &Tensor, axis: usize) -> usize {
        (weight.shape()[axis] - 1) * self.dilation[axis - 2] + 1
    }

    /// For a volume: the plane that each depth tap of each window reads, unless that is padding.
    fn planes(&self, x: &Tensor, weight: &Tensor) -> Result<Taps> {
        let (depth, taps) = (x.shape()[2], weight.shape()[2]);
        let slack = (depth + 2 * self.padding[0]).checked_sub(self.extent(weight, 2)).filter(|_| depth > 0);
        let slack =
            slack.ok_or_else(|| Tensor::refuse("convolution", &[x, weight], "no window fits along the depth"))?;
        Tensor::checked_len("convolution", &[x.len() / depth, slack / self.stride[0] + 1, taps])?;
        let padded = (0..=slack)
            .step_by(self.stride[0])
            .flat_map(|start| (0..taps).map(move |tap| start + tap * self.dilation[0]));
        let planes = padded.map(|plane| plane.checked_sub(self.padding[0]).filter(|&plane| plane < depth));
        Ok(Taps { inputs: depth, rows: planes.map(|plane| Vec::from_iter(plane.map(|plane| (plane, 1.0)))).collect() })
    }

    /// An input as images. The depth taps of a volume become channels, and its depth windows samples.
    fn input_images(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let &[samples, channels, _, height, width] = x.shape() else { return as_images(x) };
        let (planes, taps) = (self.planes(x, weight)?, weight.shape()[2]);
        let windows = planes.rows.len() / taps;
        let unfolded = x.permute([0, 1, 3, 4, 2])?.resampled(vec![planes])?;
        let unfolded =
            unfolded.reshape([samples, channels, height, width, windows, taps])?.permute([0, 4, 1, 5, 2, 3])?;
        unfolded.contiguous().reshape([samples * windows, channels * taps, height, width])
    }

    /// The plain convolution.
    pub fn apply(&self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        self.check(x, weight)?;
        let y = self.input_images(x, weight)?.conv2d(&as_filters(weight)?, bias, self.options())?;
        match x.rank() {
            3 => y.squeeze(2),
            4 => Ok(y),
            _ => {
                let windows = self.planes(x, weight)?.rows.len() / weight.shape()[2];
                y.reshape([&[x.shape()[0], windows], &y.shape()[1..]].concat())?.transpose(1, 2)
            }
        }
    }

    /// The gradients of its input and its weight, in the dtype of the input.
    pub fn gradients(&self, g: &Tensor, x: &Tensor, weight: &Tensor) -> Result<[Tensor; 2]> {
        self.check(x, weight).and(self.check(g, weight))?;
        let (images, filters) = (self.input_images(x, weight)?, as_filters(weight)?);
        let g_images = if g.rank() == 5 { g.transpose(1, 2)?.flatten(0, 1)? } else { as_images(g)? };
        let [to_images, to_filters, _] = conv2d_backward(&g_images, &images, &filters, self.options())?;
        let to_input = match *x.shape() {
            [samples, channels, _, height, width] => {
                let unfolded =
                    to_images.reshape([samples, g.shape()[2], channels, weight.shape()[2], height, width])?;
                self.planes(x, weight)?.transposed().apply(&unfolded.transpose(1, 2)?.flatten(2, 3)?.contiguous(), 2)?
            }
            _ => to_images.reshape(x.shape())?,
        };
        Ok([to_input.cast(x.dtype()), to_filters.reshape(weight.shape())?.cast(x.dtype())])
    }

    /// The transposed convolution, untracked: the gradient of a plain one's input.
    pub fn transposed(&self, x: &Tensor, weight: &Tensor, output_padding: &[usize]) -> Result<Tensor> {
        let windows = self.with_spare_windows(x, weight, output_padding)?;
        let mut shape = vec![x.shape()[0], weight.shape()[1] * self.groups];
        for (along, extra) in output_padding.iter().enumerate() {
            let reach = x.shape()[along + 2].saturating_sub(1) * self.stride[along] + self.extent(weight, along + 2);
            shape.push((reach + extra).saturating_sub(2 * self.padding[along]));
        }
        // The result lies in memory as this stand-in for the plain one's input does. Its elements are never read.
        let stand_in = Tensor::zeros(&shape, x.dtype(), x.device())?;
        let stand_in = if x.is_channels_last() { stand_in.channels_last()? } else { stand_in.contiguous() };
        self.gradients(&windows.detach(), &stand_in, &weight.detach()).map(|[y, _]| y)
    }

    /// The gradients of a transposed convolution's input and weight.
    pub fn transposed_gradients(
        &self,
        g: &Tensor,
        x: &Tensor,
        weight: &Tensor,
        output_padding: &[usize],
    ) -> Result<[Tensor; 2]> {
        let [_, to_weight] = self.gradients(&self.with_spare_windows(x, weight, output_padding)?, g, weight)?;
        let windows = self.apply(g, weight, None)?;
        Ok([(2..x.rank()).try_fold(windows, |all, axis| all.narrow(axis as isize, 0, x.shape()[axis]))?, to_weight])
    }

    /// A transposed convolution's input, with zeros for the windows that a large `output_padding` makes room for.
    fn with_spare_windows(&self, x: &Tensor, weight: &Tensor, output_padding: &[usize]) -> Result<Tensor> {
        self.check(x, weight)?;
        let limits = self.stride.iter().zip(&self.dilation).map(|(stride, dilation)| stride.max(dilation));
        if output_padding.len() != self.stride.len()
            || output_padding.iter().zip(limits).any(|(extra, limit)| extra >= limit)
        {
            let reason = "each axis needs an output padding that is less than its stride or its dilation";
            return Err(Tensor::refuse("convolution", &[x, weight], reason));
        }
        let spare =
            output_padding.iter().zip(&self.stride).rev().flat_map(|(extra, stride)| [0, (extra / stride) as isize]);
        let amounts: Vec<_> = spare.collect();
        if amounts.iter().any(|&amount| amount > 0) { x.pad(&amounts, 0.0) } else { Ok(x.clone()) }
    }

    /// `y` with one number added to each channel.
    pub fn biased(y: Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let Some(bias) = bias else { return Ok(y) };
        bias.require_shape("convolution", "the bias", &[y.size(1)?])?;
        Ok(y.add(bias.reshape([bias.shape(), &vec![1; y.rank() - 2]].concat())?)?.cast(y.dtype()))
    }
}

fn as_images(x: &Tensor) -> Result<Tensor> {
    if x.rank() == 3 { x.unsqueeze(2) } else { Ok(x.clone()) }
}

fn as_filters(weight: &Tensor) -> Result<Tensor> {
    if weight.rank() == 5 { weight.flatten(1, 2) } else { as_images(weight) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn windows_slide_along_the_depth_and_back_out() -> Result<()> {
        let line = |values: &[f32], shape: &[usize]| Tensor::from_slice(values, shape, &Device::cpu());
        let (x, weight) = (line(&[1.0, 2.0, 3.0], &[1, 1, 3, 1, 1])?, line(&[10.0, 1.0], &[1, 1, 2, 1, 1])?);
        let options = ConvOptions::new().padding([1, 0, 0]).stride([2, 1, 1]);
        assert_eq!(x.conv3d(&weight, None, options)?.to_vec::<f32>()?, [1.0, 23.0]);
        let (x, weight, options) = (x.squeeze(4)?, weight.squeeze(4)?, ConvOptions::new().stride([2, 1]));
        let spread = x.conv_transpose2d(&weight, None, options, [1, 0])?;
        assert_eq!(spread.to_vec::<f32>()?, [10.0, 1.0, 20.0, 2.0, 30.0, 3.0, 0.0]);
        assert!(x.conv_transpose2d(&weight, None, options, [2, 0]).is_err());
        Ok(())
    }
}
