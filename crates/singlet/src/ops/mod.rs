//! The ops of [`Tensor`](crate::Tensor). Each checks its operands, records primitives or a composite, and declares its gradient.

pub mod activation;
pub mod attention;
mod backward;
pub mod batch_norm;
mod binary;
pub mod conv;
mod indexing;
mod join;
mod layout;
mod logic;
pub mod loss;
pub mod lstm;
mod matmul;
pub mod norm;
mod operators;
mod pad;
pub mod pool;
mod reduce;
pub mod softmax;
mod sort;
mod split;
mod unary;
mod view;
mod window;

pub use attention::AttentionOptions;
pub use backward::Backward;
pub use batch_norm::{BatchNormOptions, RunningStatistics};
pub use conv::ConvOptions;
pub use loss::LossOptions;
pub use lstm::{LstmOptions, LstmState, LstmWeights};
pub use pool::PoolOptions;
