//! PyTorch's dtypes, and the dtype of Singlet that holds each.

use std::sync::OnceLock;

use pyo3::prelude::*;
use singlet::DType;

use crate::dlpack::{self, DataType};
use crate::error::{Result, decline, runtime_error};

/// Within a category they go from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dtype {
    Bool,
    U8,
    I8,
    I16,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
    /// One that lives only on the host, such as a complex type.
    Other(DataType),
}

const CODES: [(Dtype, DataType); 10] = [
    (Dtype::F32, DataType::new(2, 32)),
    (Dtype::I64, DataType::new(0, 64)),
    (Dtype::Bool, DataType::new(6, 8)),
    (Dtype::BF16, DataType::new(4, 16)),
    (Dtype::F16, DataType::new(2, 16)),
    (Dtype::F64, DataType::new(2, 64)),
    (Dtype::I32, DataType::new(0, 32)),
    (Dtype::I16, DataType::new(0, 16)),
    (Dtype::I8, DataType::new(0, 8)),
    (Dtype::U8, DataType::new(1, 8)),
];

/// Each `torch.dtype` object, with what it stands for.
static OBJECTS: OnceLock<Vec<(Py<PyAny>, Dtype)>> = OnceLock::new();

/// Learns the dtype objects from one tensor of each.
pub fn initialize(samples: &[Bound<'_, PyAny>]) -> Result<()> {
    let known = samples.iter().map(|sample| Ok((sample.getattr("dtype")?.unbind(), dlpack::describe(sample)?.dtype)));
    _ = OBJECTS.set(known.collect::<Result<_>>()?);
    Ok(())
}

impl Dtype {
    pub fn from_dlpack(code: DataType) -> Self {
        CODES.iter().find(|known| known.1 == code).map_or(Self::Other(code), |known| known.0)
    }

    pub fn to_dlpack(self) -> DataType {
        match self {
            Self::Other(code) => code,
            _ => CODES.iter().find(|known| known.0 == self).expect("every dtype has a code").1,
        }
    }

    pub fn from_object(object: &Bound<'_, PyAny>) -> Result<Self> {
        let found = OBJECTS.get().into_iter().flatten().find(|known| known.0.is(object));
        found.map_or_else(|| runtime_error(format!("singlet cannot hold {object}")), |known| Ok(known.1))
    }

    /// What `torch.get_default_dtype()` gives.
    pub fn default_float() -> Result<Self> {
        Python::attach(|py| Self::from_object(&py.import("torch")?.call_method0("get_default_dtype")?))
    }

    /// The dtype in which the device stores this one. All integers take 32 bits.
    pub fn stored(self) -> Result<DType> {
        Ok(match self {
            Self::Bool => DType::Bool,
            Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => DType::I32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
            Self::Other(_) => return decline("Singlet has no such dtype"),
        })
    }

    pub fn of_stored(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            DType::I32 => Self::I64,
            DType::F16 => Self::F16,
            DType::BF16 => Self::BF16,
            DType::F64 => Self::F64,
            _ => Self::F32,
        }
    }

    /// The dtype in which arithmetic on this one is done: f32 for the half types.
    pub fn widened(self) -> Self {
        if matches!(self, Self::F16 | Self::BF16) { Self::F32 } else { self }
    }

    /// This dtype if it is a floating-point one, and otherwise the default.
    pub fn floating(self) -> Result<Self> {
        if self.is_float() { Ok(self) } else { Self::default_float() }
    }

    /// The size of an element as PyTorch counts it.
    pub fn bytes(self) -> usize {
        self.to_dlpack().bytes()
    }

    pub fn is_float(self) -> bool {
        (Self::F16..=Self::F64).contains(&self)
    }

    pub fn is_integer(self) -> bool {
        (Self::U8..=Self::I64).contains(&self)
    }

    /// 0 for truth values, 1 for integers and 2 for the rest. A result may not be written to a lower category.
    pub fn category(self) -> u8 {
        u8::from(self != Self::Bool) + u8::from(self > Self::I64)
    }

    pub fn promote(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::U8, Self::I8) => Self::I16,
            (Self::F16, Self::BF16) => Self::F32,
            (_, wider) => wider,
        }
    }
}
