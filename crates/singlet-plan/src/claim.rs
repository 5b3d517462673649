//! Composites that run as kernels of their own, in place of their definitions.

use singlet_ir::Result;

use crate::expand::{Claimant, expand};
use crate::graph::{Graph, Number};
use crate::outline::Outline;
use crate::split::{SubKernel, split};
use crate::{Backend, Kernel, Prepared};

/// What computes some outputs of a composite.
pub struct Claim {
    pub name: &'static str,
    pub runner: Runner,
    pub scalars: Vec<Number>,
}

pub enum Runner {
    /// See [`Backend::claim`].
    Backend(Prepared),
    /// A kernel whose first operands are the inputs and then the outputs. Its parts are there once they are compiled.
    Kernel(Box<Kernel>, Vec<(SubKernel, Prepared)>),
}

/// The graph of an outline on `device`, and its claims, compiled. With `fuse` off there are none.
pub fn expand_and_compile(outline: &Outline, device: &dyn Backend, fuse: bool) -> Result<(Graph, Vec<Claim>)> {
    let expanded = |has_kernels: bool| {
        let ask = &|composite: &_, inputs: &_| device.claim(composite, inputs).filter(|_| fuse);
        expand(outline, device.target(), Claimant { ask, has_kernels })
    };
    let (graph, mut claims) = expanded(fuse)?;
    // Where a kernel cannot run, the definition is far better than a fallback to the CPU.
    if compile(&graph, &mut claims, device)? { Ok((graph, claims)) } else { expanded(false) }
}

/// Compiles the kernels that the graph still needs, and returns whether the device can run them all.
fn compile(graph: &Graph, claims: &mut [Claim], device: &dyn Backend) -> Result<bool> {
    let mut needed: Vec<usize> = graph.entries.iter().filter_map(|entry| entry.claim()).collect();
    needed.dedup();
    let mut parts = Vec::new();
    for claim in needed {
        let Runner::Kernel(kernel, _) = &claims[claim].runner else { continue };
        let Ok(sub_kernels) = split(Kernel::clone(kernel), device.target().limits) else { return Ok(false) };
        parts.extend(sub_kernels.into_iter().map(|sub_kernel| (claim, sub_kernel)));
    }
    if parts.is_empty() {
        return Ok(true);
    }
    let prepared = device.prepare_all(&parts.iter().map(|(_, part)| &part.kernel).collect::<Vec<_>>())?;
    for ((claim, sub_kernel), prepared) in parts.into_iter().zip(prepared) {
        let (Runner::Kernel(_, parts), Ok(prepared)) = (&mut claims[claim].runner, prepared) else { return Ok(false) };
        parts.push((sub_kernel, prepared));
    }
    Ok(true)
}
