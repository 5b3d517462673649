//! The ops of [`Tensor`](crate::Tensor). Each checks its operands, records primitives, and declares its gradient.

mod activation;
mod attention;
mod batch_norm;
mod binary;
mod conv;
mod indexing;
mod join;
mod layout;
mod logic;
mod loss;
mod lstm;
mod matmul;
mod moments;
mod norm;
mod operators;
mod pad;
mod pool;
mod reduce;
mod softmax;
mod sort;
mod split;
mod unary;
mod view;
mod window;

pub use attention::AttentionOptions;
pub use batch_norm::{BatchNormOptions, RunningStatistics};
pub use conv::ConvOptions;
pub use loss::{LossOptions, Reduction};
pub use lstm::{LstmOptions, LstmState, LstmWeights};
pub use pool::PoolOptions;
