//! Pointwise functions of two or three operands, which broadcast.

use singlet_ir::{Pointwise, broadcast_shapes};

use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{DType, Error, Operand, Result, Tensor};

impl Tensor {
    /// Checks that `operands` are on one device and broadcast to a shape that is not too large.
    pub(crate) fn require_broadcast(op: &'static str, operands: &[&Tensor]) -> Result<()> {
        Tensor::require_same_device(op, operands)?;
        if operands.iter().all(|tensor| tensor.rank() == 0 || tensor.shape() == operands[0].shape()) {
            return Ok(());
        }
        let shape =
            operands.iter().try_fold(singlet_ir::Dims::new(), |shape, tensor| broadcast_shapes(&shape, tensor.shape()));
        Tensor::checked_len(op, &shape.ok_or_else(|| Tensor::refuse(op, operands, "the shapes do not broadcast"))?)
            .map(drop)
    }

    /// Both operands in the dtype that the op computes in, and the dtype of its result, which `adjust` can change.
    pub(crate) fn paired(
        &self,
        op: &'static str,
        other: Operand,
        adjust: impl FnOnce(DType) -> DType,
    ) -> Result<(Tensor, Tensor, DType)> {
        if let Some(other) = other.tensor() {
            Tensor::require_broadcast(op, &[self, other])?;
        }
        let dtype = adjust(other.result_dtype_beside(self));
        Ok((self.cast(dtype.widened()), other.into_tensor(dtype.widened(), self), dtype))
    }

    /// `self + other`. On truth values, "or".
    pub fn add(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let _origin = Origin::forward("add");
        let (a, b, dtype) = self.paired("add", other.into(), same)?;
        let sum =
            Tensor::map(if dtype == DType::Bool { Pointwise::Maximum } else { Pointwise::Add }, &[&a, &b], a.dtype());
        Ok(sum
            .with_gradient(&a, [], |g, []| Ok(g.clone()))
            .with_gradient(&b, [], |g, []| Ok(g.clone()))
            .into_dtype(dtype))
    }

    /// `self - other`.
    pub fn sub(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let _origin = Origin::forward("sub");
        let (a, b, dtype) = self.paired("sub", other.into(), same)?;
        Ok(subtract(&a, &b)?.into_dtype(dtype))
    }

    /// `other - self`.
    pub(crate) fn subtracted_from(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let (a, b, dtype) = self.paired("sub", other.into(), same)?;
        Ok(subtract(&b, &a)?.cast(dtype))
    }

    /// `self * other`. On truth values, "and".
    pub fn mul(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let _origin = Origin::forward("mul");
        let (a, b, dtype) = self.paired("mul", other.into(), same)?;
        let product = Tensor::map(Pointwise::Mul, &[&a, &b], a.dtype());
        Ok(product
            .with_gradient(&a, [&b], |g, [b]| g.mul(b))
            .with_gradient(&b, [&a], |g, [a]| g.mul(a))
            .into_dtype(dtype))
    }

    /// `self / other`. Integers give f32; see [`floor_divide`](Self::floor_divide).
    pub fn div(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let _origin = Origin::forward("div");
        let (a, b, dtype) = self.paired("div", other.into(), floating)?;
        Ok(divide(&a, &b).into_dtype(dtype))
    }

    /// The exact `self / other`, rounded down: `1 // 0.1` is 9, since the float 0.1 is a little more than a tenth. An
    /// integer divisor of 0 is an error by the time the result is read.
    pub fn floor_divide(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let _origin = Origin::forward("floor_divide");
        let other = other.into();
        let is_known_nonzero = other.number().is_some_and(|number| number != 0.0);
        let (a, b, dtype) = self.paired("floor_divide", other, |dtype| dtype.promote(DType::I32))?;
        if dtype.is_float() {
            let flat = |g: &Tensor, []: &[Tensor; 0]| Ok(g.zeros_shaped(g.shape()));
            return Ok(floored_quotient(&a, &b)?.with_gradient(&a, [], flat).with_gradient(&b, [], flat).cast(dtype));
        }
        let truncated = Tensor::map(Pointwise::Div, &[&a, &b], dtype);
        let went_up = truncated.mul(&b)?.ne(&a)?.mul(a.lt(0)?.ne(b.lt(0)?)?)?;
        let quotient = truncated.sub(went_up)?;
        let error = Error::Value { op: "floor_divide", reason: "an integer was divided by 0".into() };
        if is_known_nonzero { Ok(quotient) } else { quotient.failing_if(&b.eq(0)?, error) }
    }

