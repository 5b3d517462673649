use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::{DType, Error, Result, autocast};

/// The types that a model keeps its weights in and computes in.
///
/// It parses from `f32`, `bf16`, `f16`, `bf16-true` and `f64`, and from Lightning's spellings, such as `16-mixed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Everything in f32.
    #[default]
    F32,
    /// Products in bf16, with f32 master weights.
    BF16,
    /// Products in f16, with f32 master weights. Training needs a [`LossScaler`](crate::optim::LossScaler).
    F16,
    /// Products, weights and gradients in bf16. Optimizers round the new weights stochastically.
    BF16True,
    /// Everything in f64.
    F64,
}

impl Precision {
    /// Every precision.
    pub const ALL: &[Self] = &[Self::F32, Self::BF16, Self::F16, Self::BF16True, Self::F64];

    /// The dtype of the weights, for [`Module::cast_parameters`](crate::nn::Module::cast_parameters).
    pub fn weights(self) -> DType {
        match self {
            Self::F32 | Self::BF16 | Self::F16 => DType::F32,
            Self::BF16True => DType::BF16,
            Self::F64 => DType::F64,
        }
    }

    /// The dtype of the operands of matmul, convolution and attention.
    pub fn products(self) -> DType {
        match self {
            Self::BF16 => DType::BF16,
            Self::F16 => DType::F16,
            Self::F32 | Self::BF16True | Self::F64 => self.weights(),
        }
    }

    /// Runs `work` under this precision's [`autocast`], which for f32 and f64 is none.
    pub fn run<T, E: From<Error>>(self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        autocast(if self.products().is_half() { self.products() } else { DType::F32 }, work)
    }

    /// Its own name first.
    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::F32 => &["f32", "fp32", "32", "32-true"],
            Self::BF16 => &["bf16", "bf16-mixed"],
            Self::F16 => &["f16", "fp16", "16", "16-mixed"],
            Self::BF16True => &["bf16-true"],
            Self::F64 => &["f64", "fp64", "64", "64-true"],
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.spellings()[0])
    }
}

impl Serialize for Precision {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let spelling = name.trim().to_ascii_lowercase().replace('_', "-");
        let found = Self::ALL.iter().find(|precision| precision.spellings().contains(&spelling.as_str()));
        found.copied().ok_or_else(|| Error::Setting {
            name: "precision",
            value: name.into(),
            expected: "f32, bf16, f16, bf16-true or f64".into(),
        })
    }
}
