//! The paths through a variant's shader. Kernels on one path differ only in their sizes and their fused programs, so one
//! trial speaks for them all.

use std::fmt;

use singlet_ir::{Arithmetic, DType};
use singlet_plan::attention::{Flash, FlashPass, Role, Side};
use singlet_plan::lines::Step;
use singlet_plan::{Family, Kernel};

use crate::shader::{Product, Reading, lines_lie_across};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// Of a product's factors, or otherwise the kernel's least ordinary one.
    pub dtype: DType,
    pub kind: Kind,
}

/// `is_aligned` says that elements are loaded four at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Map { is_aligned: bool },
    Rows { is_aligned: bool },
    Product { factors: [Reading; 2], result: DType },
    Attention { flash: Flash, is_aligned: bool, is_wide: bool },
    Lines { step: Step, is_across: bool },
    Gather,
    ScatterAdd,
}

impl Path {
    /// `is_aligned` says whether the variant walks a map or rows in vectors.
    pub fn of(kernel: &Kernel, is_aligned: bool) -> Self {
        let unusual = |writable_only: bool| {
            let bindings = kernel.bindings.iter().filter(|binding| binding.writable || !writable_only);
            bindings.map(|binding| binding.dtype).find(|&dtype| dtype.is_half() || dtype == DType::F64)
        };
        let (dtype, kind) = match kernel.family {
            Family::Map => (unusual(false), Kind::Map { is_aligned }),
            Family::Rows { .. } => (unusual(false), Kind::Rows { is_aligned }),
            Family::Gather(_) => (unusual(false), Kind::Gather),
            Family::ScatterAdd(_) => (unusual(false), Kind::ScatterAdd),
            Family::Lines(pass) => {
                (Some(kernel.dtype_of(0)), Kind::Lines { step: tried(pass.step), is_across: lines_lie_across(kernel) })
            }
            Family::Matmul { .. } => {
                let dtype = Product::of(kernel).dtype;
                let summed = Arithmetic::of(dtype).dtype();
                let result = unusual(true).filter(|result| result.is_half() && summed == DType::F32).unwrap_or(summed);
                (Some(dtype), Kind::Product { factors: Reading::of_factors(kernel), result })
            }
            Family::Attention(flash) => {
                let widths = [Side::KeyWidth, Side::ValueWidth].map(|side| flash.axis(side, kernel.shape.len()));
                let is_aligned = kernel.lines_up(flash.operand(Role::Keys), widths[0], 4);
                let is_wide = widths.iter().any(|&axis| kernel.shape[axis] > 64);
                let flash = Flash { summed_axes: 1, ..flash };
                (Some(kernel.dtype_of(0)), Kind::Attention { flash, is_aligned, is_wide })
            }
        };
        Self { dtype: dtype.unwrap_or(DType::F32), kind }
    }

    /// Paths of every family that between them take each branch of the templates and each hook.
    pub fn covering() -> Vec<Self> {
        use DType::{BF16, F16, F32, F64, I32};
        let mut paths = Vec::new();
        for dtype in [F32, F16, BF16, F64] {
            let mut add = |kind: Kind| paths.push(Self { dtype, kind });
            add(Kind::Gather);
            if !dtype.is_half() {
                add(Kind::ScatterAdd);
            }
            for is_aligned in [false, true] {
                add(Kind::Map { is_aligned });
                add(Kind::Rows { is_aligned });
                let factor = |is_along_k: bool, is_masked: bool| Reading { is_along_k, is_aligned, is_masked };
                // Cooperative matrices take only f16, so that goes through every layout too.
                let layouts = [[true, false], [true, true], [false, false], [false, true]];
                for along_k in &layouts[..if matches!(dtype, F32 | F16) { 4 } else { 1 }] {
                    add(Kind::Product { factors: along_k.map(|is_along_k| factor(is_along_k, false)), result: dtype });
                }
                if dtype == F32 {
                    add(Kind::Product { factors: [factor(true, is_aligned), factor(false, !is_aligned)], result: F32 });
                }
                // The ragged one has every option, and the aligned one none.
                for pass in FlashPass::ALL.into_iter().filter(|_| dtype == F32 || (dtype == BF16 && is_aligned)) {
                    let has = !is_aligned;
                    let flash = Flash {
                        pass,
                        summed_axes: 1,
                        is_causal: has,
                        has_bias: has || pass == FlashPass::Bias,
                        has_mask: has,
                        has_scale: true,
                        has_dropout: has,
                    };
                    add(Kind::Attention { flash, is_aligned, is_wide: has });
                }
            }
        }
        let sort = |has_positions| Step::Sort { keep: 0, tile: 0, descending: false, has_positions };
        let mut steps = vec![(F32, sort(false)), (I32, sort(false)), (I32, sort(true)), (I32, Step::Merge { keep: 0 })];
        for (dtype, is_reversed) in [(F32, false), (F32, true), (I32, false), (F64, true)] {
            let scan = Step::Scan { is_reversed, has_carries: !is_reversed };
            steps.extend([Step::Totals { is_reversed }, scan, Step::SegmentSums].map(|step| (dtype, step)));
        }
        for (dtype, step) in steps {
            let is_across = step.is_reversed() || (dtype, step) == (F32, Step::SegmentSums);
            paths.push(Self { dtype, kind: Kind::Lines { step: tried(step), is_across } });
        }
        paths
    }
}

/// A step with the sizes of its trial. Those of a sort make it fill its tile more than once.
fn tried(step: Step) -> Step {
    match step {
        Step::Sort { has_positions, .. } => Step::Sort { keep: 101, tile: 256, descending: true, has_positions },
        Step::Merge { .. } => Step::Merge { keep: 501 },
        _ => step,
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let edges = |is_aligned: bool| if is_aligned { "aligned" } else { "ragged" };
        match *self {
            Self::Map { is_aligned } | Self::Rows { is_aligned } => f.write_str(edges(is_aligned)),
            Self::Lines { step, is_across } => {
                let names: Vec<_> = step.operands().iter().map(|operand| operand.0).collect();
                write!(f, "{}, {}", names.join(" "), if is_across { "across" } else { "along" })
            }
            Self::Gather | Self::ScatterAdd => f.write_str("ragged"),
            Self::Attention { flash, is_aligned, .. } => write!(f, "{:?}, {}", flash.pass, edges(is_aligned)),
            Self::Product { factors, .. } => {
                let [left, right] = factors.map(|Reading { is_along_k, is_aligned, is_masked }| {
                    let side = if is_along_k { "its depth" } else { "its lines" };
                    format!("{}{} along {side}", if is_masked { "padded and " } else { "" }, edges(is_aligned))
                });
                write!(f, "left {left}, right {right}")
            }
        }
    }
}
