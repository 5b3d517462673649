//! Stochastic rounding. Most updates are smaller than half the gap between two bf16 values, and rounding to the nearest
//! would lose every one of them. Rounding at random keeps them on average.

use crate::{DType, Result, Tensor, random};

/// `exact` in `dtype`. A half type takes one of the two values around it, each with a chance that grows as it gets
/// nearer. The draw depends on `key` and on the element's position alone.
pub fn round(exact: &Tensor, dtype: DType, key: [u64; 2]) -> Result<Tensor> {
    let (fraction_bits, least_gap) = match dtype {
        DType::BF16 => (7, 0.0),
        DType::F16 => (10, 0.5_f64.powi(24)),
        _ => return Ok(exact.cast(dtype)),
    };
    let nearest = exact.cast(dtype).widened();
    let error = exact.sub(&nearest)?;
    // The gap beside x is from a half to the whole of x / 2^bits, so five eighths of that rounds to just one gap.
    let nudge = nearest.abs()?.mul(0.625 * 0.5_f64.powi(fraction_bits))?.maximum(least_gap)?;
    let other = nearest.add(nudge.mul(error.sign()?)?)?.cast(dtype).widened();
    let threshold = other.sub(&nearest)?.abs()?.mul(random::keyed(key, exact.shape(), exact.device())?)?;
    Ok(threshold.lt(error.abs()?)?.select(other, nearest)?.cast(dtype))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn a_value_goes_to_one_of_its_neighbours_and_keeps_its_mean() -> Result<()> {
        let cases = [
            (DType::BF16, 1.0, 0.5_f64.powi(7)),
            (DType::BF16, 1.0, -(0.5_f64.powi(8))),
            (DType::BF16, -255.0, -1.0),
            (DType::BF16, 255.0, -1.0),
            (DType::F16, 2047.0, 1.0),
            (DType::F16, -1024.0, 0.5),
            (DType::F16, 0.0, 0.5_f64.powi(24)),
        ];
        for (dtype, from, gap) in cases {
            for share in [0.0, 0.125, 0.5, 0.875] {
                let exact = Tensor::full(&[20_000], from + share * gap, DType::F32, &Device::cpu())?;
                let rounded = round(&exact, dtype, [1, 2])?.to_vec::<f64>()?;
                assert!(rounded.iter().all(|&value| value == from || value == from + gap), "{dtype} {from}");
                let moved = rounded.iter().filter(|&&value| value != from).count() as f64 / 20_000.0;
                assert!((moved - share).abs() <= 0.1 * share, "{dtype} {from}: {moved} moved, not {share}");
            }
        }
        Ok(())
    }
}
