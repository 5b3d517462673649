//! What the planner hands to a backend: one fused piece of work, with exact sizes and no memory.

use singlet_ir::{Arithmetic, DType, Dims, Layout, MatrixAxes, Pointwise, Reduction, Strides};
use smallvec::SmallVec;

use crate::attention::Flash;
use crate::lines::LinePass;

/// An index into [`Kernel::program`], standing for that instruction's result.
pub type Register = usize;

/// A program to run over a space of coordinates.
///
/// The space is never empty. It has one or more *outer* axes, whose points are independent, and then the
/// [`inner_axes`](Self::inner_axes) of its family. No two outer points store to the same address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// How the space is walked.
    pub family: Family,
    /// The size of each axis of the space.
    pub shape: Dims,
    /// The buffers.
    pub bindings: Vec<Binding>,
    /// The ways in which the buffers are addressed.
    pub operands: Vec<Operand>,
    /// The values computed, each from earlier ones.
    pub program: Vec<Value>,
    /// The values written. One may overwrite what a load reads at the same point, so a point's loads come first.
    pub stores: Vec<Store>,
    /// Where a product's factors read as zero.
    pub masks: Vec<Mask>,
    /// Loads that reach outside their buffer, as a pooling window does into its padding. There they may read any of the
    /// buffer's elements, since the program drops the value.
    pub clamped: Vec<usize>,
}

/// A factor reads as zero wherever a coordinate is not from 0 to below `size`, and its address means nothing there. That
/// is how a convolution's padding takes no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mask {
    /// The factor's operand.
    pub factor: usize,
    /// An operand with no binding.
    pub coordinate: usize,
    /// The size of the axis that it counts along.
    pub size: usize,
}

/// The ways to walk a space. Fields that name an operand are indices into [`Kernel::operands`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// Runs the program at every point.
    Map,
    /// As `Map`, but the program can reduce along a *row*: the last `axes` axes. See [`Kernel::passes`].
    Rows {
        /// One or more.
        axes: usize,
    },
    /// The space is `[batch.., rows.., columns.., depth..]` with at least one batch axis. The program runs at each outer
    /// point, and has one to four [`Instruction::Product`]s. Their right factors differ only in their offsets.
    Matmul {
        /// Has stride 0 along the columns.
        lhs: usize,
        /// The first product's right factor. Has stride 0 along the rows.
        rhs: usize,
        /// Which axes are which.
        axes: MatrixAxes,
    },
    /// The space is `[outer.., choices]`, and there is no program. Where `index - first` is one of the choices, copies
    /// that element of `table` to `out`. Elsewhere `out` is left alone.
    Gather(Indexed),
    /// The space is `[outer.., entries, choices]`, and there is no program. For each entry in order, where
    /// `index - first` is one of the choices, adds `table` to that element of `out`. Their dtype is not a half type.
    ScatterAdd(Indexed),
    /// A pass of flash attention. There is no program.
    Attention(Flash),
    /// A pass of a sort, a running sum or a sorted scatter. There is no program.
    Lines(LinePass),
}

/// The operands of a gather or a scatter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Indexed {
    /// The values read.
    pub table: usize,
    /// Integers, with stride 0 along the choices.
    pub index: usize,
    /// The values written.
    pub out: usize,
    /// Has no binding. Its offset is the index that names the first choice, which is 0 unless the op was split.
    pub first: usize,
}

/// A buffer, as a kernel sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    /// The type of its elements.
    pub dtype: DType,
    /// Whether the kernel stores to it.
    pub writable: bool,
}

/// An address for each point of the space. The first point's comes with the launch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The buffer addressed, or `None` if the address itself is the value.
    pub binding: Option<usize>,
    /// The step, in elements, along each axis of the space.
    pub strides: Strides,
    /// The first point's address is known to be a multiple of this: 1, 2, 4 or 8.
    pub alignment: u8,
}

/// One step of a program. Its result is held in the arithmetic type of `dtype`, and is a value of `dtype`: a map, a
/// reduction or a product into a half type is rounded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    /// The type of the result.
    pub dtype: DType,
    /// What computes it.
    pub instruction: Instruction,
}

