//! Mixed precision. The casts are recorded at each op's call, so every backend follows the same policy.

use std::cell::Cell;

use crate::scope::with_setting;
use crate::{DType, Error, Result, Tensor};

thread_local! {
    static HALF_TYPE: Cell<Option<DType>> = const { Cell::new(None) };
}

/// Runs `work` in mixed precision, on this thread.
///
/// With [`DType::BF16`] or [`DType::F16`], matmul, convolution and attention take operands of that type and accumulate
/// in f32, while softmax, norms, losses and sums give f32. With [`DType::F32`], autocast is off inside `work`. Scopes
/// nest, and f64 tensors are never narrowed.
pub fn autocast<T, E: From<Error>>(dtype: DType, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    if !dtype.is_half() && dtype != DType::F32 {
        let expected = "bf16, f16, or f32 to switch autocast off".into();
        return Err(Error::Setting { name: "autocast dtype", value: dtype.to_string(), expected }.into());
    }
    with_setting(&HALF_TYPE, dtype.is_half().then_some(dtype), work)
}

/// The half type that [`autocast`] has switched on for this thread, if any.
pub fn autocast_dtype() -> Option<DType> {
    HALF_TYPE.get()
}

/// What autocast does to an op's operands. An op that names neither follows the usual promotion.
#[derive(Clone, Copy)]
pub enum Policy {
    /// Products: the work is in the multiplications, and the sums are in f32 anyway.
    Half,
    /// Softmax, norms, losses, sums, and functions such as `exp` whose results outgrow f16.
    Full,
}

pub fn is_enabled() -> bool {
    HALF_TYPE.get().is_some()
}

impl Policy {
    /// The dtype that an operand of `dtype` takes.
    pub fn apply(self, dtype: DType) -> DType {
        match (HALF_TYPE.get(), self) {
            (Some(half), Self::Half) if dtype.is_half() || dtype == DType::F32 => half,
            (Some(_), Self::Full) if dtype.is_half() => DType::F32,
            _ => dtype,
        }
    }
}

impl Tensor {
    pub(crate) fn under(&self, policy: Policy) -> Tensor {
        self.cast(policy.apply(self.dtype()))
    }
}