    /// What [`floor_divide`](Self::floor_divide) leaves over. It has the sign of `other`.
    pub fn remainder(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let _origin = Origin::forward("remainder");
        let other = other.into();
        let (a, b, dtype) = self.paired("remainder", other.clone(), |dtype| dtype.promote(DType::I32))?;
        if !dtype.is_float() {
            return a.sub(a.floor_divide(other)?.mul(b)?);
        }
        let (rest, went_up) = truncated_remainder(&a, &b)?;
        Ok(went_up
            .select(rest.add(b.detach())?, &rest)?
            .with_gradient(&a, [], |g, []| Ok(g.clone()))
            .with_gradient(&b, [&a, &b], |g, [a, b]| g.mul(floored_quotient(a, b)?)?.neg())
            .cast(dtype))
    }

    /// `self` to the power `exponent`, as C's `pow`. Integers stay integers under a whole number that is not negative.
    pub fn pow(&self, exponent: impl Into<Operand>) -> Result<Tensor> {
        let _origin = Origin::forward("pow");
        let exponent = exponent.into();
        let number = exponent.number();
        let (a, b, dtype) = self.paired("pow", exponent, |dtype| Policy::Full.apply(dtype.promote(DType::I32)))?;
        let power = match number {
            Some(1.0) => a,
            Some(2.0) => a.square()?,
            Some(3.0) => {
                a.detach().square()?.mul(a.detach())?.with_gradient(&a, [&a], |g, [a]| g.mul(a.square()?.mul(3.0)?))
            }
            _ if dtype.is_float() => real_power(&a, &b),
            Some(exponent) if exponent >= 0.0 => whole_power(&a, exponent as u32)?,
            _ => {
                return Err(Tensor::refuse(
                    "pow",
                    &[&a, &b],
                    "integers take only a number of 0 or more as exponent; cast to a float",
                ));
            }
        };
        Ok(power.cast(dtype))
    }

    /// `log(exp(self) + exp(other))`, without overflow.
    pub fn logaddexp(&self, other: impl Into<Operand>) -> Result<Tensor> {
        let _origin = Origin::forward("logaddexp");
        let (a, b, dtype) = self.paired("logaddexp", other.into(), |dtype| Policy::Full.apply(floating(dtype)))?;
        let (x, y) = (a.detach(), b.detach());
        // Equal infinities are no distance apart, though their difference is NaN.
        let distance = x.eq(&y)?.select(0.0, x.sub(&y)?.abs()?)?;
        let sum = x.maximum(&y)?.add(distance.neg()?.exp()?.log1p()?)?;
        let share = |g: &Tensor, [own, other]: &[Tensor; 2]| g.mul(own.sub(other)?.sigmoid()?);
        Ok(sum.with_gradient(&a, [&a, &b], share).with_gradient(&b, [&b, &a], share).cast(dtype))
    }

    /// The larger of each pair, or NaN if either is. Equal elements share the gradient.
    pub fn maximum(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.extreme(Pointwise::Maximum, other.into(), |own, other| own.lt(other))
    }

    /// The smaller of each pair, or NaN if either is. Equal elements share the gradient.
    pub fn minimum(&self, other: impl Into<Operand>) -> Result<Tensor> {
        self.extreme(Pointwise::Minimum, other.into(), |own, other| own.gt(other))
    }

    fn extreme(
        &self,
        function: Pointwise,
        other: Operand,
        loses: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (a, b, dtype) = self.paired(function.name(), other, same)?;
        let share = move |g: &Tensor, [own, other]: &[Tensor; 2]| {
            loses(own, other)?.select(0.0, own.eq(other)?.select(g.mul(0.5)?, g)?)
        };
        Ok(Tensor::map(function, &[&a, &b], a.dtype())
            .with_gradient(&a, [&a, &b], share)
            .with_gradient(&b, [&b, &a], share)
            .cast(dtype))
    }

    /// `if_true` where this tensor of truth values is true, else `if_false`: PyTorch's `where`. A NaN on the side that is
    /// not taken has no effect.
    pub fn select(&self, if_true: impl Into<Operand>, if_false: impl Into<Operand>) -> Result<Tensor> {
        let (if_true, if_false) = (if_true.into(), if_false.into());
        let dtype = if_true.result_dtype(&if_false);
        let (a, b) = (if_true.to_tensor(dtype, self), if_false.to_tensor(dtype, self));
        if self.dtype() != DType::Bool {
            return Err(Tensor::refuse("where", &[self, &a, &b], "the condition must hold truth values"));
        }
        Tensor::require_broadcast("where", &[self, &a, &b])?;
        Ok(Tensor::map(Pointwise::Select, &[self, &a, &b], dtype)
            .with_gradient(&a, [self], |g, [condition]| condition.select(g, 0.0))
            .with_gradient(&b, [self], |g, [condition]| condition.select(0.0, g)))
    }

