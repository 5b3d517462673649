//! `+`, `-`, `*` and `/`. Each gives a `Result`, and takes one beside a tensor, so `(&a * &b + &c)?` needs one `?`.

use super::binary::{divide, floating};
use crate::{Operand, Result, Tensor};

macro_rules! operators {
    ($($operator:ident::$method:ident, reversed $reversed:expr;)*) => {$(
        operators!(@tensor $operator::$method, Tensor, $reversed);
        operators!(@tensor $operator::$method, &Tensor, $reversed);
    )*};
    (@tensor $operator:ident::$method:ident, $tensor:ty, $reversed:expr) => {
        impl<T: Into<Operand>> std::ops::$operator<T> for $tensor {
            type Output = Result<Tensor>;

            fn $method(self, other: T) -> Result<Tensor> {
                Tensor::$method(self.as_ref(), other)
            }
        }

        impl std::ops::$operator<Result<Tensor>> for $tensor {
            type Output = Result<Tensor>;

            fn $method(self, other: Result<Tensor>) -> Result<Tensor> {
                Tensor::$method(self.as_ref(), other?)
            }
        }

        impl std::ops::$operator<$tensor> for Result<Tensor> {
            type Output = Result<Tensor>;

            fn $method(self, other: $tensor) -> Result<Tensor> {
                Tensor::$method(&self?, other)
            }
        }

        operators!(@number $operator::$method, f64, $tensor, $reversed);
        operators!(@number $operator::$method, i32, $tensor, $reversed);
    };
    (@number $operator:ident::$method:ident, $number:ty, $tensor:ty, $reversed:expr) => {
        impl std::ops::$operator<$tensor> for $number {
            type Output = Result<Tensor>;

            fn $method(self, other: $tensor) -> Result<Tensor> {
                $reversed(other.as_ref(), Operand::from(self))
            }
        }
    };
}

operators! {
    Add::add, reversed Tensor::add;
    Sub::sub, reversed Tensor::subtracted_from;
    Mul::mul, reversed Tensor::mul;
    Div::div, reversed divided_into;
}

fn divided_into(divisor: &Tensor, dividend: Operand) -> Result<Tensor> {
    let (divisor, dividend, dtype) = divisor.paired("div", dividend, floating)?;
    Ok(divide(&dividend, &divisor).cast(dtype))
}

impl std::ops::Neg for Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        Tensor::neg(&self)
    }
}

impl std::ops::Neg for &Tensor {
    type Output = Result<Tensor>;

    fn neg(self) -> Result<Tensor> {
        Tensor::neg(self)
    }
}
