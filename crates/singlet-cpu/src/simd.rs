//! Compiling a loop once for each instruction set, and choosing among them at run time.
//!
//! Only what is inlined into a dispatched block is compiled for its instruction set, hence all the `#[inline(always)]`.

use pulp::{Arch, Simd, WithSimd};

/// Runs a block that was compiled for the best instruction set of an [`Arch`].
macro_rules! vectorized {
    ($arch:expr, $body:block) => {
        $arch.dispatch($crate::simd::ByReference(
            #[inline(always)]
            || $body,
        ))
    };
}

pub(crate) use vectorized;

/// Calls a closure by reference. A call by value goes through a shim, which is not inlined.
pub struct ByReference<F>(pub F);

impl<F: FnMut()> WithSimd for ByReference<F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, _: S) {
        self.0();
    }
}

/// The registers that a [`Function`] reads. Those past its arity are empty.
pub type Inputs<'a> = [&'a [u8]; 3];

/// A loop that fills one register from others.
pub type Function = fn(Arch, &mut [u8], &Inputs<'_>);

/// Makes a [`Function`] from a body that is compiled for each instruction set, which it can name as `S`.
macro_rules! function {
    (|$out:pat_param, $inputs:pat_param| $body:expr) => {{
        struct Body<'a>(&'a mut [u8], &'a $crate::simd::Inputs<'a>);

        impl pulp::WithSimd for Body<'_> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: pulp::Simd>(self, _: S) {
                let ($out, $inputs) = (self.0, self.1);
                $body
            }
        }

        (|arch, out, inputs| arch.dispatch(Body(out, inputs))) as $crate::simd::Function
    }};
}

pub(crate) use function;
