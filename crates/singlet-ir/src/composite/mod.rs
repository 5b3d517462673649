//! Composites: ops that are recorded as one node, and each have one definition in primitives.
//!
//! Recording needs only the layouts of a composite's outputs. The planner expands the definition when it makes a plan,
//! unless the backend claims the composite with a kernel of its own, so a repeated step never pays for it.
//!
//! A composite's fields are part of a plan's key. Numbers that may change from step to step are [`Scalar`]s instead.
//! Each composite lists its inputs, its scalars and its outputs, in order; the optional ones come last.

mod activation;
mod attention;
mod batch_norm;
mod captured;
mod conv;
mod dropout;
mod loss;
mod lstm;
mod norm;
mod pad;
mod pool;
mod resample;
mod scan;
mod softmax;
mod sort;
mod update;
mod window;

use smallvec::SmallVec;

pub use self::activation::{Activation, GELU_CUBIC, GELU_FLAT, GELU_SCALE};
pub use self::attention::Attention;
pub use self::batch_norm::BatchNorm;
pub use self::captured::Captured;
pub use self::conv::Convolution;
pub use self::dropout::{Dropout, random_bits, random_fractions};
pub use self::loss::{ClassLoss, LossReduction};
pub use self::lstm::Lstm;
pub use self::norm::{Moments, Norm};
pub use self::pad::{Frame, Pad};
pub use self::pool::{Pool, Pooling};
pub use self::resample::Resample;
pub use self::scan::Scan;
pub use self::softmax::Softmax;
pub use self::sort::Sort;
pub use self::update::{Adam, Sgd};
pub use self::window::Windows;
use crate::{Call, DType, Layout, Scalar, Target, View};

/// A composite's inputs, or its scalars as arrays with no axes.
pub type Operands<'a> = &'a [Option<View>];

/// Something for each output.
pub type Outputs<T> = SmallVec<[T; 3]>;

/// The gradient of a composite, which is a composite too. Its first input is the gradient of that one's result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gradient<T>(pub T);

/// The dtype of an output, and the order in which it lies in a node of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The type of its elements.
    pub dtype: DType,
    /// A permutation of a row-major array.
    pub layout: Layout,
}

trait Definition {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output>;

    /// The values of the outputs. They may come in any order in memory, and in a wider dtype.
    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, target: &Target) -> Outputs<View>;
}

macro_rules! composites {
    ($($variant:ident($definition:ty) = $name:literal,)*) => {
        /// Any composite.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs, reason = "each is described by the type that it holds")]
        pub enum Composite {
            $($variant($definition),)*
        }

        $(impl From<$definition> for Composite {
            fn from(definition: $definition) -> Self {
                Self::$variant(definition)
            }
        })*

        impl Composite {
            /// The name in profiles and errors.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)*
                }
            }

            fn definition(&self) -> &dyn Definition {
                match self {
                    $(Self::$variant(definition) => definition,)*
                }
            }
        }
    };
}

composites! {
    Activation(Activation) = "activation",
    ActivationGradient(Gradient<Activation>) = "activation_backward",
    Adam(Adam) = "adam",
    Attention(Attention) = "attention",
    AttentionGradient(Gradient<Attention>) = "attention_backward",
    BatchNorm(BatchNorm) = "batch_norm",
    BatchNormGradient(Gradient<BatchNorm>) = "batch_norm_backward",
    Captured(Captured) = "replay",
    ClassLoss(ClassLoss) = "class_loss",
    ClassLossGradient(Gradient<ClassLoss>) = "class_loss_backward",
    Convolution(Convolution) = "convolution",
    ConvolutionGradient(Gradient<Convolution>) = "convolution_backward",
    Dropout(Dropout) = "dropout",
    Lstm(Lstm) = "lstm",
    LstmGradient(Gradient<Lstm>) = "lstm_backward",
    Moments(Moments) = "moments",
    Norm(Norm) = "norm",
    NormGradient(Gradient<Norm>) = "norm_backward",
    Pad(Pad) = "pad",
    Pool(Pool) = "pool",
    PoolGradient(Gradient<Pool>) = "pool_backward",
    Resample(Resample) = "resample",
    Scan(Scan) = "scan",
    Sgd(Sgd) = "sgd",
    Softmax(Softmax) = "softmax",
    SoftmaxGradient(Gradient<Softmax>) = "softmax_backward",
    Sort(Sort) = "sort",
}

