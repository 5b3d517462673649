//! The optional features of a GPU.

use std::fmt;

use serde::Serialize;

/// Something that only some adapters offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// Double precision in shaders.
    F64,
    /// Half precision in shaders.
    F16,
    /// Operations across the invocations of a subgroup.
    Subgroups,
    /// Cooperative matrices: tensor cores and their kin.
    Matrix,
}

/// Which [`Feature`]s an adapter has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Features {
    /// See [`Feature::F64`].
    pub f64: bool,
    /// See [`Feature::F16`].
    pub f16: bool,
    /// See [`Feature::Subgroups`].
    pub subgroups: bool,
    /// See [`Feature::Matrix`].
    pub matrix: bool,
}

impl Feature {
    /// Every feature.
    pub const ALL: &[Self] = &[Self::F64, Self::F16, Self::Subgroups, Self::Matrix];
}

impl Features {
    /// Those for which `has` holds.
    #[doc(hidden)]
    pub fn those(has: impl Fn(Feature) -> bool) -> Self {
        Self {
            f64: has(Feature::F64),
            f16: has(Feature::F16),
            subgroups: has(Feature::Subgroups),
            matrix: has(Feature::Matrix),
        }
    }

    /// Whether `feature` is among them.
    pub fn has(self, feature: Feature) -> bool {
        match feature {
            Feature::F64 => self.f64,
            Feature::F16 => self.f16,
            Feature::Subgroups => self.subgroups,
            Feature::Matrix => self.matrix,
        }
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F64 => "f64",
            Self::F16 => "f16",
            Self::Subgroups => "subgroups",
            Self::Matrix => "matrix",
        })
    }
}