/// What computes a [`Value`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// Reads this operand. One with no binding gives its address, as an integer.
    Load(usize),
    /// This one of the launch's scalars.
    Scalar(usize),
    /// A function of earlier values.
    Map(Pointwise, SmallVec<[Register; 3]>),
    /// Combines a value of the same arithmetic type along the row.
    Reduce(Reduction, Register),
    /// The sum along the depth of the left factor times this operand, accumulated in their arithmetic type.
    Product(usize),
}

/// Writes a value, which has the dtype of the operand's binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    /// Where.
    pub operand: usize,
    /// What.
    pub value: Register,
}

impl Instruction {
    /// The values that this one reads.
    pub fn arguments(&self) -> &[Register] {
        match self {
            Self::Map(_, arguments) => arguments,
            Self::Reduce(_, argument) => std::slice::from_ref(argument),
            Self::Load(_) | Self::Scalar(_) | Self::Product(_) => &[],
        }
    }
}

impl Family {
    /// How many trailing axes of the space are not outer ones.
    pub fn inner_axes(self) -> usize {
        match self {
            Self::Map => 0,
            Self::Rows { axes } => axes,
            Self::Matmul { axes, .. } => axes.depth,
            Self::Gather(_) => 1,
            Self::ScatterAdd(_) => 2,
            Self::Attention(flash) => flash.summed_axes + 3,
            Self::Lines(_) => 3,
        }
    }

    /// The name in the registry and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Map => "map",
            Self::Rows { .. } => "rows",
            Self::Matmul { .. } => "matmul",
            Self::Gather(_) => "gather",
            Self::ScatterAdd(_) => "scatter_add",
            Self::Attention(_) => "attention",
            Self::Lines(pass) => pass.step.name(),
        }
    }
}

impl Kernel {
    /// One over this space that does nothing yet.
    pub fn new(family: Family, shape: &[usize]) -> Self {
        let (bindings, operands, program, stores, masks, clamped) = Default::default();
        Self { family, shape: shape.into(), bindings, operands, program, stores, masks, clamped }
    }

