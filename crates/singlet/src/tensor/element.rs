use std::borrow::Cow;

use half::{bf16, f16};

use crate::DType;

mod sealed {
    use super::{Cow, DType};

    pub trait Element: Copy {
        const DTYPE: DType;

        /// The bytes of these values in `DTYPE`, or the first value that does not fit.
        fn encode(values: &[Self]) -> Result<Cow<'_, [u8]>, String>;

        /// The nearest value, if the type has one near.
        fn from_f64(value: f64) -> Option<Self>;
    }
}

/// A host type that tensors are made from and read into.
///
/// `f32`, `f64`, [`f16`](struct@f16), [`bf16`] and `bool` have dtypes of their own. `i32`, `i64`, `u32`, `usize` and `u8` all make
/// tensors of [`DType::I32`], and a value that does not fit is an error.
pub trait Element: sealed::Element {}

impl<T: sealed::Element> Element for T {}

macro_rules! floats {
    ($($float:ty => $dtype:ident, $from_f64:expr;)*) => {$(
        impl sealed::Element for $float {
            const DTYPE: DType = DType::$dtype;

            fn encode(values: &[Self]) -> Result<Cow<'_, [u8]>, String> {
                Ok(Cow::Borrowed(bytemuck::cast_slice(values)))
            }

            fn from_f64(value: f64) -> Option<Self> {
                Some($from_f64(value))
            }
        }
    )*};
}

floats! {
    f32 => F32, |value| value as f32;
    f64 => F64, std::convert::identity;
    f16 => F16, f16::from_f64;
    bf16 => BF16, bf16::from_f64;
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl sealed::Element for $integer {
            const DTYPE: DType = DType::I32;

            fn encode(values: &[Self]) -> Result<Cow<'_, [u8]>, String> {
                let mut bytes = Vec::with_capacity(4 * values.len());
                for &value in values {
                    bytes.extend(i32::try_from(value).map_err(|_| value.to_string())?.to_le_bytes());
                }
                Ok(bytes.into())
            }

            fn from_f64(value: f64) -> Option<Self> {
                Self::try_from(value as i64).ok().filter(|&integer| integer as f64 == value)
            }
        }
    )*};
}

integers!(i32 i64 u32 usize u8);

impl sealed::Element for bool {
    const DTYPE: DType = DType::Bool;

    fn encode(values: &[Self]) -> Result<Cow<'_, [u8]>, String> {
        Ok(values.iter().flat_map(|&value| i32::from(value).to_le_bytes()).collect())
    }

    fn from_f64(value: f64) -> Option<Self> {
        Some(value != 0.0)
    }
}

/// Appends the values in `bytes` to `values`, up to the first that `T` cannot hold. An f64 holds every value exactly.
pub fn decode<T: Element>(bytes: &[u8], dtype: DType, values: &mut Vec<T>) -> Result<(), f64> {
    fn convert<T: Element, const N: usize>(
        bytes: &[u8],
        values: &mut Vec<T>,
        widen: impl Fn([u8; N]) -> f64,
    ) -> Result<(), f64> {
        for value in bytes.as_chunks().0.iter().copied().map(widen) {
            values.push(T::from_f64(value).ok_or(value)?);
        }
        Ok(())
    }
    match dtype {
        DType::F32 => convert(bytes, values, |element| f32::from_le_bytes(element).into()),
        DType::F16 => convert(bytes, values, |element| f16::from_le_bytes(element).into()),
        DType::BF16 => convert(bytes, values, |element| bf16::from_le_bytes(element).into()),
        DType::F64 => convert(bytes, values, f64::from_le_bytes),
        _ => convert(bytes, values, |element| i32::from_le_bytes(element).into()),
    }
}
