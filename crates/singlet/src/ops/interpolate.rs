//! Resizing, and padding with a tensor's own elements. Both go one axis at a time, by a table of taps.

use super::taps::Taps;
use crate::origin::Origin;
use crate::{Result, Tensor};

/// How [`Tensor::interpolate`] finds a value between the elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The element in which the output starts: PyTorch's `nearest`.
    Nearest,
    /// The element in which its centre lies: `nearest-exact`.
    NearestExact,
    /// `linear`, `bilinear` and `trilinear`.
    Linear,
    /// `bicubic`.
    Cubic,
    /// `Linear`, with a filter that widens as the image shrinks.
    AntialiasedLinear,
    /// The same for `Cubic`.
    AntialiasedCubic,
}

impl Tensor {
    /// Resizes the last axes to `size`. With `align_corners`, the first and the last elements keep their places, and
    /// otherwise the outer edges do. The nearest-element modes take any dtype, and no `align_corners`.
    pub fn interpolate(&self, size: &[usize], mode: Interpolation, align_corners: bool) -> Result<Tensor> {
        const OP: &str = "interpolate";
        let _origin = Origin::forward(OP);
        let refuse =
            |reason: &str| Err(Tensor::refuse(OP, &[self], format!("it cannot be resized to {size:?}: {reason}")));
        let Some(first) = self.rank().checked_sub(size.len()) else { return refuse("it has too few axes") };
        if size.contains(&0) || self.shape()[first..].contains(&0) {
            return refuse("an axis has no elements");
        }
        match mode {
            Interpolation::Nearest | Interpolation::NearestExact if align_corners => {
                return refuse("the nearest element takes no `align_corners`");
            }
            Interpolation::Nearest | Interpolation::NearestExact => {}
            _ => self.require_float(OP)?,
        }
        Tensor::checked_len(OP, &[&self.shape()[..first], size].concat())?;
        let sizes = self.shape()[first..].iter().zip(size);
        self.resampled(
            sizes.map(|(&inputs, &outputs)| interpolation_taps(mode, inputs, outputs, None, align_corners)).collect(),
        )
    }

    /// As [`pad`](Self::pad), with the mirror image of the elements that follow the edge. There must be enough of those.
    pub fn pad_reflect(&self, amounts: &[isize]) -> Result<Tensor> {
        self.resampled(padding_taps(self, amounts, true)?)
    }

    /// As [`pad`](Self::pad), with copies of the element at the edge.
    pub fn pad_replicate(&self, amounts: &[isize]) -> Result<Tensor> {
        self.resampled(padding_taps(self, amounts, false)?)
    }
}

/// The table for each padded axis of `x`, the last axis last.
pub fn padding_taps(x: &Tensor, amounts: &[isize], reflects: bool) -> Result<Vec<Taps>> {
    let op = if reflects { "pad_reflect" } else { "pad_replicate" };
    let refuse = |why: &str| Tensor::refuse(op, &[x], format!("it cannot be padded by {amounts:?}: {why}"));
    let (pairs, odd) = amounts.as_chunks();
    if !odd.is_empty() || pairs.len() > x.rank() {
        return Err(refuse("the amounts must come in pairs, at most one for each axis"));
    }
    let tables = pairs.iter().zip(x.shape().iter().rev()).rev().map(|(&[before, after], &size)| {
        let last = size as isize - 1;
        let count = before.saturating_add(after).saturating_add(last + 1);
        if size == 0 || count <= 0 || (reflects && before.max(after) > last) {
            return Err(refuse("an axis has too few elements"));
        }
        Tensor::checked_len(op, &[x.len() / size, count as usize])?;
        let source =
            |position: isize| if reflects { last - (last - position.saturating_abs()).abs() } else { position };
        Ok(Taps::copies(size, (0..count).map(|output| source(output.saturating_sub(before)).clamp(0, last) as usize)))
    });
    tables.collect()
}