    /// The masks of an operand.
    pub fn masks_of(&self, operand: usize) -> impl Iterator<Item = Mask> + '_ {
        self.masks.iter().copied().filter(move |mask| mask.factor == operand)
    }

    /// Whether an operand is meant to reach outside its buffer.
    pub fn overreaches(&self, operand: usize) -> bool {
        self.clamped.contains(&operand) || self.masks_of(operand).next().is_some()
    }

    /// Whether any of its buffers or values is f64.
    pub fn has_f64(&self) -> bool {
        let bound = self.bindings.iter().map(|binding| binding.dtype);
        bound.chain(self.program.iter().map(|value| value.dtype)).any(|dtype| dtype == DType::F64)
    }

    /// How many trailing axes of the space are not outer ones.
    pub fn inner_axes(&self) -> usize {
        self.family.inner_axes()
    }

    /// How many leading axes of the space have independent points.
    pub fn outer_axes(&self) -> usize {
        self.shape.len() - self.inner_axes()
    }

    /// The number of outer points.
    pub fn outer_len(&self) -> usize {
        self.shape[..self.outer_axes()].iter().product()
    }

    /// The number of inner points under each outer one.
    pub fn inner_len(&self) -> usize {
        self.shape[self.outer_axes()..].iter().product()
    }

    /// The number of points that the kernel visits. A gather or scatter jumps to its choice, and visits no other.
    pub fn work(&self) -> usize {
        if let (Family::Lines(_), &[.., length, _, results]) = (self.family, &self.shape[..]) {
            return self.outer_len() * length.max(results);
        }
        let skipped = usize::from(matches!(self.family, Family::Gather(_) | Family::ScatterAdd(_)));
        self.shape[..self.shape.len() - skipped].iter().product()
    }

    /// The floating-point operations in the kernel's matrix products.
    pub fn flops(&self) -> usize {
        match self.family {
            Family::Attention(flash) => 2 * flash.multiply_adds(&self.shape),
            _ => 2 * self.work() * self.right_factors().count(),
        }
    }

    /// A guess at the kernel's time, in multiply-adds of f32. A point that is bound by memory takes as long as 64 of them.
    /// So does one multiply-add in f64 on most cards, whose points in f64 are therefore bound by their arithmetic.
    pub fn effort(&self) -> usize {
        const MEMORY_BOUND_POINT: usize = 64;
        const F64_OP: usize = 64;
        match (self.flops() / 2, self.has_f64()) {
            (0, false) => self.work().saturating_mul(MEMORY_BOUND_POINT),
            (0, true) => self.work().saturating_mul(F64_OP * self.program.len().max(2)),
            (multiply_adds, false) => multiply_adds,
            (multiply_adds, true) => multiply_adds.saturating_mul(F64_OP),
        }
    }

    /// The sizes of the tensors that the kernel reads and writes. One that is written in place counts twice.
    pub fn bytes_moved(&self) -> usize {
        let bytes = |operand: usize| {
            let layout = self.layout_of(operand, 0);
            let elements: usize = layout.axes().filter(|&(_, stride)| stride != 0).map(|(size, _)| size).product();
            elements * self.dtype_of(operand).bytes()
        };
        let loads = |operand: usize| self.program.iter().any(|value| value.instruction == Instruction::Load(operand));
        let bound = (0..self.operands.len()).filter(|&operand| self.operands[operand].binding.is_some());
        let in_place = self.stores.iter().map(|store| store.operand).filter(|&operand| loads(operand));
        bound.chain(in_place).map(bytes).sum()
    }

    /// The right factor of each product.
    pub fn right_factors(&self) -> impl Iterator<Item = usize> + '_ {
        self.program.iter().filter_map(|value| match value.instruction {
            Instruction::Product(rhs) => Some(rhs),
            _ => None,
        })
    }

    /// The dtype of an operand's elements.
    pub fn dtype_of(&self, operand: usize) -> DType {
        self.operands[operand].binding.map_or(DType::I32, |binding| self.bindings[binding].dtype)
    }

    /// The type in which a value is held.
    pub fn arithmetic_of(&self, register: Register) -> Arithmetic {
        Arithmetic::of(self.program[register].dtype)
    }

    /// An operand's addresses, when the first is `offset`.
    pub fn layout_of(&self, operand: usize, offset: isize) -> Layout {
        Layout { shape: self.shape.clone(), strides: self.operands[operand].strides.clone(), offset }
    }

    /// Whether an operand's elements along `axis` come in aligned, contiguous runs of `count`.
    pub fn lines_up(&self, operand: usize, axis: usize, count: usize) -> bool {
        let Operand { strides, alignment, .. } = &self.operands[operand];
        let fits =
            |(other, &stride): (usize, &isize)| if other == axis { stride == 1 } else { stride % count as isize == 0 };
        self.shape[axis].is_multiple_of(count)
            && usize::from(*alignment) >= count
            && strides.iter().enumerate().all(fits)
    }

    /// The operands that address a binding.
    pub fn operands_of(&self, binding: usize) -> impl Iterator<Item = usize> + '_ {
        (0..self.operands.len()).filter(move |&operand| self.operands[operand].binding == Some(binding))
    }

    /// Whether an operand's address changes along the inner axes.
    pub fn moves_in_row(&self, operand: usize) -> bool {
        self.operands[operand].strides[self.outer_axes()..].iter().any(|&stride| stride != 0)
    }

    /// The addresses that a launch with these operand offsets can touch in a binding.
    pub fn span_of(&self, binding: usize, offsets: &[isize]) -> std::ops::Range<isize> {
        (0..self.operands.len())
            .filter(|&operand| self.operands[operand].binding == Some(binding))
            .map(|operand| self.layout_of(operand, offsets[operand]).span())
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0)
    }

    /// The op that a reader would name this kernel after, and the dtype that it works on.
    pub fn headline(&self) -> (&'static str, DType) {
        match self.family {
            Family::Matmul { lhs: operand, .. }
            | Family::Gather(Indexed { table: operand, .. })
            | Family::ScatterAdd(Indexed { table: operand, .. }) => (self.family.name(), self.dtype_of(operand)),
            Family::Attention(_) | Family::Lines(_) => (self.family.name(), self.dtype_of(0)),
            Family::Map | Family::Rows { .. } => {
                let named = self.program.iter().filter_map(|value| match value.instruction {
                    Instruction::Reduce(reduction, _) => Some((2, reduction.name(), value.dtype)),
                    Instruction::Map(op, _) => Some((u8::from(op != Pointwise::Cast), op.name(), value.dtype)),
                    _ => None,
                });
                let copy = ("copy", self.dtype_of(self.stores[0].operand));
                named.max_by_key(|&(rank, ..)| rank).map_or(copy, |(_, name, dtype)| (name, dtype))
            }
        }
    }
}
