//! The cards that Singlet can plan for without having one.

use std::fmt;

use crate::{Feature, Features, Limits, Processor, Target};

/// A GPU whose schedule and kernels another device can be asked to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Card {
    /// Intel's Arc A770.
    A770,
    /// Intel's Arc B580.
    B580,
    /// AMD's Radeon RX 6900 XT.
    Rdna2,
    /// AMD's Radeon RX 7900 XTX.
    Rdna3,
    /// Apple's M1, with eight cores.
    M1,
    /// NVIDIA's H100.
    H100,
}

impl Card {
    /// Every card.
    pub const ALL: &[Self] = &[Self::A770, Self::B580, Self::Rdna2, Self::Rdna3, Self::M1, Self::H100];

    /// The card as its Vulkan driver describes it, with the maker's figures for compute units and registers.
    #[doc(hidden)]
    pub fn target(self) -> Target {
        // Intel's invocations have that many registers when its compiler runs as few of them in a thread as it can.
        // Its matrices are not square, so WGSL has no types for them.
        let (compute_units, registers, workgroup_kibibytes, subgroup_widths, matrix_shape) = match self {
            Self::A770 => (32, 128, 48, [8, 32], None),
            Self::B580 => (20, 128, 48, [16, 32], None),
            Self::Rdna2 => (80, 256, 64, [32, 64], None),
            Self::Rdna3 => (96, 256, 64, [32, 64], Some([16, 16, 16])),
            Self::M1 => (8, 128, 32, [32, 32], None),
            Self::H100 => (132, 255, 48, [32, 32], Some([16, 16, 16])),
        };
        let features = Features::those(|feature| match feature {
            Feature::F64 => !matches!(self, Self::A770 | Self::M1),
            Feature::F16 | Feature::Subgroups => true,
            Feature::Matrix => matrix_shape.is_some(),
        });
        Target {
            processor: Processor::Hardware,
            features,
            limits: Limits { workgroup_invocations: 1024, workgroup_bytes: workgroup_kibibytes << 10, ..Limits::GPU },
            subgroup_widths,
            matrix_shapes: matrix_shape.into_iter().collect(),
            workgroups: 4 * compute_units,
            registers,
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::A770 => "a770",
            Self::B580 => "b580",
            Self::Rdna2 => "rdna2",
            Self::Rdna3 => "rdna3",
            Self::M1 => "m1",
            Self::H100 => "h100",
        })
    }
}
