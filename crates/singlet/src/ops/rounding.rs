//! Rounding, in terms of `floor`. Integers are returned as they are, and the gradient is 0.

use crate::{Result, Tensor};

impl Tensor {
    /// The least integer that is not below `x`.
    pub fn ceil(&self) -> Result<Tensor> {
        self.rounded(|x| x.neg()?.floor()?.neg())
    }

    /// The nearest integer towards 0.
    pub fn trunc(&self) -> Result<Tensor> {
        self.rounded(|x| x.lt(0.0)?.select(x.ceil()?, x.floor()?))
    }

    /// The nearest integer, and from halfway the even one.
    pub fn round(&self) -> Result<Tensor> {
        self.rounded(|x| {
            let below = x.floor()?;
            let (excess, half) = (x.sub(&below)?, below.mul(0.5)?);
            let goes_up = excess.eq(0.5)?.select(half.ne(half.floor()?)?, excess.gt(0.5)?)?;
            goes_up.select(x.ceil()?, below)
        })
    }

    fn rounded(&self, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        if self.dtype().is_float() { self.in_floats(function) } else { Ok(self.clone()) }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Device, Result, Tensor};

    #[test]
    fn each_rounds_its_own_way() -> Result<()> {
        let x = Tensor::from_slice(&[-2.5_f32, -0.7, 0.49999997, 1.5, 2.5, 8388609.0], &[6], &Device::cpu())?;
        assert_eq!(x.round()?.to_vec::<i32>()?, [-2, -1, 0, 2, 2, 8388609]);
        assert_eq!(x.trunc()?.to_vec::<i32>()?, [-2, 0, 0, 1, 2, 8388609]);
        assert_eq!(x.ceil()?.to_vec::<i32>()?, [-2, 0, 1, 2, 3, 8388609]);
        Ok(())
    }
}
