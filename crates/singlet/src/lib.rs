//! Train neural networks on any GPU that wgpu reaches, with or without FP64, or on the CPU.
//!
//! ```
//! use singlet::nn::{Linear, Module};
//! use singlet::optim::{AdamW, Optimizer};
//! use singlet::{Device, Tensor};
//!
//! let device = Device::best()?;
//! let model = Linear::new(2, 2, &device)?;
//! let mut optimizer = AdamW::new(model.parameters()).learning_rate(0.1);
//!
//! let points = Tensor::from_slice(&[1.0_f32, 0.0, 0.0, 1.0], &[2, 2], &device)?;
//! let labels = Tensor::from_slice(&[0, 1], &[2], &device)?;
//! for _ in 0..20 {
//!     let loss = model.forward(&points)?.cross_entropy(&labels)?;
//!     optimizer.step(&loss.backward()?)?;
//! }
//! assert_eq!(model.forward(&points)?.argmax(-1, false)?.to_vec::<i32>()?, [0, 1]);
//! # Ok::<(), singlet::Error>(())
//! ```
//!
//! An op checks its operands and returns at once. The work is done, fused with its neighbours, when a value is read or
//! an optimizer steps.
//!
//! | Feature | Adds |
//! |---|---|
//! | `ndarray` | `Tensor::from_ndarray` and `Tensor::to_ndarray` |
//! | `mpi` | [Training on several devices](distributed) under `mpirun`. It needs an MPI library and libclang to build. |
//!
//! Programs written against the documented API keep working in later versions. Items that these pages hide serve
//! Singlet's own tests, and they and the names of kernel variants can change.

mod autocast;
mod autograd;
pub mod checkpoint;
mod custom;
pub mod data;
mod device;
pub mod distributed;
mod function;
mod gradients;
pub mod nn;
mod ops;
pub mod optim;
mod origin;
mod precision;
mod random;
mod recompute;
mod replay;
pub mod safetensors;
mod scope;
mod substitution;
mod tensor;
pub mod testing;
#[doc(hidden)]
pub mod untracked;
mod variable;

use singlet_plan::replacement;

pub use autocast::{autocast, autocast_dtype};
pub use autograd::no_grad;
pub use custom::CustomKernel;
pub use device::{ByteSize, Device, DeviceOptions, KernelChoice, Selection};
pub use function::CustomFunction;
pub use gradients::{Gradients, Vitals};
pub use half::{bf16, f16};
/// The version of `ndarray` that tensors convert to and from.
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use ops::{
    AttentionOptions, BatchNormOptions, ConvOptions, Interpolation, LossOptions, LstmOptions, LstmState, LstmWeights,
    PoolOptions, RunningStatistics, ScatterReduction,
};
pub use precision::Precision;
pub use random::manual_seed;
pub use recompute::recompute;
pub use replay::Replay;
/// The version of wgpu that Singlet is built on, for [`DeviceOptions::open_on`].
pub use singlet_gpu::wgpu;
pub use singlet_gpu::{Adapter, AdapterKind, AdapterLimits, LimitSet, PassedOver, Support, adapters};
pub use singlet_ir::composite::LossReduction as Reduction;
pub use singlet_ir::{Card, DType, Error, Feature, Features, Result};
pub use singlet_plan::{Fallback, FallbackCount, KernelTime, Report};
pub use tensor::{Axes, Element, Integer, Operand, Reading, Shape, Tensor};
pub use variable::Variable;
