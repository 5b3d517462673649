//! The forms that an op's arguments can take, and their checks.

use std::ops::RangeFull;

use singlet_ir::Dims;

use crate::{DType, Result, Tensor};

mod sealed {
    pub trait Integer: Copy {
        fn widen(self) -> isize;
    }

    pub trait Shape {
        fn sizes(&self) -> Vec<isize>;
    }

    pub trait Axes {
        /// `None` for all of them.
        fn dims(&self) -> Option<&[isize]>;
    }
}

/// A size or position, of any usual integer type.
pub trait Integer: sealed::Integer {}

/// An array, slice, vector or tuple of sizes. Where an op allows it, one of them is -1.
///
/// A tuple has up to eight, and can mix integer types, as in `(x.size(0)?, -1)`.
pub trait Shape: sealed::Shape {}

/// One axis (`-1`), several (`[0, 2]`), or all of them (`..`).
pub trait Axes: sealed::Axes {}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Integer for $integer {}
        impl sealed::Integer for $integer {
            fn widen(self) -> isize {
                isize::try_from(self).unwrap_or(isize::MAX)
            }
        }
    )*};
}
integers!(i32 i64 isize usize);

impl<T: sealed::Shape> Shape for T {}

impl<I: Integer> sealed::Shape for [I] {
    fn sizes(&self) -> Vec<isize> {
        self.iter().map(|size| size.widen()).collect()
    }
}

impl<I: Integer, const N: usize> sealed::Shape for [I; N] {
    fn sizes(&self) -> Vec<isize> {
        self[..].sizes()
    }
}

impl<I: Integer> sealed::Shape for Vec<I> {
    fn sizes(&self) -> Vec<isize> {
        self[..].sizes()
    }
}

/// Implements `Shape` for the tuple of all these, and for each shorter one.
macro_rules! tuples {
    () => {};
    ($first:ident: $First:ident, $($size:ident: $Size:ident,)*) => {
        impl<$First: Integer, $($Size: Integer),*> sealed::Shape for ($First, $($Size,)*) {
            fn sizes(&self) -> Vec<isize> {
                let ($first, $($size,)*) = self;
                vec![$first.widen(), $($size.widen()),*]
            }
        }
        tuples!($($size: $Size,)*);
    };
}
tuples!(a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H,);

impl<T: sealed::Shape + ?Sized> sealed::Shape for &T {
    fn sizes(&self) -> Vec<isize> {
        T::sizes(self)
    }
}

impl<T: sealed::Axes> Axes for T {}

impl sealed::Axes for isize {
    fn dims(&self) -> Option<&[isize]> {
        Some(std::slice::from_ref(self))
    }
}

impl<const N: usize> sealed::Axes for [isize; N] {
    fn dims(&self) -> Option<&[isize]> {
        Some(self)
    }
}

impl sealed::Axes for &[isize] {
    fn dims(&self) -> Option<&[isize]> {
        Some(self)
    }
}

impl sealed::Axes for RangeFull {
    fn dims(&self) -> Option<&[isize]> {
        None
    }
}

/// A tensor or a number. Ops that take either convert to this by themselves.
///
/// A number never widens a tensor: an f32 tensor times an `f64` is f32.
#[derive(Clone, Debug)]
pub struct Operand(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Tensor(Tensor),
    /// With the dtype that it gives a tensor of a lower category.
    Number(f64, DType),
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self(Kind::Tensor(tensor))
    }
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

macro_rules! numbers {
    ($($number:ty => $dtype:ident),*) => {$(
        impl From<$number> for Operand {
            fn from(number: $number) -> Self {
                Self(Kind::Number(number.into(), DType::$dtype))
            }
        }
    )*};
}
numbers!(f64 => F32, f32 => F32, i32 => I32, bool => Bool);

impl Operand {
    pub(crate) fn number(&self) -> Option<f64> {
        match self.0 {
            Kind::Number(number, _) => Some(number),
            Kind::Tensor(_) => None,
        }
    }

    /// The dtype of an op's result. As in PyTorch, a tensor with no axes yields to one that has some, and a number to
    /// any tensor, unless it is of a higher category: floating point over integer over truth value.
    pub(crate) fn result_dtype(&self, other: &Self) -> DType {
        promote(self.priority(), other.priority())
    }

    /// The same, with a tensor as the other operand.
    pub(crate) fn result_dtype_beside(&self, tensor: &Tensor) -> DType {
        promote(priority_of(tensor), self.priority())
    }

    fn priority(&self) -> Priority {
        match &self.0 {
            Kind::Tensor(tensor) => priority_of(tensor),
            Kind::Number(_, dtype) => (0, *dtype),
        }
    }

    /// As a tensor of `dtype`, on the device of `beside` if it is a number.
    pub(crate) fn to_tensor(&self, dtype: DType, beside: &Tensor) -> Tensor {
        match &self.0 {
            Kind::Tensor(tensor) => tensor.cast(dtype),
            Kind::Number(number, _) => beside.constant(*number, dtype),
        }
    }

    /// The same, without a clone of a tensor that has that dtype.
    pub(crate) fn into_tensor(self, dtype: DType, beside: &Tensor) -> Tensor {
        match self.0 {
            Kind::Tensor(tensor) if tensor.dtype() == dtype => tensor,
            _ => self.to_tensor(dtype, beside),
        }
    }

    pub(crate) fn tensor(&self) -> Option<&Tensor> {
        match &self.0 {
            Kind::Tensor(tensor) => Some(tensor),
            Kind::Number(..) => None,
        }
    }
}

/// How much say an operand has in the dtype of a result, and its own dtype.
type Priority = (u8, DType);

fn priority_of(tensor: &Tensor) -> Priority {
    (1 + u8::from(tensor.rank() > 0), tensor.dtype())
}

fn promote(a: Priority, b: Priority) -> DType {
    let category = |dtype: DType| u8::from(dtype != DType::Bool) + u8::from(dtype.is_float());
    let (strong, weak) = if a.0 >= b.0 { (a, b) } else { (b, a) };
    if strong.0 == weak.0 || category(weak.1) > category(strong.1) { strong.1.promote(weak.1) } else { strong.1 }
}

impl Tensor {
    /// The index of the axis `dim`, among `rank` of them.
    pub(crate) fn axis_among(&self, op: &'static str, dim: isize, rank: usize) -> Result<usize> {
        let axis = if dim < 0 { rank.checked_add_signed(dim) } else { Some(dim as usize) };
        axis.filter(|&axis| axis < rank).ok_or_else(|| Tensor::refuse(op, &[self], format!("there is no axis {dim}")))
    }

    /// The index of the axis `dim`.
    pub(crate) fn existing_axis(&self, op: &'static str, dim: isize) -> Result<usize> {
        self.axis_among(op, dim, self.rank())
    }

    /// The indices of `dims`, none twice. A tensor with no axes accepts 0 or -1, which names nothing.
    pub(crate) fn axes(&self, op: &'static str, dims: impl Axes) -> Result<Dims> {
        let Some(dims) = dims.dims() else { return Ok((0..self.rank()).collect()) };
        let mut axes = Dims::new();
        for &dim in dims {
            let axis = self.axis_among(op, dim, self.rank().max(1))?;
            if axes.contains(&axis) {
                return Err(Tensor::refuse(op, &[self], format!("axis {axis} is named twice in {dims:?}")));
            }
            axes.push(axis);
        }
        axes.truncate(self.rank());
        Ok(axes)
    }
}
