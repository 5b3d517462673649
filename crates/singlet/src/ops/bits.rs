//! Bit operations on integers, which on truth values are the logical ones.

use crate::{DType, Operand, Result, Tensor};

impl Tensor {
    /// The bits that both have.
    pub fn bitwise_and(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.bitwise("bitwise_and", other.into(), |a, b| a.logical_and(b), |_, common| Ok(common))
    }

    /// The bits that either has.
    pub fn bitwise_or(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.bitwise("bitwise_or", other.into(), |a, b| a.logical_or(b), |sum, common| sum.sub(common))
    }

    /// The bits that just one of the two has.
    pub fn bitwise_xor(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.bitwise("bitwise_xor", other.into(), |a, b| a.logical_xor(b), |sum, common| sum.sub(common.mul(2)?))
    }

    /// Every bit flipped.
    pub fn bitwise_not(&self) -> Result<Tensor> {
        match self.dtype() {
            DType::Bool => self.logical_not(),
            DType::I32 => self.subtracted_from(-1),
            _ => Err(Tensor::refuse("bitwise_not", &[self], NEEDS_BITS)),
        }
    }

    /// `of_sum` gives the result for integers from their sum and the bits that they share.
    fn bitwise(&self, op: &'static str, other: Operand, logical: Rule, of_sum: Rule) -> Result<Tensor> {
        let (a, b, dtype) = self.paired(op, other, |dtype| dtype)?;
        match dtype {
            DType::Bool => logical(&a, b),
            DType::I32 => of_sum(&a.add(&b)?, common_bits(&a, &b)?),
            _ => Err(Tensor::refuse(op, &[&a, &b], NEEDS_BITS)),
        }
    }
}

const NEEDS_BITS: &str = "it needs integers or truth values";

type Rule = fn(&Tensor, Tensor) -> Result<Tensor>;

/// Doubling, which wraps, brings each bit to the sign in turn.
fn common_bits(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (mut a, mut b, mut common) = (a.clone(), b.clone(), a.constant(0.0, DType::I32));
    for _ in 0..i32::BITS {
        common = common.add(&common)?.add(a.maximum(&b)?.lt(0)?)?;
        (a, b) = (a.add(&a)?, b.add(&b)?);
    }
    Ok(common)
}

#[cfg(test)]
mod tests {
    use crate::{Device, Result, Tensor};

    #[test]
    fn they_agree_with_rusts_operators() -> Result<()> {
        let (numbers, mask) = ([i32::MIN, -77, -1, 0, 0x5a5a_1234, i32::MAX], -0x0f0f_00ff);
        let x = Tensor::from_slice(&numbers, &[6], &Device::cpu())?;
        assert_eq!(x.bitwise_and(mask)?.to_vec::<i32>()?, numbers.map(|number| number & mask));
        assert_eq!(x.bitwise_or(mask)?.to_vec::<i32>()?, numbers.map(|number| number | mask));
        assert_eq!(x.bitwise_xor(mask)?.to_vec::<i32>()?, numbers.map(|number| number ^ mask));
        assert_eq!(x.bitwise_not()?.to_vec::<i32>()?, numbers.map(|number| !number));
        assert!(x.bitwise_and(0.5).is_err());
        Ok(())
    }
}
