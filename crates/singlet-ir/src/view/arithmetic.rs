//! Pointwise arithmetic and common reductions, so that a composite's definition reads like its formula.
//!
//! Operands broadcast and promote, and a number takes the dtype of the array beside it. Half types are widened to f32
//! and stay so: a definition rounds where it says `cast`.

use crate::{DType, Pointwise, Reduction, View};

/// An array or a number.
pub trait Operand {
    /// `None` for a number.
    fn dtype(&self) -> Option<DType>;

    fn into_view(self, dtype: DType) -> View;
}

impl Operand for &View {
    fn dtype(&self) -> Option<DType> {
        Some(self.node.dtype)
    }

    fn into_view(self, dtype: DType) -> View {
        self.cast(dtype)
    }
}

impl Operand for View {
    fn dtype(&self) -> Option<DType> {
        Some(self.node.dtype)
    }

    fn into_view(self, dtype: DType) -> View {
        self.cast(dtype)
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Operand for $number {
            fn dtype(&self) -> Option<DType> {
                None
            }

            fn into_view(self, dtype: DType) -> View {
                View::constant(self as f64, dtype)
            }
        }
    )*};
}
numbers!(f64, isize, usize);

/// The two in the dtype that they have in common, after `adjust`.
fn promoted(a: impl Operand, b: impl Operand, adjust: fn(DType) -> DType) -> [View; 2] {
    let dtype = a.dtype().into_iter().chain(b.dtype()).reduce(DType::promote);
    let dtype = adjust(dtype.expect("one of two operands is an array"));
    [a.into_view(dtype), b.into_view(dtype)]
}

fn binary(function: Pointwise, a: impl Operand, b: impl Operand) -> View {
    let [a, b] = promoted(a, b, DType::widened);
    View::map(function, &[&a, &b], if function.is_comparison() { DType::Bool } else { a.dtype() })
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        operators!(@array $operator::$method, View);
        operators!(@array $operator::$method, &View);
    )*};
    (@array $operator:ident::$method:ident, $array:ty) => {
        impl<T: Operand> std::ops::$operator<T> for $array {
            type Output = View;

            fn $method(self, other: T) -> View {
                binary(Pointwise::$operator, self, other)
            }
        }

        impl std::ops::$operator<$array> for f64 {
            type Output = View;

            fn $method(self, other: $array) -> View {
                binary(Pointwise::$operator, self, other)
            }
        }
    };
}
operators!(Add::add, Sub::sub, Mul::mul, Div::div);

macro_rules! functions {
    (unary: $($unary:ident = $of_one:ident),*; binary: $($binary:ident = $of_two:ident),*;) => {
        impl View {
            $(pub(crate) fn $unary(&self) -> Self {
                let x = self.widened();
                Self::map(Pointwise::$of_one, &[&x], x.dtype())
            })*

            $(pub(crate) fn $binary(&self, other: impl Operand) -> Self {
                binary(Pointwise::$of_two, self, other)
            })*
        }
    };
}

functions! {
    unary: neg = Neg, abs = Abs, sign = Sign, exp = Exp, log = Log, sqrt = Sqrt, rsqrt = Rsqrt, tanh = Tanh,
        sigmoid = Sigmoid, erf = Erf;
    binary: maximum = Maximum, minimum = Minimum, and = Minimum, or = Maximum, eq = Eq, ne = Ne, lt = Lt, le = Le;
}

impl View {
    /// Converts to `dtype`.
    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype() { self.clone() } else { Self::map(Pointwise::Cast, &[self], dtype) }
    }

    pub(crate) fn widened(&self) -> Self {
        self.cast(self.dtype().widened())
    }

    pub(crate) fn square(&self) -> Self {
        self * self
    }

    pub(crate) fn ge(&self, other: impl Operand) -> Self {
        binary(Pointwise::Le, other, self)
    }

    pub(crate) fn is_nan(&self) -> Self {
        self.ne(self)
    }

    /// `if_true` where these truth values are true, else `if_false`. It widens no half type.
    pub(crate) fn select(&self, if_true: impl Operand, if_false: impl Operand) -> Self {
        let [a, b] = promoted(if_true, if_false, |dtype| dtype);
        Self::map(Pointwise::Select, &[self, &a, &b], a.dtype())
    }

    pub(crate) fn sum(&self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Sum, axes)
    }

    pub(crate) fn mean(&self, axes: &[usize]) -> Self {
        self.sum(axes) / self.count(axes)
    }

    pub(crate) fn amax(&self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Max, axes)
    }

    pub(crate) fn amin(&self, axes: &[usize]) -> Self {
        self.reduce(Reduction::Min, axes)
    }
}