/// The table for one axis. `scale` is the factor that the user gave, if the size was computed from one.
pub fn interpolation_taps(
    mode: Interpolation,
    inputs: usize,
    outputs: usize,
    scale: Option<f64>,
    aligns_corners: bool,
) -> Taps {
    let step = match aligns_corners {
        true => (inputs - 1) as f64 / (outputs - 1).max(1) as f64 * f64::from(outputs > 1),
        false => scale.map_or(inputs as f64 / outputs as f64, f64::recip),
    };
    let last = inputs - 1;
    let clamped = |position: f64| (position.max(0.0) as usize).min(last);
    let centre = |output: f64| if aligns_corners { step * output } else { step * (output + 0.5) - 0.5 };
    // Where an output falls on a border between inputs, only PyTorch's f32 arithmetic picks the side that it picks.
    let nearest = |output: f64| vec![(clamped((output as f32 * step as f32).into()), 1.0)];
    let row = |output: f64| match mode {
        Interpolation::Nearest | Interpolation::Linear if inputs == outputs => vec![(output as usize, 1.0)],
        Interpolation::Nearest if outputs == 2 * inputs => vec![(output as usize / 2, 1.0)],
        Interpolation::Nearest => nearest(output),
        Interpolation::NearestExact => nearest(output + 0.5),
        Interpolation::Linear => {
            let centre = centre(output).clamp(0.0, last as f64);
            vec![(clamped(centre), 1.0 - centre.fract()), (clamped(centre + 1.0), centre.fract())]
        }
        Interpolation::Cubic => {
            let positions = [-1.0, 0.0, 1.0, 2.0].map(|offset| centre(output).floor() + offset);
            positions.map(|position| (clamped(position), cubic(position - centre(output), -0.75))).into()
        }
        Interpolation::AntialiasedLinear => {
            smoothed(inputs, step, output, 1.0, |distance| (1.0 - distance.abs()).max(0.0))
        }
        Interpolation::AntialiasedCubic => smoothed(inputs, step, output, 2.0, |distance| cubic(distance, -0.5)),
    };
    Taps { inputs, rows: (0..outputs).map(|output| row(output as f64)).collect() }
}

/// Keys' cubic convolution kernel, whose slope at a distance of 1 is `a`.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance.abs() {
        x @ ..1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        x @ ..2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
        _ => 0.0,
    }
}

fn smoothed(inputs: usize, step: f64, output: f64, radius: f64, kernel: fn(f64) -> f64) -> Vec<(usize, f64)> {
    let (centre, stretch) = (step * (output + 0.5), step.max(1.0));
    let [first, end] = [-radius, radius].map(|reach| ((centre + reach * stretch + 0.5) as usize).min(inputs));
    let weight = |position: usize| kernel((position as f64 + 0.5 - centre) / stretch);
    let total: f64 = (first..end).map(weight).sum();
    (first..end).map(|position| (position, if total == 0.0 { 0.0 } else { weight(position) / total })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn a_line_is_resized_and_padded() -> Result<()> {
        let x = Tensor::from_slice(&[0.0_f32, 4.0, 8.0], &[3], &Device::cpu())?;
        let resized = |size, mode, align_corners| x.interpolate(&[size], mode, align_corners)?.to_vec::<f32>();
        assert_eq!(resized(6, Interpolation::Nearest, false)?, [0.0, 0.0, 4.0, 4.0, 8.0, 8.0]);
        assert_eq!(resized(6, Interpolation::Linear, false)?, [0.0, 1.0, 3.0, 5.0, 7.0, 8.0]);
        assert_eq!(resized(5, Interpolation::Linear, true)?, [0.0, 2.0, 4.0, 6.0, 8.0]);
        assert!(resized(0, Interpolation::Cubic, false).is_err());
        assert_eq!(x.pad_reflect(&[2, 1])?.to_vec::<f32>()?, [8.0, 4.0, 0.0, 4.0, 8.0, 4.0]);
        assert_eq!(x.pad_replicate(&[-1, 2])?.to_vec::<f32>()?, [4.0, 8.0, 8.0, 8.0]);
        assert!(x.pad_reflect(&[3, 0]).is_err());
        Ok(())
    }
}
