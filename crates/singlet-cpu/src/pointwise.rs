//! The loop for each pointwise op. A new op is one line in [`float!`] or [`of`].

use singlet_ir::{Arithmetic, DType, Pointwise};

use crate::simd::{Function, function};
use crate::{halves, math};

/// A [`Function`] that applies an expression at each element. An input of one element stands for all.
macro_rules! each {
    (|$($name:ident: $type:ty),*| $body:expr) => {
        function!(|out, inputs| {
            let out = bytemuck::cast_slice_mut(out);
            let mut inputs = inputs.iter();
            $(let $name: &[$type] = bytemuck::cast_slice(inputs.next().copied().unwrap_or_default());)*
            each!(@loop out [] [$($name)*] $body)
        })
    };
    // One loop for each mix of scalars and vectors. `$vector` lists the inputs that still need indexing.
    (@loop $out:ident [$($vector:ident)*] [$name:ident $($rest:ident)*] $body:expr) => {
        if let &[$name] = $name {
            each!(@loop $out [$($vector)*] [$($rest)*] $body)
        } else {
            let $name = &$name[..$out.len()];
            each!(@loop $out [$($vector)* $name] [$($rest)*] $body)
        }
    };
    (@loop $out:ident [$($vector:ident)*] [] $body:expr) => {
        for index in 0..$out.len() {
            $(let $vector = $vector[index];)*
            $out[index] = $body;
        }
    };
}

/// The ops that read the same in every arithmetic type.
macro_rules! ordered {
    ($op:expr, $T:ty) => {
        match $op {
            Pointwise::Maximum => each!(|a: $T, b: $T| math::maximum(a, b)),
            Pointwise::Minimum => each!(|a: $T, b: $T| math::minimum(a, b)),
            Pointwise::Eq => each!(|a: $T, b: $T| i32::from(a == b)),
            Pointwise::Ne => each!(|a: $T, b: $T| i32::from(a != b)),
            Pointwise::Lt => each!(|a: $T, b: $T| i32::from(a < b)),
            Pointwise::Le => each!(|a: $T, b: $T| i32::from(a <= b)),
            Pointwise::Select => each!(|condition: i32, a: $T, b: $T| if condition != 0 { a } else { b }),
            _ => return None,
        }
    };
}

/// The ops that read the same in f32 and f64.
macro_rules! float {
    ($op:expr, $T:ty) => {
        match $op {
            Pointwise::Neg => each!(|x: $T| -x),
            Pointwise::Abs => each!(|x: $T| x.abs()),
            Pointwise::Sign => each!(|x: $T| <$T>::from(x > 0.0) - <$T>::from(x < 0.0)),
            Pointwise::Floor => each!(|x: $T| x.floor()),
            Pointwise::Sqrt => each!(|x: $T| x.sqrt()),
            Pointwise::Rsqrt => each!(|x: $T| 1.0 / x.sqrt()),
            Pointwise::Sin => each!(|x: $T| x.sin()),
            Pointwise::Cos => each!(|x: $T| x.cos()),
            Pointwise::Add => each!(|a: $T, b: $T| a + b),
            Pointwise::Sub => each!(|a: $T, b: $T| a - b),
            Pointwise::Mul => each!(|a: $T, b: $T| a * b),
            Pointwise::Div => each!(|a: $T, b: $T| a / b),
            Pointwise::Fmod => each!(|a: $T, b: $T| a % b),
            // The C library makes no exception for a signalling NaN.
            Pointwise::Pow => each!(|a: $T, b: $T| if a == 1.0 || b == 0.0 { 1.0 } else { a.powf(b) }),
            op => ordered!(op, $T),
        }
    };
}

