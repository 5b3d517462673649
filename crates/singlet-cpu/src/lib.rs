//! Internal to Singlet: the CPU backend. Depend on `singlet` instead; nothing here is stable.
//!
//! It is the fallback for what a GPU cannot run, and the reference for what it can. A map or a row kernel is cut into
//! tiles (`tiling`) and compiled (`compile`) to a list of vectorised loops (`pointwise`, `rows`, `access`), which an
//! interpreter runs on each tile (`program`). A matrix product (`matmul`) ends in such a map. Sorts,
//! running sums, resampling and max pooling have loops of their own (`claims`).

mod access;
mod attention;
mod backend;
mod claims;
mod compile;
mod direct;
mod halves;
mod indexed;
mod launch;
mod lines;
mod masked;
mod math;
mod matmul;
mod memory;
mod overlap;
mod packed;
mod pointwise;
mod program;
mod rows;
mod simd;
#[cfg(test)]
mod tests;
mod thread_pool;
mod threads;
mod tiling;
mod walk;

pub use backend::Cpu;
pub use threads::map_in_parallel;
