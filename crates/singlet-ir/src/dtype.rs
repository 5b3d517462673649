use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision: stored in two bytes, computed in f32.
    F16,
    /// The upper half of an f32: stored in two bytes, computed in f32.
    BF16,
    /// IEEE double precision.
    F64,
    /// Signed integers, which are also the type of indices.
    I32,
    /// Truth values, stored as a four-byte 0 or 1.
    Bool,
}

/// The type in which a kernel holds a value between loading and storing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    /// For f32, f16 and bf16.
    F32,
    /// For f64.
    F64,
    /// For integers and truth values.
    I32,
}

impl DType {
    /// Every dtype.
    pub const ALL: &[Self] = &[Self::F32, Self::F16, Self::BF16, Self::F64, Self::I32, Self::Bool];

    /// The bytes that one element takes, on every device.
    pub fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 | Self::Bool => 4,
            Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type. Only those carry gradients.
    pub fn is_float(self) -> bool {
        !matches!(self, Self::I32 | Self::Bool)
    }

    /// Whether this is f16 or bf16.
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The dtype of an op's result when its operands have these two, by PyTorch's rules.
    pub fn promote(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Bool, wider) | (wider, Self::Bool) => wider,
            (Self::I32, wider) | (wider, Self::I32) => wider,
            (Self::F64, _) | (_, Self::F64) => Self::F64,
            _ => Self::F32,
        }
    }

    /// f32 for a half type, and otherwise this one.
    #[doc(hidden)]
    pub fn widened(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }

    /// The value of this type that a cast of `number` gives.
    pub(crate) fn round(self, number: f64) -> f64 {
        match self {
            Self::F32 => (number as f32).into(),
            Self::F16 => f16::from_f64(number).into(),
            Self::BF16 => bf16::from_f64(number).into(),
            Self::I32 => (number as i32).into(),
            Self::Bool => (number != 0.0).into(),
            Self::F64 => number,
        }
    }

    /// The lower-case name, as in `"bf16"`.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::Bool => "bool",
        }
    }
}

impl Arithmetic {
    /// The type in which `dtype` is computed.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F32 | DType::F16 | DType::BF16 => Self::F32,
            DType::F64 => Self::F64,
            DType::I32 | DType::Bool => Self::I32,
        }
    }

    /// The dtype that holds every value of this type.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
            Self::I32 => DType::I32,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype().fmt(f)
    }
}
