//! Draws without replacement, and from given weights.

use crate::{DType, Device, Error, Result, Tensor};

impl Tensor {
    /// The integers from 0 up to `count`, in a random order.
    pub fn randperm(count: usize, device: &Device) -> Result<Tensor> {
        Ok(Tensor::randint(&[count], 0, 1 << 30, device)?.sort(0, false)?.1)
    }

    /// `count` positions along the last axis of these weights, each drawn with a chance in proportion to its weight.
    ///
    /// A weight that is negative or not finite, or a row of zeros, is an error by the time the result is read.
    pub fn multinomial(&self, count: usize, replacement: bool) -> Result<Tensor> {
        const OP: &str = "multinomial";
        self.require_float(OP)?;
        let (weights, classes) = (self.detach().widened(), self.size(-1)?);
        if classes == 0 || (count > classes && !replacement) {
            return Err(Tensor::refuse(OP, &[self], format!("{count} cannot be drawn from {classes} classes")));
        }
        let fractions = |shape: &[usize]| Tensor::uniform(shape, 0.0, 1.0, self.device());
        let drawn = if count > 1 && replacement {
            let sums = weights.cumsum(-1)?.unsqueeze(-2)?;
            let thresholds =
                fractions(&[&self.shape()[..self.rank() - 1], &[count, 1]].concat())?.mul(sums.narrow(-1, -1, 1)?)?;
            // A parallel sum need not rise steadily, so a class with no weight is ruled out by name.
            sums.ge(thresholds)?.logical_and(weights.gt(0.0)?.unsqueeze(-2)?)?.cast(DType::I32).argmax(-1, false)?
        } else {
            // The classes race, each taking an exponentially distributed time that is never 0.
            let times = fractions(self.shape())?.maximum(f32::EPSILON / 4.0)?.neg()?.log1p()?.neg()?;
            let speeds = weights.div(times)?;
            if count == 1 { speeds.argmax(-1, true)? } else { speeds.topk(count, -1, true)?.1 }
        };
        let is_usable =
            weights.ge(0.0)?.logical_and(weights.isfinite()?)?.logical_and(weights.amax(-1, true)?.gt(0.0)?)?;
        let reason = "the weights hold inf, NaN or a negative number, or are all 0".into();
        drawn.failing_if(&is_usable.logical_not()?, Error::Value { op: OP, reason })
    }
}

#[cfg(test)]
mod tests {
    use crate::{Device, Result, Tensor};

    #[test]
    fn draws_follow_their_weights() -> Result<()> {
        let weights = Tensor::from_slice(&[1.0_f32, 0.0, 6.0, 3.0], &[4], &Device::cpu())?;
        for drawn in [weights.multinomial(10_000, true)?, weights.expand([10_000, 4])?.multinomial(1, false)?] {
            let counts = drawn.reshape([-1])?.one_hot(4)?.sum(0, false)?.to_vec::<i32>()?;
            let is_near = counts
                .iter()
                .zip([1000, 0, 6000, 3000])
                .all(|(count, expected)| (count - expected).abs() <= expected / 10);
            assert!(is_near, "{counts:?}");
        }
        assert_eq!(weights.multinomial(3, false)?.sort(0, false)?.0.to_vec::<i32>()?, [0, 2, 3]);
        assert!(weights.neg()?.multinomial(1, true)?.to_vec::<i32>().is_err());
        Ok(())
    }

    #[test]
    fn a_permutation_has_each_integer_once() -> Result<()> {
        let shuffled = Tensor::randperm(50, &Device::cpu())?;
        assert_eq!(shuffled.sort(0, false)?.0.to_vec::<i32>()?, Vec::from_iter(0..50));
        assert!(!shuffled.to_vec::<i32>()?.is_sorted());
        Ok(())
    }
}
