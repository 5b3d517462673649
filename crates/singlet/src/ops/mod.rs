//! The ops of [`Tensor`](crate::Tensor). Each checks its operands, records primitives, and declares its gradient.

mod activation;
mod attention;
mod binary;
mod indexing;
mod join;
mod loss;
mod matmul;
mod norm;
mod reduce;
mod softmax;
mod unary;
mod view;

pub use attention::AttentionOptions;
pub use loss::{LossOptions, Reduction};