    /// This tensor with `value` wherever `mask` is true.
    pub fn masked_fill(&self, mask: &Tensor, value: f64) -> Result<Tensor> {
        mask.select(self.constant(value, self.dtype()), self)
    }
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident = $function:ident($($argument:tt),*);)*) => {
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self, other: impl Into<Operand>) -> Result<Tensor> {
                let pair = self.paired(stringify!($name), other.into(), same)?;
                Ok(Tensor::map(Pointwise::$function, &[$(&pair.$argument),*], DType::Bool))
            }
        )*}
    };
}

comparisons! {
    /// Whether `self == other`, for each element. With a NaN, every comparison but [`ne`](Self::ne) is false.
    eq = Eq(0, 1);
    /// Whether `self != other`, for each element.
    ne = Ne(0, 1);
    /// Whether `self < other`, for each element.
    lt = Lt(0, 1);
    /// Whether `self <= other`, for each element.
    le = Le(0, 1);
    /// Whether `self > other`, for each element.
    gt = Lt(1, 0);
    /// Whether `self >= other`, for each element.
    ge = Le(1, 0);
}

fn same(dtype: DType) -> DType {
    dtype
}

pub fn floating(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

fn subtract(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if a.dtype() == DType::Bool {
        return Err(Tensor::refuse("sub", &[a, b], "use `logical_xor` for truth values"));
    }
    Ok(Tensor::map(Pointwise::Sub, &[a, b], a.dtype()).with_gradient(a, [], |g, []| Ok(g.clone())).with_gradient(
        b,
        [],
        |g, []| g.neg(),
    ))
}

pub fn divide(a: &Tensor, b: &Tensor) -> Tensor {
    let _origin = Origin::forward("div");
    let quotient = Tensor::map(Pointwise::Div, &[a, b], a.dtype());
    quotient
        .clone()
        .with_gradient(a, [b], |g, [b]| g.div(b))
        .with_gradient(b, [&quotient, b], |g, [y, b]| g.mul(y.div(b)?)?.neg())
}

/// The exact remainder of floats when their quotient is truncated, and where truncating moved that up. Untracked.
fn truncated_remainder(a: &Tensor, b: &Tensor) -> Result<(Tensor, Tensor)> {
    let rest = Tensor::map(Pointwise::Fmod, &[a, b], a.dtype());
    let signs_differ = rest.lt(0.0)?.ne(b.lt(0.0)?)?;
    let went_up = rest.ne(0.0)?.logical_and(signs_differ)?;
    Ok((rest, went_up))
}

/// Python's `a // b` for floats, untracked. `floor(a / b)` is one too high where the division rounds up to an integer.
fn floored_quotient(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (a, b) = (a.detach(), b.detach());
    let (rest, went_up) = truncated_remainder(&a, &b)?;
    let nearly_whole = a.sub(rest)?.div(&b)?.sub(went_up)?;
    let below = nearly_whole.floor()?;
    let nearest = below.add(nearly_whole.sub(&below)?.gt(0.5)?)?;
    // A zero takes the sign of the plain quotient, and a divisor of zero gives that quotient's infinity or NaN.
    let plain = a.div(&b)?;
    b.eq(0.0)?.select(&plain, nearest.eq(0.0)?.select(plain.mul(0.0)?, &nearest)?)
}

fn real_power(a: &Tensor, b: &Tensor) -> Tensor {
    let power = Tensor::map(Pointwise::Pow, &[a, b], a.dtype());
    power
        .clone()
        .with_gradient(a, [a, b], |g, [a, b]| b.eq(0.0)?.select(0.0, g.mul(b.mul(a.pow(b.sub(1.0)?)?)?)?))
        .with_gradient(b, [a, b, &power], |g, [a, b, y]| {
            g.mul(a.eq(0.0)?.mul(b.ge(0.0)?)?.select(0.0, y.mul(a.log()?)?)?)
        })
}

fn whole_power(base: &Tensor, exponent: u32) -> Result<Tensor> {
    (0..u32::BITS - exponent.leading_zeros()).rev().try_fold(base.zeros_shaped(base.shape()).add(1)?, |power, bit| {
        if exponent >> bit & 1 == 1 { power.square()?.mul(base) } else { power.square() }
    })
}
