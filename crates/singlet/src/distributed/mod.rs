//! Data-parallel training: several processes, on one machine or many, each with its own device and share of the batch.
//!
//! Start the program with `mpirun`, having built it with the `mpi` feature. Started by itself it is a world of one, in
//! which nothing here costs anything.
//!
//! ```
//! use singlet::distributed::{DataParallel, World};
//! use singlet::nn::{Linear, Module};
//! use singlet::optim::{AdamW, Optimizer};
//! use singlet::{Device, Tensor};
//!
//! World::run(|world| {
//!     let device = Device::best()?;
//!     let model = Linear::new(2, 2, &device)?;
//!     let mut optimizer = DataParallel::new(AdamW::new(model.parameters()), world)?;
//!
//!     let point = Tensor::from_slice(&[world.rank() as f32, 1.0], &[1, 2], &device)?;
//!     let label = Tensor::from_slice(&[world.rank() as i32 % 2], &[1], &device)?;
//!     for _ in 0..20 {
//!         optimizer.step(&model.forward(&point)?.cross_entropy(&label)?.backward()?)?;
//!     }
//!     Ok::<(), singlet::Error>(())
//! })?;
//! # Ok::<(), singlet::Error>(())
//! ```

mod bucket;
mod collectives;
mod exchange;
mod launch;
#[cfg(feature = "mpi")]
mod mpi;
mod optimizer;
mod state;
#[cfg(test)]
mod tests;
mod world;

pub(crate) use launch::adapter_of_this_rank;
pub use optimizer::DataParallel;
pub use world::World;