impl Composite {
    /// Records a call, and returns its outputs. One that is dropped before a flush is never computed.
    pub fn record(self, inputs: Vec<Option<View>>, scalars: Vec<Option<Scalar>>) -> Outputs<View> {
        let outputs = self.outputs(&inputs);
        let call = Call::new(self, inputs, scalars);
        let views = outputs.into_iter().enumerate().map(|(index, Output { dtype, layout })| match layout.len() {
            0 => View::zeros(&layout.shape, dtype),
            len => View { node: call.add_output(index, dtype, len), layout },
        });
        views.collect()
    }

    /// What the outputs look like. That depends on no target.
    pub fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        self.definition().outputs(inputs)
    }

    /// The definition: records the primitives that compute each output, as [`outputs`](Self::outputs) describes it.
    pub fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, target: &Target) -> Outputs<View> {
        let values = self.definition().expand(inputs, scalars, target);
        self.outputs(inputs).iter().zip(values).map(|(output, value)| output.holding(value)).collect()
    }

    /// A low guess at the number of primitives in its definition, which bounds how much is left pending.
    pub fn weight(&self) -> usize {
        match self {
            Self::Lstm(lstm) | Self::LstmGradient(Gradient(lstm)) => 16 * lstm.steps,
            Self::Captured(captured) => captured.nodes(),
            _ => 8,
        }
    }
}

impl Output {
    /// An output whose axes lie in memory in `order`, the slowest first.
    fn in_order(dtype: DType, shape: &[usize], order: &[usize]) -> Self {
        Self { dtype, layout: Layout::dense(shape, order) }
    }

    /// One in row-major order.
    pub fn row_major(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, layout: Layout::contiguous(shape) }
    }

    /// One with the dtype, the shape and the order of `view`.
    fn like(view: &View) -> Self {
        Self::in_order(view.dtype(), view.shape(), &view.layout.memory_order())
    }

    /// The same for a reduction of `view` over `axes`, which stay with size 1.
    fn reduced(view: &View, axes: &[usize]) -> Self {
        let mut shape = view.layout.shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        Self::in_order(view.dtype().widened(), &shape, &view.layout.memory_order())
    }

    /// `value` as this output. Where that takes a copy, the copy fuses with what computes the value.
    pub fn holding(&self, value: View) -> View {
        assert_eq!(value.shape(), &self.layout.shape[..], "a definition gives the shapes that it declares");
        if value.dtype() == self.dtype && value.layout == self.layout && value.node.len == self.layout.len() {
            return value;
        }
        let order = self.layout.memory_order();
        value.permuted(&order).copied_as(self.dtype).unpermuted(&order)
    }
}

/// The first `R` operands, which are required, and the `O` optional ones after them.
fn unpack<const R: usize, const O: usize>(operands: Operands<'_>) -> ([&View; R], [Option<&View>; O]) {
    let operand = |index: usize| operands.get(index).and_then(Option::as_ref);
    let required = std::array::from_fn(|index| operand(index).expect("the op gives every required operand"));
    (required, std::array::from_fn(|index| operand(R + index)))
}

/// The first `R` operands.
fn required<const R: usize>(operands: Operands<'_>) -> [&View; R] {
    unpack::<R, 0>(operands).0
}

/// `x * scale + shift`, without whichever is missing.
fn affine(x: View, scale: Option<&View>, shift: Option<&View>) -> View {
    let scaled = scale.into_iter().fold(x, |x, scale| x * scale);
    shift.into_iter().fold(scaled, |x, shift| x + shift)
}
