//! Products along axes, in a logarithmic number of multiplications. Nothing is divided, so zeros get their gradients.

use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{Axes, DType, Result, Tensor};

impl Tensor {
    /// The product over `dims`. Half types multiply in f32, and truth values as integers.
    pub fn prod(&self, dims: impl Axes, keepdim: bool) -> Result<Tensor> {
        let _origin = Origin::forward("prod");
        let (axes, dtype) = (self.axes("prod", dims)?, Policy::Full.apply(self.dtype().promote(DType::I32)));
        let product = axes.iter().try_fold(self.cast(dtype.widened()), |factors, &axis| factors.product_along(axis))?;
        Ok(product.cast(dtype).keeping(&axes, keepdim))
    }

    /// The running product along `dim`, each element included.
    pub fn cumprod(&self, dim: isize) -> Result<Tensor> {
        let _origin = Origin::forward("cumprod");
        let dtype = Policy::Full.apply(self.dtype().promote(DType::I32));
        let &[axis] = &self.axes("cumprod", dim)?[..] else { return Ok(self.cast(dtype)) };
        let [products] = scan([self.cast(dtype.widened())], axis, |[earlier], [later]| Ok([earlier.mul(later)?]))?;
        Ok(products.cast(dtype))
    }

    fn product_along(&self, axis: usize) -> Result<Tensor> {
        let size = self.shape()[axis];
        let mut amounts = vec![0; 2 * (self.rank() - axis) - 1];
        amounts.push((size.next_power_of_two() - size) as isize);
        let mut factors = self.pad(&amounts, 1.0)?;
        while let half @ 1.. = factors.shape()[axis] / 2 {
            factors = factors.sliced(axis, 0, half, 1).mul(factors.sliced(axis, half, half, 1))?;
        }
        Ok(factors)
    }
}

/// Hillis and Steele's inclusive scan of several tensors of one shape. `combine` gets the earlier elements first.
pub fn scan<const N: usize>(
    mut lines: [Tensor; N],
    axis: usize,
    combine: impl Fn([Tensor; N], [Tensor; N]) -> Result<[Tensor; N]>,
) -> Result<[Tensor; N]> {
    let size = lines[0].size(axis as isize)?;
    for distance in (0..size.next_power_of_two().ilog2()).map(|power| 1 << power) {
        let [earlier, later] =
            [0, distance].map(|start| lines.each_ref().map(|line| line.sliced(axis, start, size - distance, 1)));
        for (line, combined) in lines.iter_mut().zip(combine(earlier, later)?) {
            *line = Tensor::cat(&[line.sliced(axis, 0, distance, 1), combined], axis as isize)?;
        }
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use crate::{Device, Result, Tensor};

    #[test]
    fn products_are_of_any_number_of_factors() -> Result<()> {
        let x = Tensor::from_slice(&[2, -3, 5, 7, 0, 11], &[2, 3], &Device::cpu())?;
        assert_eq!(x.prod(1, false)?.to_vec::<i32>()?, [-30, 0]);
        assert_eq!(x.narrow(0, 0, 0)?.prod(0, false)?.to_vec::<i32>()?, [1, 1, 1]);
        assert_eq!(x.cumprod(1)?.to_vec::<i32>()?, [2, -6, -30, 7, 0, 0]);
        Ok(())
    }
}