/// The loop for `op` on arguments of one type, if it is defined there. For casts see [`conversions`].
pub fn of(op: Pointwise, arithmetic: Arithmetic) -> Option<Function> {
    Some(match arithmetic {
        Arithmetic::F32 => match op {
            Pointwise::Exp => each!(|x: f32| math::exp::<S>(x)),
            Pointwise::Expm1 => each!(|x: f32| math::expm1::<S>(x)),
            Pointwise::Log => each!(|x: f32| math::log::<S>(x)),
            Pointwise::Log1p => each!(|x: f32| math::log1p::<S>(x)),
            Pointwise::Tanh => each!(|x: f32| math::tanh::<S>(x)),
            Pointwise::Sigmoid => each!(|x: f32| math::sigmoid::<S>(x)),
            Pointwise::Erf => each!(|x: f32| math::erf::<S>(x)),
            op => float!(op, f32),
        },
        Arithmetic::F64 => match op {
            Pointwise::Exp => each!(|x: f64| x.exp()),
            Pointwise::Expm1 => each!(|x: f64| x.exp_m1()),
            Pointwise::Log => each!(|x: f64| x.ln()),
            Pointwise::Log1p => each!(|x: f64| x.ln_1p()),
            Pointwise::Tanh => each!(|x: f64| x.tanh()),
            Pointwise::Sigmoid => each!(|x: f64| 1.0 / (1.0 + (-x).exp())),
            Pointwise::Erf => each!(|x: f64| libm::erf(x)),
            op => float!(op, f64),
        },
        Arithmetic::I32 => match op {
            Pointwise::Neg => each!(|x: i32| x.wrapping_neg()),
            Pointwise::Abs => each!(|x: i32| x.wrapping_abs()),
            Pointwise::Sign => each!(|x: i32| x.signum()),
            Pointwise::Add => each!(|a: i32, b: i32| a.wrapping_add(b)),
            Pointwise::Sub => each!(|a: i32, b: i32| a.wrapping_sub(b)),
            Pointwise::Mul => each!(|a: i32, b: i32| a.wrapping_mul(b)),
            Pointwise::Div => each!(|a: i32, b: i32| if b == 0 { 0 } else { a.wrapping_div(b) }),
            Pointwise::Random => each!(|position: u32, low: u32, high: u32| math::threefry([position, 0], [low, high])),
            op => ordered!(op, i32),
        },
    })
}

/// Roughly the cycles that one element of `op` takes.
pub fn cycles(op: Pointwise, arithmetic: Arithmetic) -> f32 {
    use Pointwise::*;
    match op {
        Sin | Cos | Fmod | Pow => 30.0,
        _ if op.is_transcendental() && arithmetic == Arithmetic::F64 => 30.0,
        _ if op.is_transcendental() || matches!(op, Div | Sqrt | Rsqrt | Random) => 1.5,
        _ => 0.15,
    }
}

/// The loops that turn a value of one dtype into a value of another, in order. Each gives `to`'s arithmetic type.
pub fn conversions(from: DType, to: DType) -> impl Iterator<Item = Function> {
    let change = match (Arithmetic::of(from), Arithmetic::of(to)) {
        _ if from == to => None,
        (Arithmetic::F32, _) if to == DType::Bool => Some(each!(|x: f32| i32::from(x != 0.0))),
        (Arithmetic::F64, _) if to == DType::Bool => Some(each!(|x: f64| i32::from(x != 0.0))),
        (Arithmetic::I32, _) if to == DType::Bool => Some(each!(|x: i32| i32::from(x != 0))),
        (Arithmetic::F32, Arithmetic::F64) => Some(each!(|x: f32| f64::from(x))),
        (Arithmetic::F32, Arithmetic::I32) => Some(each!(|x: f32| x as i32)),
        (Arithmetic::F64, Arithmetic::F32) => Some(each!(|x: f64| x as f32)),
        (Arithmetic::F64, Arithmetic::I32) => Some(each!(|x: f64| x as i32)),
        (Arithmetic::I32, Arithmetic::F32) => Some(each!(|x: i32| x as f32)),
        (Arithmetic::I32, Arithmetic::F64) => Some(each!(|x: i32| f64::from(x))),
        _ => None,
    };
    let rounding = match to {
        _ if from == to => None,
        DType::F16 => Some(each!(|x: f32| halves::f16_to_f32(halves::f32_to_f16(x)))),
        DType::BF16 => Some(each!(|x: f32| halves::bf16_to_f32(halves::f32_to_bf16(x)))),
        _ => None,
    };
    change.into_iter().chain(rounding)
}
