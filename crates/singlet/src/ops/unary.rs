//! Pointwise functions of one tensor.

use std::f64::consts::FRAC_2_SQRT_PI;

use singlet_ir::Pointwise;

use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{DType, Result, Tensor};

/// What a function's gradient is computed from. Only that is saved.
enum Saves {
    Nothing,
    Input,
    Output,
}

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident = $function:ident, saves $saves:ident, $rule:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self) -> Result<Tensor> {
                self.unary(Pointwise::$function, Saves::$saves, $rule)
            }
        )*}
    };
}

unary! {
    /// `-x`.
    neg = Neg, saves Nothing, |g, _| g.neg();
    /// `|x|`, whose gradient at 0 is 0.
    abs = Abs, saves Input, |g, x| g.mul(x.sign()?);
    /// -1, 0 or 1, and 0 for NaN.
    sign = Sign, saves Nothing, |g, _| Ok(g.zeros_shaped(g.shape()));
    /// The greatest integer that is not above `x`.
    floor = Floor, saves Nothing, |g, _| Ok(g.zeros_shaped(g.shape()));
    /// `e^x`.
    exp = Exp, saves Output, |g, y| g.mul(y);
    /// `e^x - 1`, accurate near 0.
    expm1 = Expm1, saves Input, |g, x| g.mul(x.exp()?);
    /// The natural logarithm.
    log = Log, saves Input, |g, x| g.div(x);
    /// `log(1 + x)`, accurate near 0.
    log1p = Log1p, saves Input, |g, x| g.div(x.add(1.0)?);
    /// The square root.
    sqrt = Sqrt, saves Output, |g, y| g.div(y.mul(2.0)?);
    /// `1 / sqrt(x)`.
    rsqrt = Rsqrt, saves Output, |g, y| g.mul(-0.5)?.mul(y)?.mul(y)?.mul(y);
    /// The sine.
    sin = Sin, saves Input, |g, x| g.mul(x.cos()?);
    /// The cosine.
    cos = Cos, saves Input, |g, x| g.mul(x.sin()?)?.neg();
    /// The hyperbolic tangent.
    tanh = Tanh, saves Output, |g, y| g.mul(y.square()?.subtracted_from(1.0)?);
    /// `1 / (1 + e^-x)`.
    sigmoid = Sigmoid, saves Output, |g, y| g.mul(y.subtracted_from(1.0)?.mul(y)?);
    /// The error function.
    erf = Erf, saves Input, |g, x| g.mul(x.square()?.neg()?.exp()?.mul(FRAC_2_SQRT_PI)?);
}

impl Tensor {
    fn unary(&self, function: Pointwise, saves: Saves, rule: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let _origin = Origin::forward(function.name());
        let dtype = match (function, self.dtype()) {
            (Pointwise::Neg, DType::Bool) => {
                return Err(Tensor::refuse("neg", &[self], "use `logical_not` for truth values"));
            }
            (Pointwise::Floor, dtype) if !dtype.is_float() => return Ok(self.clone()),
            (_, dtype) if function.needs_float() && !dtype.is_float() => DType::F32,
            (Pointwise::Exp | Pointwise::Expm1 | Pointwise::Log | Pointwise::Log1p | Pointwise::Rsqrt, dtype) => {
                Policy::Full.apply(dtype)
            }
            (_, dtype) => dtype,
        };
        let x = self.cast(dtype.widened());
        let y = Tensor::map(function, &[&x], x.dtype());
        let y = match saves {
            Saves::Nothing => y.with_gradient(&x, [], move |g, []| rule(g, g)),
            Saves::Input => y.with_gradient(&x, [&x], move |g, [x]| rule(g, x)),
            Saves::Output => y.clone().with_gradient(&x, [&y], move |g, [y]| rule(g, y)),
        };
        Ok(y.into_dtype(dtype))
    }

    /// Converts to `dtype`. Floats round to nearest, ties to even. Integers truncate and saturate, and NaN gives 0.
    pub fn cast(&self, dtype: DType) -> Tensor {
        if dtype == self.dtype() {
            return self.clone();
        }
        let _origin = Origin::forward("cast");
        Tensor::map(Pointwise::Cast, &[self], dtype).with_gradient(self, [], |g, []| Ok(g.clone()))
    }

    /// A [`cast`](Self::cast) that clones nothing if the dtype stays, as it does in most ops.
    pub(crate) fn into_dtype(self, dtype: DType) -> Tensor {
        if dtype == self.dtype() { self } else { self.cast(dtype) }
    }

    /// `x * x`.
    pub fn square(&self) -> Result<Tensor> {
        let _origin = Origin::forward("square");
        let x = self.widened();
        Ok(x.detach().mul(x.detach())?.with_gradient(&x, [&x], |g, [x]| g.mul(x.mul(2.0)?)).cast(self.dtype()))
    }

    /// `1 / x`.
    pub fn reciprocal(&self) -> Result<Tensor> {
        let _origin = Origin::forward("reciprocal");
        self.in_floats(|x| {
            let y = x.constant(1.0, x.dtype()).div(x.detach())?;
            Ok(y.clone().with_gradient(x, [&y], |g, [y]| g.mul(y)?.mul(y)?.neg()))
        })
    }

    /// Whether each element is NaN.
    pub fn isnan(&self) -> Result<Tensor> {
        self.ne(self)
    }

    /// Whether each element is neither infinite nor NaN.
    pub fn isfinite(&self) -> Result<Tensor> {
        self.detach().abs()?.lt(f64::INFINITY)
    }

    /// This tensor in the dtype that it is computed in. The casts to and from a half type cost nothing once fused.
    pub(crate) fn widened(&self) -> Tensor {
        self.cast(self.dtype().widened())
    }

    /// Applies `function` in f32 or f64, and rounds its result, once, to this tensor's dtype. Integers give f32.
    pub(crate) fn in_floats(&self, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let dtype = if self.dtype().is_float() { self.dtype() } else { DType::F32 };
        Ok(function(&self.cast(dtype.widened()))?.cast(dtype))
    }
}
