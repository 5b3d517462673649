//! Internal to Singlet: the planner and the executor. Depend on `singlet` instead; nothing here is stable.

mod backend;
mod kernel;
mod passes;

pub use backend::{Arguments, Backend, Buffer, Counters, Limits, Prepared, Unsupported};
pub use kernel::{Binding, Family, Indexed, Instruction, Kernel, Operand, Register, Store, Value};
pub use passes::{Pass, Passes};
